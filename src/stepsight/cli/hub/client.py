"""The command line's client for the hub's REST API. It needs no extra, so it works on a training machine."""

import ipaddress
import json
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlencode, urlsplit

from stepsight.model.errors import StepsightError

if TYPE_CHECKING:
    import httpx2

DEFAULT_URL = "http://127.0.0.1:6100"
TIMEOUT_S = 60
MAX_PAGE_SIZE = 500


class UnreachableError(StepsightError):
    """The hub did not answer, or failed with a 5xx status. Retrying may help."""


class Client:
    """It follows no redirects, so the token is only ever sent to `url`."""

    def __init__(self, url: str, token: str | None = None, *, timeout_s: float = TIMEOUT_S) -> None:
        import httpx2

        self.url, self.timeout_s = clean_url(url), timeout_s
        if token and not re.fullmatch(r"[!-~]+", token.strip()):
            raise StepsightError("The hub token is not valid: it may only contain printable ASCII without spaces.")
        headers = {"Content-Type": "application/json"}
        headers |= {"Authorization": f"Bearer {token.strip()}"} if token else {}
        # Loading the certificates is slow, and plain HTTP has no use for them.
        is_https, is_local = self.url.startswith("https:"), _is_loopback(str(urlsplit(self.url).hostname))
        try:
            # Giving a transport turns off the environment's proxies, which cannot reach this machine's loopback.
            direct = httpx2.HTTPTransport(verify=is_https) if is_local else None
            self._http = httpx2.Client(headers=headers, transport=direct, verify=is_https, follow_redirects=False)
        except (ImportError, ValueError, httpx2.InvalidURL):
            # The cause may quote the proxy's password.
            raise StepsightError(
                "HTTP_PROXY, HTTPS_PROXY or ALL_PROXY names a proxy that cannot be used. "
                "Unset it; or, for a socks5:// proxy, run `pip install socksio`."
            ) from None
        except OSError as error:
            raise StepsightError(f"Cannot read the certificates in SSL_CERT_FILE: {error}.") from None

    def call(self, method: str, *path: str, body: object = None, query: Mapping[str, object] | None = None) -> Any:
        """Each part of `path` is quoted, so a name cannot turn into another route."""
        import httpx2

        if not all(part.strip(".") and "/" not in part for part in path):
            raise StepsightError("A name or id is empty, or contains a slash.")
        params = {name: value for name, value in (query or {}).items() if value is not None}
        route = "/".join(quote(part, errors="replace") for part in path)
        # Encoded here, because httpx2 rejects the surrogates that an argument in another encoding brings.
        url = f"{self.url}/api/v1/{route}?{urlencode(params, errors='replace')}".removesuffix("?")
        content = None if body is None else json.dumps(body)
        try:
            reply = self._http.request(method, url, content=content, timeout=self.timeout_s)
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            raise UnreachableError(f"Cannot reach a hub at {self.url}: {str(error).rstrip('.')}.") from None
        if not reply.is_success:
            raise self._error_for(reply)
        try:
            return None if reply.status_code == 204 else reply.json()
        except ValueError:
            raise StepsightError(f"The server at {self.url} is not a Stepsight hub.") from None

    def sign_in(self, name: str, password: str) -> Any:
        """Open a browser session, which later calls then use. Returns the session."""
        session = self.call("POST", "session", body={"name": name, "password": password})
        self._http.headers["X-CSRF-Token"] = session["csrf_token"]
        # A hub with an HTTPS public_url marks its cookie Secure, even when we reach it through a plain tunnel.
        for cookie in self._http.cookies.jar:
            cookie.secure = False
        return session

    def list_all(self, *path: str, limit: int | None = None, **filters: object) -> list[Any]:
        """The items of a list, from as many pages as it takes."""
        items: list[Any] = []
        size = min(limit or MAX_PAGE_SIZE, MAX_PAGE_SIZE)
        while True:
            page = self.call("GET", *path, query={**filters, "page": len(items) // size + 1, "page_size": size})
            items += page["items"]
            if len(page["items"]) < size or len(items) >= min(page["total"], limit or page["total"]):
                return items[:limit]

    def _error_for(self, reply: "httpx2.Response") -> StepsightError:
        try:
            message = str(reply.json()["detail"])
        except (ValueError, LookupError, TypeError):
            moved = f", and points to {reply.headers['Location']}" if reply.headers.get("Location") else ""
            message = f"{self.url} answered with status {reply.status_code}{moved}. Is that the hub's address?"
        return (UnreachableError if reply.status_code >= 500 else StepsightError)(message)


def clean_url(url: str) -> str:
    if not re.fullmatch(r"https?://([\w-]{1,63}(\.[\w-]{1,63})*|\[[0-9a-fA-F:]+\])(:\d{1,5})?/?", url.strip(), re.A):
        raise StepsightError(f"A hub's address looks like https://hub.example or {DEFAULT_URL}, with no path.")
    return url.strip().rstrip("/")


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
