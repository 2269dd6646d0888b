"""The command line's way to a hub. It needs only the standard library, so a training machine needs no extra."""

import http.client
import ipaddress
import json
import os
import re
import tempfile
import urllib.error
import urllib.request
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

from stepsight.model.errors import StepsightError

DEFAULT_URL = "http://127.0.0.1:6100"
TIMEOUT_S = 60
LARGEST_PAGE = 500


class UnreachableError(StepsightError):
    """The hub gave no answer of its own. Trying again may help."""


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """urllib would take the token along to wherever it is sent."""

    def redirect_request(self, *arguments: Any) -> None:
        return None


class Client:
    def __init__(self, url: str, token: str | None = None, *, timeout_s: float = TIMEOUT_S) -> None:
        self.url = clean_url(url)
        if token and not re.fullmatch(r"[!-~]+", token.strip()):
            raise StepsightError("The hub token holds characters that no token has.")
        self.headers = {"Authorization": f"Bearer {token.strip()}"} if token else {}
        self.timeout_s = timeout_s
        proxies = urllib.request.ProxyHandler({} if _is_loopback(str(urlsplit(self.url).hostname)) else None)
        self._opener = urllib.request.build_opener(proxies, _NoRedirects)

    def call(self, method: str, *path: str, body: object = None, query: Mapping[str, object] | None = None) -> Any:
        """Each part of `path` is quoted, so a name cannot turn into another route."""
        if not all(part.strip(".") and "/" not in part for part in path):
            raise StepsightError("A name or id is empty, or holds a slash.")
        given = {name: value for name, value in (query or {}).items() if value is not None}
        route = "/".join(quote(part, errors="replace") for part in path)
        request = urllib.request.Request(
            f"{self.url}/api/v1/{route}?{urlencode(given, errors='replace')}".removesuffix("?"),
            None if body is None else json.dumps(body).encode(),
            {**self.headers, "Content-Type": "application/json"},
            method=method,
        )
        try:
            with self._opener.open(request, timeout=self.timeout_s) as reply:
                if cookie := reply.headers.get("Set-Cookie"):
                    self.headers["Cookie"] = cookie.partition(";")[0]
                return None if reply.status == 204 else json.load(reply)
        except urllib.error.HTTPError as error:
            raise self._refusal(error) from None
        except (OSError, http.client.HTTPException) as error:
            raise UnreachableError(f"Cannot reach a hub at {self.url}: {getattr(error, 'reason', error)}.") from None
        except ValueError:
            raise StepsightError(f"What answers at {self.url} is not a Stepsight hub.") from None

    def every(self, *path: str, limit: int | None = None, **filters: object) -> list[Any]:
        """The items of a list, from as many pages as it takes."""
        items: list[Any] = []
        size = min(limit or LARGEST_PAGE, LARGEST_PAGE)
        while True:
            page = self.call("GET", *path, query={**filters, "page": len(items) // size + 1, "page_size": size})
            items += page["items"]
            if len(page["items"]) < size or len(items) >= min(page["total"], limit or page["total"]):
                return items[:limit]

    def _refusal(self, error: urllib.error.HTTPError) -> StepsightError:
        try:
            message = str(json.load(error)["detail"])
        except (OSError, ValueError, LookupError, TypeError):
            moved = f", and points to {error.headers['Location']}" if error.headers.get("Location") else ""
            message = f"{self.url} answered with status {error.code}{moved}. Is that the hub's address?"
        return (UnreachableError if error.code >= 500 else StepsightError)(message)


def clean_url(url: str) -> str:
    if not re.fullmatch(r"https?://([\w-]{1,63}(\.[\w-]{1,63})*|\[[0-9a-fA-F:]+\])(:\d{1,5})?/?", url.strip(), re.A):
        raise StepsightError(f"A hub's address looks like https://hub.example or {DEFAULT_URL}, with no path.")
    return url.strip().rstrip("/")


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def login_file() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config").expanduser() / "stepsight/hub.json"


def saved_login() -> dict[str, str]:
    try:
        saved = json.loads(login_file().read_bytes())
        return {key: str(saved[key]) for key in ("url", "user", "token", "token_id")}
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, LookupError, TypeError):
        raise StepsightError(f"Cannot read {login_file()}. Run `stepsight hub login` again.") from None


def save_login(login: Mapping[str, str]) -> None:
    try:
        login_file().parent.mkdir(parents=True, exist_ok=True)
        # Such a file is readable by its owner alone.
        with tempfile.NamedTemporaryFile("w", dir=login_file().parent, delete=False) as file:
            json.dump(login, file)
        Path(file.name).replace(login_file())
    except OSError as error:
        raise StepsightError(f"Cannot write {login_file()}: {error.strerror}.") from None


def connect(url: str | None) -> Client:
    """The saved token goes only to the hub that issued it."""
    if (token := os.environ.get("STEPSIGHT_HUB_TOKEN")) and url:
        return Client(url, token)
    saved = saved_login()
    url = clean_url(url or saved.get("url") or DEFAULT_URL)
    token = token or (saved["token"] if saved.get("url") == url else None)
    if not token:
        raise StepsightError(f"You are not signed in. Run `stepsight hub login {url}`, or set STEPSIGHT_HUB_TOKEN.")
    return Client(url, token)
