"""Users: making them, and changing their password and standing."""

from datetime import datetime
from typing import Annotated

from fastapi import Query
from pydantic import BaseModel, Field, StrictBool
from sqlalchemy import delete, func, select

from stepsight.hub.api.routing import Call, RouteGroup
from stepsight.hub.api.schemas import Page, Search, containing, moment, paged
from stepsight.hub.auth import accounts, passwords
from stepsight.hub.auth.access import Need
from stepsight.hub.db import clock
from stepsight.hub.db.tables import Token, User
from stepsight.hub.errors import ConflictError, ForbiddenError
from stepsight.hub.instances import lifecycle
from stepsight.hub.sso import roles
from stepsight.hub.types import Strict, UserName

routes = RouteGroup("accounts")

SSO = "The account goes to the first to bring its name through single sign-on, and has no password"
Guessed = Annotated[str, Field(max_length=1024)]
Password = Annotated[str, Field(min_length=passwords.SHORTEST_PASSWORD, max_length=1024)]


class NewUser(Strict):
    name: UserName
    password: Password | None = Field(None, description="Without one, the user can only use tokens")
    admin: StrictBool = False
    sso: StrictBool = Field(False, description=SSO)


class UserChange(Strict):
    password: Password | None = None
    current_password: Guessed | None = Field(
        None, description="Needed to change your own, unless you use an admin's token"
    )
    admin: StrictBool | None = None
    disabled: StrictBool | None = None
    sso: StrictBool | None = Field(None, description=SSO)


class UserView(BaseModel):
    name: str
    admin: bool
    disabled: bool
    sso: bool
    created_at: datetime


@routes.get("/users", Need.ADMIN)
def list_users(call: Call, query: Annotated[Search, Query()]) -> Page[UserView]:
    users = select(User).where(*containing(User.name, query.search)).order_by(User.name)
    return paged(call.session, users, query, user_view)


@routes.post("/users", Need.ADMIN, slow=True)
def create_user(call: Call, body: NewUser) -> UserView:
    password_hash = body.password and passwords.hash_password(body.password)
    call.begin_writing()
    if call.session.scalar(select(User.id).where(User.name == body.name)):
        raise ConflictError(f"There is already a user {body.name!r}.")
    call.session.add(user := User(name=body.name, admin=body.admin))
    call.session.flush()
    _switch_sso(call, user, body.sso)
    _set_password(user, password_hash)
    call.target, call.detail = body.name, ", ".join(["admin"] * body.admin + ["sso"] * body.sso)
    return user_view(user)


@routes.patch("/users/{user}", Need.SELF, slow=True)
def change_user(call: Call, body: UserChange) -> UserView:
    """A new password signs the user's other browsers out. Disabling a user stops their instances."""
    password_hash = body.password and _new_password_hash(call, body.password, body.current_password)
    call.begin_writing()
    user, session = call.account, call.session
    was_sso, changed = user.sso, body.model_dump(include={"admin", "disabled", "sso"}, exclude_none=True)
    if changed:
        _change_standing(call, body)
    _set_password(user, password_hash)
    if password_hash or user.disabled or user.sso != was_sso:
        session.execute(
            delete(Token).where(Token.user_id == user.id, Token.kind == "session", Token.id != call.token.id)
        )
    call.detail = ", ".join(
        [*(f"{key}={value}" for key, value in changed.items()), *["password"] * bool(password_hash)]
    )
    return user_view(user)


def _new_password_hash(call: Call, password: str, current: str | None) -> str:
    # An admin's token could make another admin anyway, and is the way back from a forgotten password.
    is_reset = call.user.admin and (call.account.id != call.user.id or call.token.kind != "session")
    if not is_reset and call.account.password_hash:
        if current is None:
            raise ForbiddenError("Give your current password to change it.")
        if not passwords.check_password(call.hub.database, call.account.name, current, call.address):
            raise ForbiddenError("The current password is wrong.")
    return passwords.hash_password(password)


def _set_password(user: User, password_hash: str | None) -> None:
    if password_hash and user.sso:
        # It would still work after they had left.
        raise ConflictError(f"{user.name} signs in through single sign-on, and so can have no password here.")
    user.password_hash = password_hash or user.password_hash


def _switch_sso(call: Call, user: User, wanted: bool) -> None:
    if wanted == user.sso:
        return
    if wanted and call.config.oidc is None:
        raise ConflictError("This hub has no single sign-on. It is set up in the config file.")
    if user.name == accounts.FIRST_ADMIN:
        raise ConflictError(f"The user {user.name} is the way in when single sign-on fails, and keeps its password.")
    user.sso, user.vouched_at = wanted, clock.now() if wanted else None
    user.password_hash = user.subject = user.groups = None
    roles.apply_groups(call.session, call.config.oidc, [user])


def _change_standing(call: Call, body: UserChange) -> None:
    if not call.user.admin:
        raise ForbiddenError("Only an admin may change who is an admin, is disabled, or uses single sign-on.")
    user = call.account
    _switch_sso(call, user, user.sso if body.sso is None else body.sso)
    if body.admin is not None:
        if not body.admin and call.config.oidc and set(user.groups or ()) & set(call.config.oidc.admin_groups):
            raise ConflictError(f"A group makes {user.name} an admin. Change that at the identity provider.")
        user.admin, user.admin_by_group = body.admin, False
    user.disabled = user.disabled if body.disabled is None else body.disabled
    if not call.session.scalar(select(func.count()).where(User.admin, ~User.disabled)):
        raise ConflictError(f"{user.name} is the only admin. Make another one first.")
    lifecycle.withdraw_from(call.session, user)


def user_view(user: User) -> UserView:
    created_at = moment(user.created_at)
    return UserView(name=user.name, admin=user.admin, disabled=user.disabled, sso=user.sso, created_at=created_at)
