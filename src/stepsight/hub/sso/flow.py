"""Single sign-on in a browser, and the accounts that it makes.

What must be kept between the two steps travels in a sealed cookie, so any replica can finish what another began.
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
from stepsight.hub.config.schema import Oidc
from stepsight.hub.db import audit, clock
from stepsight.hub.db.tables import User
from stepsight.hub.errors import BadUpstreamError, ForbiddenError, HubError, NotFoundError
from stepsight.hub.sso import roles
from stepsight.hub.state import Hub
from stepsight.hub.types import USER_NAME

if TYPE_CHECKING:
    from stepsight.hub.sso.oidc import Person, Provider

START, CALLBACK = "/sso/start", "/sso/callback"
LASTS_S = 900
# Only the console, which then decides whether to go on to a dashboard.
PLACE_IN_CONSOLE = r"/([?#][!-~]{0,1500})?"


async def start(request: Request) -> Response:
    hub: Hub = request.app.state.hub
    begun = await _provider(hub, _settings(hub)).begin()
    response = RedirectResponse(begun.pop("url"), 303)
    place = request.query_params.get("next", "")
    begun |= {"next": place if re.fullmatch(PLACE_IN_CONSOLE, place) else "/", "until": str(clock.now() + LASTS_S)}
    set_cookie(hub, request, response, hub.vault.seal(begun), LASTS_S, _suffix(begun["state"]))
    return response


async def finish(request: Request) -> Response:
    hub: Hub = request.app.state.hub
    settings, reply = _settings(hub), request.query_params
    begun = _begun(hub, request, reply.get("state", ""))
    if "error" in reply or "code" not in reply:
        reason = reply.get("error_description") or reply.get("error") or "it sent no code"
        raise ForbiddenError(f"The identity provider did not sign you in: {reason[:300].rstrip('.')}.")
    person = await _provider(hub, settings).finish(reply["code"], begun)
    secret = await run_in_threadpool(_sign_in, hub, settings, person, request.state.grant.address)
    response = RedirectResponse(begun["next"], 303)
    set_cookie(hub, request, response, secret, round(settings.session_hours * 3600))
    set_cookie(hub, request, response, "", 0, _suffix(begun["state"]))
    return response


def _settings(hub: Hub) -> Oidc:
    if hub.config.oidc is None:
        raise NotFoundError("This hub has no single sign-on.")
    return hub.config.oidc


def _provider(hub: Hub, settings: Oidc) -> "Provider":
    from stepsight.hub.sso.oidc import Provider

    return Provider(settings, hub.secrets.oidc_client_secret, f"{hub.config.public_url}{CALLBACK}")


def _suffix(state: str) -> str:
    """Each tab's sign-in has a cookie of its own."""
    return f"-sso-{hashlib.sha256(state.encode()).hexdigest()[:8]}"


def _begun(hub: Hub, request: Request, state: str) -> dict[str, str]:
    try:
        begun = hub.vault.unseal(request.cookies.get(cookie_name(hub, request) + _suffix(state), ""))
    except (InvalidToken, ValueError):
        begun = {}
    if begun.get("state") != state or float(begun["until"]) < clock.now():
        raise ForbiddenError(
            f"This sign-in was already used, is over {LASTS_S // 60} minutes old, or began in another browser. "
            "Sign in again."
        )
    return begun


def _sign_in(hub: Hub, settings: Oidc, person: "Person", address: str) -> str:
    """A refusal is committed too: someone who has lost their groups loses their roles by trying."""
    with hub.database.write() as session:
        user = session.scalar(select(User).where(User.subject == person.subject))
        try:
            if user is None and settings.admits(person.groups):
                user = _first_visit(session, settings, person)
            if user:
                _check_groups_are_known(user, person)
                user.groups, user.groups_in_token, user.vouched_at = person.groups, person.groups_in_token, clock.now()
                roles.apply_groups(session, settings, [user])
            if not user or not settings.admits(person.groups):
                raise ForbiddenError("You are in none of the groups that may use this hub. Ask its admin.")
            if user.disabled:
                raise ForbiddenError(f"Your account, {user.name}, is disabled. Ask the hub's admin.")
        except HubError as error:
            refusal, name = error, user.name if user else person.name[:130]
            audit.record(session, "sign_in", name, address=address, outcome="refused", detail=str(error))
        else:
            audit.record(session, "sign_in", user.name, actor=user.name, address=address, detail="Single sign-on")
            return accounts.issue_token(session, user, "session", "", settings.session_hours * 3600)[1]
    raise refusal


def _check_groups_are_known(user: User, person: "Person") -> None:
    """If they came from userinfo before, taking its refusal for no groups would stop instances and end links."""
    if person.userinfo_refusal and user.groups and not user.groups_in_token:
        raise BadUpstreamError(
            f"The identity provider would not tell your groups: it answered with {person.userinfo_refusal}. "
            "The hub's admin can have it put them in the ID token."
        )


def _first_visit(session: Session, settings: Oidc, person: "Person") -> User:
    # Lowering would turn some other letters, such as the Kelvin sign, into ASCII.
    name = person.name.lower() if person.name.isascii() else person.name
    if not re.fullmatch(USER_NAME, name):
        found = f"is {person.name[:130]!r}, which cannot be a user name here" if name else "is missing"
        raise ForbiddenError(
            f"The provider's claim {settings.name_claim!r} {found}. The hub's admin can choose another as name_claim."
        )
    if not person.is_name_proven:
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
    user.subject = person.subject
    session.flush()
    return user
