"""Authentication by token or session cookie, and the checks against cross-site request forgery."""

import hmac
from urllib.parse import urlsplit

from sqlalchemy import bindparam, select
from sqlalchemy.orm import Session
from starlette.requests import Request
from starlette.responses import Response

from stepsight.hub.db import clock
from stepsight.hub.db.tables import Token, User
from stepsight.hub.db.vault import digest
from stepsight.hub.errors import ForbiddenError, NotSignedInError
from stepsight.hub.state import Hub

SAFE_METHODS = ("GET", "HEAD")
# Built once, because this query runs for every proxied request.
_CALLER = select(Token, User).join(User).where(Token.digest == bindparam("digest"), ~Token.revoked, ~User.disabled)


def _is_secure(hub: Hub, request: Request) -> bool:
    return request.scope["scheme"] == "https" or (hub.config.public_url or "").startswith("https:")


def cookie_name(hub: Hub, request: Request) -> str:
    """Browsers share cookies between ports, so each hub has its own name. `__Host-` keeps sibling domains out."""
    return f"{'__Host-' * _is_secure(hub, request)}stepsight-hub-{hub.vault.fingerprint[:6]}"


def set_cookie(hub: Hub, request: Request, response: Response, value: str, seconds: int, suffix: str = "") -> None:
    name, secure = cookie_name(hub, request) + suffix, _is_secure(hub, request)
    response.set_cookie(name, value, max_age=seconds, httponly=True, samesite="lax", secure=secure)


def is_sso_current(hub: Hub, user: User) -> bool:
    """The provider does not tell us when someone leaves, so a sign-in is trusted for only `token_days`."""
    if not user.sso:
        return True
    oidc = hub.config.oidc
    if oidc is None or (user.vouched_at or 0) + oidc.token_days * 86400 <= clock.now():
        return False
    return oidc.allowed_groups is None or user.groups is None or oidc.admits(user.groups)


def identify(hub: Hub, session: Session, request: Request) -> tuple[Token, User]:
    scheme, _, secret = request.headers.get("authorization", "").partition(" ")
    by_cookie = scheme.lower() != "bearer"
    secret = request.cookies.get(cookie_name(hub, request), "") if by_cookie else secret.strip()
    if not secret:
        raise NotSignedInError("Sign in, or send `Authorization: Bearer TOKEN`.")
    token, user = session.execute(_CALLER, {"digest": digest(secret)}).first() or (None, None)
    if not token or not user or (token.kind == "session") != by_cookie or (token.expires_at or 1e18) <= clock.now():
        raise NotSignedInError(
            "Your session has ended. Sign in again." if by_cookie else "The token is wrong, expired or revoked."
        )
    if not is_sso_current(hub, user):
        raise NotSignedInError("Sign in to the hub's console with single sign-on. Your tokens then work again.")
    return token, user


def check_csrf_token(hub: Hub, request: Request, token: Token) -> None:
    offered = request.headers.get("x-csrf-token", "").encode()
    if request.method not in SAFE_METHODS and not hmac.compare_digest(offered, hub.vault.csrf_token(token.id).encode()):
        raise ForbiddenError("The X-CSRF-Token header is missing or wrong. Reload the page.")


def check_origin(hub: Hub, request: Request) -> None:
    if request.method in SAFE_METHODS:
        return
    site, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin")
    try:
        is_own = origin in (None, hub.config.public_url) or urlsplit(origin).netloc == request.headers.get("host")
    except ValueError:
        is_own = False
    if not (site == "same-origin" if site else is_own):
        raise ForbiddenError("This request came from another site. If that is your own proxy, set public_url.")
