"""The two routes of single sign-on, and the accounts that they create.

The state between the two steps is kept in an encrypted cookie, so any replica can finish a sign-in.
"""

import hashlib
import re
from typing import TYPE_CHECKING

from cryptography.fernet import InvalidToken
from sqlalchemy import select
from sqlalchemy.orm import Session
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from stepsight.hub.auth import accounts
from stepsight.hub.auth.callers import cookie_name, set_cookie
from stepsight.hub.config.schema import OidcConfig
from stepsight.hub.db import audit, clock
from stepsight.hub.db.tables import User
from stepsight.hub.errors import BadUpstreamError, ForbiddenError, HubError, NotFoundError
from stepsight.hub.sso import roles
from stepsight.hub.state import Hub
from stepsight.hub.types import USER_NAME

if TYPE_CHECKING:
    from stepsight.hub.sso.oidc import Identity, Provider

START, CALLBACK = "/sso/start", "/sso/callback"
SIGN_IN_TIMEOUT_S = 900
# A sign-in may only redirect to the console, which then decides whether to open a dashboard.
CONSOLE_PATH = r"/([?#][!-~]{0,1500})?"


async def start(request: Request) -> Response:
    hub: Hub = request.app.state.hub
    pending = await _provider(hub, _settings(hub)).begin()
    response = RedirectResponse(pending.pop("url"), 303)
    target = request.query_params.get("next", "")
    pending |= {
        "next": target if re.fullmatch(CONSOLE_PATH, target) else "/",
        "until": str(clock.now() + SIGN_IN_TIMEOUT_S),
    }
    set_cookie(hub, request, response, hub.vault.encrypt(pending), SIGN_IN_TIMEOUT_S, _suffix(pending["state"]))
    return response


async def finish(request: Request) -> Response:
    hub: Hub = request.app.state.hub
    settings, reply = _settings(hub), request.query_params
    pending = _load_pending(hub, request, reply.get("state", ""))
    if "error" in reply or "code" not in reply:
        reason = reply.get("error_description") or reply.get("error") or "it sent no code"
        raise ForbiddenError(f"The identity provider did not sign you in: {reason[:300].rstrip('.')}.")
    identity = await _provider(hub, settings).finish(reply["code"], pending)
    secret = await run_in_threadpool(_sign_in, hub, settings, identity, request.state.grant.address)
    response = RedirectResponse(pending["next"], 303)
    set_cookie(hub, request, response, secret, round(settings.session_hours * 3600))
    set_cookie(hub, request, response, "", 0, _suffix(pending["state"]))
    return response


def _settings(hub: Hub) -> OidcConfig:
    if hub.config.oidc is None:
        raise NotFoundError("This hub has no single sign-on.")
    return hub.config.oidc


def _provider(hub: Hub, settings: OidcConfig) -> "Provider":
    from stepsight.hub.sso.oidc import Provider

    return Provider(settings, hub.secrets.oidc_client_secret, f"{hub.config.public_url}{CALLBACK}")


def _suffix(state: str) -> str:
    """Each sign-in has its own cookie, so that several tabs can sign in at once."""
    return f"-sso-{hashlib.sha256(state.encode()).hexdigest()[:8]}"


def _load_pending(hub: Hub, request: Request, state: str) -> dict[str, str]:
    try:
        pending = hub.vault.decrypt(request.cookies.get(cookie_name(hub, request) + _suffix(state), ""))
    except (InvalidToken, ValueError):
        pending = {}
    if pending.get("state") != state or float(pending["until"]) < clock.now():
        raise ForbiddenError(
            f"This sign-in was already used, is over {SIGN_IN_TIMEOUT_S // 60} minutes old, "
            "or began in another browser. Sign in again."
        )
    return pending


def _sign_in(hub: Hub, settings: OidcConfig, identity: "Identity", address: str) -> str:
    """Commits even a denied sign-in, so that a user who has lost their groups also loses their roles."""
    with hub.database.write() as session:
        user = session.scalar(select(User).where(User.subject == identity.subject))
        try:
            if user is None and settings.admits(identity.groups):
                user = _create_or_link_user(session, settings, identity)
            if user:
                _check_groups_are_known(user, identity)
                user.groups, user.groups_in_token, user.vouched_at = (
                    identity.groups,
                    identity.groups_in_token,
                    clock.now(),
                )
                roles.apply_groups(session, settings, [user])
            if not user or not settings.admits(identity.groups):
                raise ForbiddenError("You are in none of the groups that may use this hub. Ask its admin.")
            if user.disabled:
                raise ForbiddenError(f"Your account, {user.name}, is disabled. Ask the hub's admin.")
        except HubError as error:
            denial, name = error, user.name if user else identity.name[:130]
            audit.record(session, "sign_in", name, address=address, outcome="refused", detail=str(error))
        else:
            audit.record(session, "sign_in", user.name, actor=user.name, address=address, detail="Single sign-on")
            return accounts.issue_token(session, user, "session", "", settings.session_hours * 3600)[1]
    raise denial


def _check_groups_are_known(user: User, identity: "Identity") -> None:
    """If groups last came from userinfo, reading its error as "no groups" would stop instances and delete links."""
    if identity.userinfo_error and user.groups and not user.groups_in_token:
        raise BadUpstreamError(
            f"The identity provider would not tell your groups: it answered with {identity.userinfo_error}. "
            "The hub's admin can have it put them in the ID token."
        )


def _create_or_link_user(session: Session, settings: OidcConfig, identity: "Identity") -> User:
    # lower() would turn some non-ASCII letters, such as the Kelvin sign, into ASCII.
    name = identity.name.lower() if identity.name.isascii() else identity.name
    if not re.fullmatch(USER_NAME, name):
        found = f"is {identity.name[:130]!r}, which cannot be a user name here" if name else "is missing"
        raise ForbiddenError(
            f"The provider's claim {settings.name_claim!r} {found}. The hub's admin can choose another as name_claim."
        )
    if not identity.is_name_verified:
        raise ForbiddenError(f"The provider has not verified that {name} is your address. Verify it there first.")
    user = session.scalar(select(User).where(User.name == name))
    if user is None:
        session.add(user := User(name=name, sso=True))
        audit.record(session, "create_user", name, detail="Single sign-on")
    elif not user.sso or user.subject:
        raise ForbiddenError(
            f"The name {name} belongs to another account of this hub. "
            "If that is yours, an admin can switch it to single sign-on."
        )
    user.subject = identity.subject
    session.flush()
    return user
