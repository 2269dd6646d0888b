"""Signing in, users and their tokens."""

import time
from datetime import datetime
from typing import Annotated

from fastapi import Query
from pydantic import BaseModel, Field, StrictBool
from sqlalchemy import delete, func, or_, select, update

from stepsight.hub import accounts, lifecycle
from stepsight.hub.access import Need, as_key, cookie_name, is_secure
from stepsight.hub.api.routing import Call, RouteGroup
from stepsight.hub.api.shapes import Page, Paging, Search, Seconds, containing, moment, moment_or_none, paged
from stepsight.hub.database import locked
from stepsight.hub.errors import ConflictError, ForbiddenError, NotFoundError, NotSignedInError
from stepsight.hub.tables import Token, User
from stepsight.hub.words import Line, Strict, UserName

routes = RouteGroup("accounts")

Guessed = Annotated[str, Field(max_length=1024)]
Password = Annotated[str, Field(min_length=accounts.SHORTEST_PASSWORD, max_length=1024)]


class SignIn(Strict):
    name: Guessed
    password: Guessed


class NewUser(Strict):
    name: UserName
    password: Password | None = Field(None, description="Without one, the user can only use tokens")
    admin: StrictBool = False


class UserChange(Strict):
    password: Password | None = None
    current_password: Guessed | None = Field(
        None, description="Needed to change your own, unless you use an admin's token"
    )
    admin: StrictBool | None = None
    disabled: StrictBool | None = None


class UserView(BaseModel):
    name: str
    admin: bool
    disabled: bool
    created_at: datetime


class SessionView(BaseModel):
    user: UserView
    csrf_token: str | None = Field(description="With a cookie, send it as X-CSRF-Token in anything but a GET")


class NewToken(Strict):
    name: Line = ""
    expires_in_seconds: Seconds | None = None


class TokenView(BaseModel):
    id: str
    name: str
    created_at: datetime
    expires_at: datetime | None


class IssuedToken(TokenView):
    token: str = Field(description="Shown only this once")


@routes.post("/session", Need.NOTHING, slow=True)
def sign_in(call: Call, body: SignIn) -> SessionView:
    """Sign in with a password, for a browser: sets the session cookie."""
    name = as_key(body.name.strip().lower())
    matched = accounts.check_password(call.hub.database, name, body.password, call.address)
    call.begin_writing()
    user = call.session.scalar(select(User).where(User.name == name, ~User.disabled))
    if not matched or not user or user.password_hash != matched:
        raise NotSignedInError("The name or the password is wrong.")
    call.user, call.target = user, name
    call.token, secret = accounts.issue_token(call.session, user, "session", "", accounts.SESSION_S)
    _set_cookie(call, secret, accounts.SESSION_S)
    return get_session(call)


@routes.get("/session", Need.SIGN_IN)
def get_session(call: Call) -> SessionView:
    """Who you are."""
    csrf_token = call.hub.vault.csrf_token(call.token.id) if call.token.kind == "session" else None
    return SessionView(user=_user_view(call.user), csrf_token=csrf_token)


@routes.delete("/session", Need.SIGN_IN)
def sign_out(call: Call) -> None:
    """End a browser's session. An API token is left alone."""
    call.target = call.user.name
    if call.token.kind == "session":
        call.session.delete(call.token)
        _set_cookie(call, "", 0)


@routes.get("/users", Need.ADMIN)
def list_users(call: Call, query: Annotated[Search, Query()]) -> Page[UserView]:
    users = select(User).where(*containing(User.name, query.search)).order_by(User.name)
    return paged(call.session, users, query, _user_view)


@routes.post("/users", Need.ADMIN, slow=True)
def create_user(call: Call, body: NewUser) -> UserView:
    password_hash = body.password and accounts.hash_password(body.password)
    call.begin_writing()
    if call.session.scalar(select(User.id).where(User.name == body.name)):
        raise ConflictError(f"There is already a user {body.name!r}.")
    call.session.add(user := User(name=body.name, password_hash=password_hash, admin=body.admin))
    call.session.flush()
    call.target, call.detail = body.name, "admin" * body.admin
    return _user_view(user)


@routes.patch("/users/{user}", Need.SELF, slow=True)
def change_user(call: Call, body: UserChange) -> UserView:
    """A new password signs the user's other browsers out. Disabling a user stops their instances."""
    password_hash = body.password and _new_password_hash(call, body.password, body.current_password)
    call.begin_writing()
    user, session = call.account, call.session
    if (body.admin, body.disabled) != (None, None):
        _change_standing(call, body)
    if password_hash or user.disabled:
        user.password_hash = password_hash or user.password_hash
        session.execute(
            delete(Token).where(Token.user_id == user.id, Token.kind == "session", Token.id != call.token.id)
        )
    changed = body.model_dump(include={"admin", "disabled"}, exclude_none=True)
    call.detail = ", ".join(
        [*(f"{key}={value}" for key, value in changed.items()), *["password"] * bool(password_hash)]
    )
    return _user_view(user)


def _new_password_hash(call: Call, password: str, current: str | None) -> str:
    # An admin's token could make another admin anyway, and is the way back from a forgotten password.
    is_reset = call.user.admin and (call.account.id != call.user.id or call.token.kind != "session")
    if not is_reset and call.account.password_hash:
        if current is None:
            raise ForbiddenError("Give your current password to change it.")
        if not accounts.check_password(call.hub.database, call.account.name, current, call.address):
            raise ForbiddenError("The current password is wrong.")
    return accounts.hash_password(password)


def _change_standing(call: Call, body: UserChange) -> None:
    if not call.user.admin:
        raise ForbiddenError("Only an admin may change who is an admin, or disabled.")
    locked(call.session, "admins")
    user = call.account
    user.admin = user.admin if body.admin is None else body.admin
    user.disabled = user.disabled if body.disabled is None else body.disabled
    if not call.session.scalar(select(func.count()).where(User.admin, ~User.disabled)):
        raise ConflictError(f"{user.name} is the only admin. Make another one first.")
    lifecycle.stop_if_unentitled(call.session, user)


@routes.get("/users/{user}/tokens", Need.SELF)
def list_tokens(call: Call, query: Annotated[Paging, Query()]) -> Page[TokenView]:
    lasting = or_(Token.expires_at.is_(None), Token.expires_at > time.time())
    tokens = select(Token).where(Token.user_id == call.account.id, Token.kind != "session", ~Token.revoked, lasting)
    return paged(call.session, tokens.order_by(Token.created_at.desc()), query, _token_view)


@routes.post("/users/{user}/tokens", Need.SELF)
def create_token(call: Call, body: NewToken) -> IssuedToken:
    token, secret = accounts.issue_token(call.session, call.account, "api", body.name, body.expires_in_seconds)
    call.detail = token.id
    return IssuedToken(**dict(_token_view(token)), token=secret)


@routes.delete("/users/{user}/tokens/{token}", Need.SELF)
def revoke_token(call: Call, token: str) -> None:
    # The row stays, so that a revoked token which is still in the hub's environment is not taken for a new one.
    revoking = update(Token).where(Token.id == as_key(token), Token.user_id == call.account.id, ~Token.revoked)
    if not call.session.scalar(revoking.values(revoked=True).returning(Token.id)):
        raise NotFoundError(f"{call.account.name} has no token with that id. An id looks like token-0123456789ab.")
    call.target, call.detail = call.account.name, token


def _set_cookie(call: Call, secret: str, seconds: int) -> None:
    name, secure = cookie_name(call.hub, call.request), is_secure(call.hub, call.request)
    call.response.set_cookie(name, secret, max_age=seconds, httponly=True, samesite="lax", secure=secure)


def _user_view(user: User) -> UserView:
    return UserView(name=user.name, admin=user.admin, disabled=user.disabled, created_at=moment(user.created_at))


def _token_view(token: Token) -> TokenView:
    expires_at = moment_or_none(token.expires_at)
    return TokenView(id=token.id, name=token.name, created_at=moment(token.created_at), expires_at=expires_at)
