"""Signing in and out."""

from pydantic import BaseModel, Field
from sqlalchemy import select

from stepsight.hub.api.routing import Call, RouteGroup
from stepsight.hub.api.users import Guessed, UserView, user_view
from stepsight.hub.auth import accounts, passwords
from stepsight.hub.auth.access import Need, as_key
from stepsight.hub.auth.callers import set_cookie
from stepsight.hub.db.tables import User
from stepsight.hub.errors import NotSignedInError
from stepsight.hub.sso import flow
from stepsight.hub.types import Strict

routes = RouteGroup("accounts")
SESSION_S = 14 * 24 * 3600


class SignIn(Strict):
    name: Guessed
    password: Guessed


class SessionView(BaseModel):
    user: UserView
    csrf_token: str | None = Field(description="With a cookie, send it as X-CSRF-Token in anything but a GET")
    token_id: str | None = Field(description="Of the API token that you sent")


class SingleSignOn(BaseModel):
    label: str
    url: str = Field(description="Where a browser begins")


class SignInWays(BaseModel):
    sso: SingleSignOn | None


@routes.get("/sign-in", Need.NOTHING)
def get_sign_in_ways(call: Call) -> SignInWays:
    """What there is beside passwords."""
    oidc = call.config.oidc
    return SignInWays(sso=SingleSignOn(label=oidc.label, url=f"{call.config.public_url}{flow.START}") if oidc else None)


@routes.post("/session", Need.NOTHING, slow=True)
def sign_in(call: Call, body: SignIn) -> SessionView:
    """Sign in with a password, for a browser: sets the session cookie."""
    name = as_key(body.name.strip().lower())
    matched = passwords.check_password(call.hub.database, name, body.password, call.address)
    call.begin_writing()
    user = call.session.scalar(select(User).where(User.name == name, ~User.disabled))
    if not matched or not user or user.password_hash != matched:
        raise NotSignedInError("The name or the password is wrong.")
    call.user, call.target = user, name
    call.token, secret = accounts.issue_token(call.session, user, "session", "", SESSION_S)
    set_cookie(call.hub, call.request, call.response, secret, SESSION_S)
    return get_session(call)


@routes.get("/session", Need.SIGN_IN)
def get_session(call: Call) -> SessionView:
    """Who you are."""
    user, token = user_view(call.user), call.token
    if token.kind == "session":
        return SessionView(user=user, csrf_token=call.hub.vault.csrf_token(token.id), token_id=None)
    return SessionView(user=user, csrf_token=None, token_id=token.id)


@routes.delete("/session", Need.SIGN_IN)
def sign_out(call: Call) -> None:
    """End a browser's session. An API token is left alone."""
    call.target = call.user.name
    if call.token.kind == "session":
        call.session.delete(call.token)
        set_cookie(call.hub, call.request, call.response, "", 0)
