"""The errors that the hub reports to a client, each with its HTTP status."""

from collections.abc import Iterable, Mapping
from typing import Any

from stepsight.model.errors import StepsightError

MAX_NAMES_SHOWN = 20


class HubError(StepsightError):
    status = 422

    def __init__(self, message: str, *, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.headers = dict(headers or {})


class NotSignedInError(HubError):
    status = 401

    def __init__(self, message: str) -> None:
        super().__init__(message, headers={"WWW-Authenticate": "Bearer"})


class ForbiddenError(HubError):
    status = 403


class NotFoundError(HubError):
    status = 404


class ConflictError(HubError):
    status = 409


class ThrottledError(HubError):
    status = 429


class BadUpstreamError(HubError):
    """A dashboard or the identity provider sent a bad reply."""

    status = 502


class UnavailableError(HubError):
    status = 503


class DatabaseDownError(UnavailableError):
    """The cause is only logged, because it may name hosts and accounts."""

    def __init__(self) -> None:
        super().__init__("The hub's database cannot be used just now. The hub's log has the cause.")


def format_names(names: Iterable[str]) -> str:
    every = list(names)
    more = f" and {len(every) - MAX_NAMES_SHOWN} more" if len(every) > MAX_NAMES_SHOWN else ""
    return ", ".join(every[:MAX_NAMES_SHOWN]) + more or "none"


def explain_invalid(errors: Iterable[Mapping[str, Any]]) -> str:
    """Pydantic's errors as sentences that name the key. They omit the values, which may be secrets."""
    sentences = []
    for error in list(errors)[:5]:
        key = "".join(f"[{part}]" if isinstance(part, int) else f".{part[:80]}" for part in error["loc"]).lstrip(".")
        message = "not a known key" if error["type"] == "extra_forbidden" else error["msg"][:300]
        message = message.removeprefix("Value error, ").rstrip(".")
        sentences.append(f"{key}: {message}." if key else f"{message}.")
    return " ".join(sentences)
