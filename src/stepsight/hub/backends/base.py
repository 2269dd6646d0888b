"""What the reconciler asks of a place where boards run. No verb waits for a board."""

import time
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol

from stepsight.hub.sources import Source
from stepsight.hub.words import Size

LONGEST_LOG = 32 << 10


def log_line(text: str) -> str:
    """The hub's own remark in a board's log."""
    return f"{time.strftime('%Y-%m-%d %H:%M:%S', time.gmtime())} UTC, hub: {text}\n"


class Key(NamedTuple):
    instance_id: str
    generation: int


@dataclass(frozen=True)
class Launch:
    key: Key
    workspace: str
    name: str
    region: str
    size: Size
    sources: list[Source]
    secret: str = field(repr=False)


@dataclass(frozen=True)
class Observation:
    phase: Literal["starting", "running", "ended"]
    """`running` once it has answered. `ended` once it holds no resources."""
    reason: str | None = None
    """Why it is waiting, what it cannot read, or why it ended."""
    hopeless: bool = False
    """Whether another launch would end in the same way."""
    address: str | None = None
    """`unix:PATH`, or `http://HOST:PORT`."""
    active_at: float | None = None
    """When a person last used it."""
    log: str = ""
    outdated: bool = False
    """Whether it runs well, but needs a new launch to see its logs."""


class Limit(NamedTuple):
    name: str
    enforcement: Literal["enforced", "partial", "none"]
    detail: str


class Backend(Protocol):
    limits: list[Limit]
    """What was found to hold when the backend was probed."""

    def start(self, launch: Launch) -> None:
        """Does nothing if it knows the key. From its return on, `observe` reports the key; so too any failure."""

    def stop(self, key: Key) -> None:
        """Ends the board. Asked again once it has ended, forgets it."""

    def observe(self) -> dict[Key, Observation]:
        """Every board that this hub owns."""
