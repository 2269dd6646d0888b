"""The hub's clock. Replicas share deadlines and a lease, so on PostgreSQL they all follow the database's clock."""

import time

_ahead_of_monotonic: float | None = None


def now() -> float:
    """Seconds since 1970."""
    return time.time() if _ahead_of_monotonic is None else time.monotonic() + _ahead_of_monotonic


def set_to(seconds: float) -> None:
    global _ahead_of_monotonic
    _ahead_of_monotonic = seconds - time.monotonic()
