"""The settings and credentials that each cloud's module passes to BucketStore."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from types import ModuleType
from typing import Any, NamedTuple, Protocol

from stepsight.model.errors import import_extra

CONNECT_TIMEOUT_S, READ_TIMEOUT_S, RETRIES = 5, 30, 2
RENEW_EARLY_S, RENEW_AT_MOST_EVERY_S = 240, 10


class StoredObject(NamedTuple):
    key: str
    size: int
    modified: float
    etag: str


class VendorClient(Protocol):
    """Slower than obstore, but it accepts any key. It raises FileNotFoundError, or else OSError with the cause."""

    def pages(self, prefix: str, *, deep: bool) -> Iterator[list[StoredObject]]: ...

    def read(self, key: str, start: int, length: int) -> bytes: ...


class CredentialCache:
    """A credential provider for obstore. It fetches nothing until the first request, and does not cache failures.

    obstore's own providers fetch when they are created, so a dashboard could not recover from an expired sign-in. Its
    boto3 provider also keeps keys for 30 minutes, even if they expire sooner.
    """

    def __init__(self, fetch: Callable[[], tuple[dict[str, Any], float]]) -> None:
        """`fetch` gives obstore's fields, and when they expire in seconds since 1970."""
        self._fetch, self._lock = fetch, threading.Lock()
        self._fields: dict[str, Any] = {}
        self._renew_at = 0.0

    def __call__(self) -> dict[str, Any]:
        with self._lock:
            if time.time() >= self._renew_at:
                self._fields, expires = self._fetch()
                self._renew_at = max(expires - RENEW_EARLY_S, time.time() + RENEW_AT_MOST_EVERY_S)
            # Mark them as expired, so that obstore asks every time instead of caching them too.
            return {**self._fields, "expires_at": datetime.now(UTC)}

    def forget(self) -> None:
        """Call this when the store rejects the credentials. The user may have signed in again since."""
        self._renew_at = 0.0


@dataclass
class Access:
    store_class: str
    options: dict[str, str]
    """Options for obstore, in addition to the environment variables that it reads itself."""
    vendor_client: Callable[[], VendorClient]
    advice: str
    """What to check when the store refuses us."""
    credentials: CredentialCache | None = None
    """If None, obstore takes the credentials from `options` and its environment variables."""
    root_certificate: bytes | None = None


def variable(*names: str) -> str:
    return next((value for name in names if (value := os.environ.get(name))), "")


def is_on(name: str) -> bool:
    """Parses a boolean environment variable the way obstore does."""
    return variable(name).lower() in ("1", "true", "on", "yes", "y")


def library(module: str, scheme: str) -> ModuleType:
    return import_extra(module, extra="s3", needed_for=f"Reading {scheme}://")


def first_line(error: object) -> str:
    return (str(error).strip().partition("\n")[0][:500] or type(error).__name__).rstrip(" .:")
