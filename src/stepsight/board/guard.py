"""Middleware for every request: the Host check, the token, the path prefix and the security headers."""

import hashlib
import hmac
import re
from urllib.parse import quote, urlencode

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from stepsight.board.settings import PROXY_KEY_PARAMETER, Settings, is_loopback

PAGE_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data: blob:; media-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'"
)
# Other responses may contain bytes from a log, such as an SVG with a script, and could be opened in their own tab.
DATA_POLICY = "default-src 'none'; sandbox"
PROBE_PATH = "/_alive"
HEADERS = {
    "Content-Security-Policy": DATA_POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


class SecurityMiddleware:
    def __init__(self, app: ASGIApp, settings: Settings, *, on_loopback: bool) -> None:
        self._app, self._secret, self._prefix = app, settings.secret, settings.prefix
        self._on_loopback, self._in_pod, self._proxy_key = on_loopback, settings.in_pod, settings.proxy_key
        self._hosts = {_host_name(name) for name in (settings.host or "localhost", *settings.allowed_hosts)}
        # Browsers share cookies between ports, so dashboards with different tokens need different names.
        self._cookie = "stepsight-" + hashlib.sha256((settings.secret or "").encode()).hexdigest()[:6]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        request = Request(scope)
        app = self._check_host(request) or self._check_prefix(request) or self._check_token(request) or self._app
        await app({**scope, "path": scope["path"].removeprefix(self._prefix)}, receive, send_with_headers)

    def _check_host(self, request: Request) -> Response | None:
        """Blocks DNS rebinding: a web site could point its own name at 127.0.0.1, and then read our responses."""
        name = _host_name(request.headers.get("host", ""))
        if not self._on_loopback or name in self._hosts or is_loopback(name):
            return None
        if _matches(request.query_params.get(PROXY_KEY_PARAMETER, ""), self._proxy_key):
            self._hosts.add(name)
            return None
        advice = "If that is your own proxy, start Stepsight with --allow_host and this name."
        return PlainTextResponse(f"This dashboard does not answer to the host name {name!r}. {advice}", 403)

    def _check_prefix(self, request: Request) -> Response | None:
        path = request.scope["path"]
        if path.startswith(f"{self._prefix}/"):
            return None
        if path in ("/", self._prefix):
            return RedirectResponse(_with_query(quote(f"{self._prefix}/"), request.query_params.multi_items()))
        return PlainTextResponse(f"This dashboard is under {self._prefix}/.", 404)

    def _check_token(self, request: Request) -> Response | None:
        if self._secret is None:
            return None
        if self._in_pod and request.scope["path"] == PROBE_PATH:
            # A probe's headers are visible in the pod's spec, so it cannot carry the secret.
            return Response(status_code=204)
        if request.scope["path"] == f"{self._prefix}/" and self._is_secret(request.query_params.get("token", "")):
            # Moving it to a cookie keeps it out of the links that people share.
            others = [(name, value) for name, value in request.query_params.multi_items() if name != "token"]
            response = RedirectResponse(_with_query("./", others), 303)
            response.set_cookie(self._cookie, self._secret, httponly=True, samesite="lax", path=None)
            return response
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        offered = (bearer if scheme.lower() == "bearer" else "", request.cookies.get(self._cookie, ""))
        if any(map(self._is_secret, offered)):
            return None
        text = "This dashboard needs its token. Open the URL that it printed, or send `Authorization: Bearer TOKEN`."
        return PlainTextResponse(text, 401, {"WWW-Authenticate": "Bearer"})

    def _is_secret(self, offered: str) -> bool:
        return _matches(offered, self._secret)


def _matches(offered: str, secret: str | None) -> bool:
    return bool(secret and hmac.compare_digest(offered.encode(errors="replace"), secret.encode(errors="replace")))


def _host_name(host: str) -> str:
    named = re.fullmatch(r"\[(.*)\](?::\d*)?|([^:]*)(?::\d*)?", host)
    return (named[1] or named[2] or "" if named else host).lower().removesuffix(".")


def _with_query(path: str, query: list[tuple[str, str]]) -> str:
    return f"{path}?{urlencode(query)}" if query else path
