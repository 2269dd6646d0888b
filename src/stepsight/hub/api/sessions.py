"""Signing in and out."""

from pydantic import BaseModel, Field
from sqlalchemy import select

from stepsight.hub.api.routing import ApiRoutes, RequestContext
from stepsight.hub.api.users import UncheckedText, UserView, user_view
from stepsight.hub.auth import accounts, passwords
from stepsight.hub.auth.access import Permission, lookup_key
from stepsight.hub.auth.callers import set_cookie
from stepsight.hub.db.tables import User
from stepsight.hub.errors import NotSignedInError
from stepsight.hub.sso import flow
from stepsight.hub.types import StrictModel

routes = ApiRoutes("accounts")
SESSION_S = 14 * 24 * 3600


class SignIn(StrictModel):
    name: UncheckedText
    password: UncheckedText


class SessionView(BaseModel):
    user: UserView
    csrf_token: str | None = Field(description="With a cookie, send it as X-CSRF-Token in anything but a GET")
    token_id: str | None = Field(description="The id of the API token that you sent")


class SingleSignOn(BaseModel):
    label: str
    url: str = Field(description="Where to send a browser to sign in")


class SignInWays(BaseModel):
    sso: SingleSignOn | None


@routes.get("/sign-in", Permission.PUBLIC)
def get_sign_in_ways(context: RequestContext) -> SignInWays:
    """The ways to sign in other than a password."""
    oidc = context.config.oidc
    return SignInWays(
        sso=SingleSignOn(label=oidc.label, url=f"{context.config.public_url}{flow.START}") if oidc else None
    )


@routes.post("/session", Permission.PUBLIC, slow=True)
def sign_in(context: RequestContext, body: SignIn) -> SessionView:
    """Sign in with a password, for a browser: sets the session cookie."""
    name = lookup_key(body.name.strip().lower())
    matched = passwords.check_password(context.hub.database, name, body.password, context.address)
    context.begin_writing()
    user = context.session.scalar(select(User).where(User.name == name, ~User.disabled))
    if not matched or not user or user.password_hash != matched:
        raise NotSignedInError("The name or the password is wrong.")
    context.user, context.target = user, name
    context.token, secret = accounts.issue_token(context.session, user, "session", "", SESSION_S)
    set_cookie(context.hub, context.request, context.response, secret, SESSION_S)
    return get_session(context)


@routes.get("/session", Permission.SIGNED_IN)
def get_session(context: RequestContext) -> SessionView:
    """The signed-in user."""
    user, token = user_view(context.user), context.token
    if token.kind == "session":
        return SessionView(user=user, csrf_token=context.hub.vault.csrf_token(token.id), token_id=None)
    return SessionView(user=user, csrf_token=None, token_id=token.id)


@routes.delete("/session", Permission.SIGNED_IN)
def sign_out(context: RequestContext) -> None:
    """End a browser's session. An API token is left alone."""
    context.target = context.user.name
    if context.token.kind == "session":
        context.session.delete(context.token)
        set_cookie(context.hub, context.request, context.response, "", 0)
