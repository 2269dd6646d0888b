"""Users: creating them, and changing their password and status."""

from datetime import datetime
from typing import Annotated

from fastapi import Query
from pydantic import BaseModel, Field, StrictBool
from sqlalchemy import delete, func, select

from stepsight.hub.api.routing import ApiRoutes, RequestContext
from stepsight.hub.api.schemas import NameSearch, Page, contains_filter, paginate, to_datetime
from stepsight.hub.auth import accounts, passwords
from stepsight.hub.auth.access import Permission
from stepsight.hub.db import clock
from stepsight.hub.db.tables import Token, User
from stepsight.hub.errors import ConflictError, ForbiddenError
from stepsight.hub.instances import lifecycle
from stepsight.hub.sso import roles
from stepsight.hub.types import StrictModel, UserName

routes = ApiRoutes("accounts")

SSO = "The account has no password, and goes to the first person who signs in with its name through single sign-on"
UncheckedText = Annotated[str, Field(max_length=1024)]
Password = Annotated[str, Field(min_length=passwords.MIN_PASSWORD_LENGTH, max_length=1024)]


class NewUser(StrictModel):
    name: UserName
    password: Password | None = Field(None, description="Without one, the user can only use tokens")
    admin: StrictBool = False
    sso: StrictBool = Field(False, description=SSO)


class UserChange(StrictModel):
    password: Password | None = None
    current_password: UncheckedText | None = Field(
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


@routes.get("/users", Permission.ADMIN)
def list_users(context: RequestContext, query: Annotated[NameSearch, Query()]) -> Page[UserView]:
    users = select(User).where(*contains_filter(User.name, query.search)).order_by(User.name)
    return paginate(context.session, users, query, user_view)


@routes.post("/users", Permission.ADMIN, slow=True)
def create_user(context: RequestContext, body: NewUser) -> UserView:
    password_hash = body.password and passwords.hash_password(body.password)
    context.begin_writing()
    if context.session.scalar(select(User.id).where(User.name == body.name)):
        raise ConflictError(f"There is already a user {body.name!r}.")
    context.session.add(user := User(name=body.name, admin=body.admin))
    context.session.flush()
    _switch_sso(context, user, body.sso)
    _set_password(user, password_hash)
    context.target, context.detail = body.name, ", ".join(["admin"] * body.admin + ["sso"] * body.sso)
    return user_view(user)


@routes.patch("/users/{user}", Permission.SELF, slow=True)
def change_user(context: RequestContext, body: UserChange) -> UserView:
    """A new password signs the user's other browsers out. Disabling a user stops their instances."""
    password_hash = body.password and _new_password_hash(context, body.password, body.current_password)
    context.begin_writing()
    user, session = context.account, context.session
    was_sso, changed = user.sso, body.model_dump(include={"admin", "disabled", "sso"}, exclude_none=True)
    if changed:
        _change_status(context, body)
    _set_password(user, password_hash)
    if password_hash or user.disabled or user.sso != was_sso:
        session.execute(
            delete(Token).where(Token.user_id == user.id, Token.kind == "session", Token.id != context.token.id)
        )
    context.detail = ", ".join(
        [*(f"{key}={value}" for key, value in changed.items()), *["password"] * bool(password_hash)]
    )
    return user_view(user)


def _new_password_hash(context: RequestContext, password: str, current: str | None) -> str:
    # An admin's token needs no current password: it could create another admin anyway, and it is how a forgotten
    # password is reset.
    is_reset = context.user.admin and (context.account.id != context.user.id or context.token.kind != "session")
    if not is_reset and context.account.password_hash:
        if current is None:
            raise ForbiddenError("Give your current password to change it.")
        if not passwords.check_password(context.hub.database, context.account.name, current, context.address):
            raise ForbiddenError("The current password is wrong.")
    return passwords.hash_password(password)


def _set_password(user: User, password_hash: str | None) -> None:
    if password_hash and user.sso:
        # A password would keep working after the user was removed at the provider.
        raise ConflictError(f"{user.name} signs in through single sign-on, and so can have no password here.")
    user.password_hash = password_hash or user.password_hash


def _switch_sso(context: RequestContext, user: User, wanted: bool) -> None:
    if wanted == user.sso:
        return
    if wanted and context.config.oidc is None:
        raise ConflictError("This hub has no single sign-on. It is set up in the config file.")
    if user.name == accounts.FIRST_ADMIN:
        raise ConflictError(f"The user {user.name} is the way in when single sign-on fails, and keeps its password.")
    user.sso, user.vouched_at = wanted, clock.now() if wanted else None
    user.password_hash = user.subject = user.groups = None
    roles.apply_groups(context.session, context.config.oidc, [user])


def _change_status(context: RequestContext, body: UserChange) -> None:
    if not context.user.admin:
        raise ForbiddenError("Only an admin may change who is an admin, is disabled, or uses single sign-on.")
    user = context.account
    _switch_sso(context, user, user.sso if body.sso is None else body.sso)
    if body.admin is not None:
        if not body.admin and context.config.oidc and set(user.groups or ()) & set(context.config.oidc.admin_groups):
            raise ConflictError(f"A group makes {user.name} an admin. Change that at the identity provider.")
        user.admin, user.admin_by_group = body.admin, False
    user.disabled = user.disabled if body.disabled is None else body.disabled
    if not context.session.scalar(select(func.count()).where(User.admin, ~User.disabled)):
        raise ConflictError(f"{user.name} is the only admin. Make another one first.")
    lifecycle.revoke_lost_access(context.session, user)


def user_view(user: User) -> UserView:
    created_at = to_datetime(user.created_at)
    return UserView(name=user.name, admin=user.admin, disabled=user.disabled, sso=user.sso, created_at=created_at)
