"""What the reconciler asks of a place where boards run. No verb waits for a board."""

import time
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol

from sqlalchemy.orm import Session

from stepsight.hub.backends.sources import Source
from stepsight.hub.config.schema import Config
from stepsight.hub.types import Size

LONGEST_LOG = 32 << 10

REPLACED = "Restarting, since a mounted folder was replaced."


def log_line(text: str) -> str:
    """The hub's own remark in a board's log."""
    return f"{time.strftime('%Y-%m-%d %H:%M:%S', time.gmtime())} UTC, hub: {text}\n"


class Key(NamedTuple):
    instance_id: str
    generation: int


class Site(NamedTuple):
    region: str
    workspace: str


@dataclass(frozen=True)
class Launch:
    key: Key
    workspace: str
    name: str
    region: str
    size: Size
    sources: list[Source]
    secret: str = field(repr=False)
    pool: str | None = None
    priority: int | None = None
    security_group: tuple[str, str] | None = None
    """The names of its network, and of the group there."""


@dataclass(frozen=True)
class Observation:
    phase: Literal["starting", "running", "ended"]
    """`running` once it has answered. `ended` once it holds no resources."""
    reason: str | None = None
    """What it cannot read, why it ended, or a sentence that begins "Waiting for"."""
    hopeless: bool = False
    """Whether another launch would end in the same way."""
    disrupted: bool = False
    """Whether it was ended from outside, which does not count as a crash."""
    address: str | None = None
    """`unix:PATH`, or `http://HOST:PORT`."""
    active_at: float | None = None
    """When a person last used it."""
    log: str = ""
    outdated: str | None = None
    """Why it needs a new launch, though it runs well."""


class Limit(NamedTuple):
    name: str
    enforcement: Literal["enforced", "partial", "none"]
    detail: str


class Trouble(NamedTuple):
    """What keeps the backend from a site."""

    reason: str
    blind: bool
    """Whether `observe` may lack boards that are there."""
    lasting: bool
    """Whether it takes an operator to mend it."""


class Backend(Protocol):
    limits: list[Limit]
    """What was found to hold when the backend was probed."""

    def start(self, launch: Launch) -> None:
        """Does nothing if it knows the key. From its return on, `observe` reports the key; so too any failure."""

    def stop(self, key: Key) -> None:
        """Ends the board. Asked again once it has ended, forgets it."""

    def observe(self) -> dict[Key, Observation]:
        """Every board that this hub owns."""

    def read_log(self, key: Key, site: Site) -> str | None:
        """What a live board has printed so far, or None if only the replica that reconciles can tell."""


class Overseer(Protocol):
    """The part of a backend whose boards outlive the hub, and so must be found again."""

    def attend(self, session: Session, config: Config) -> dict[Site, Trouble]:
        """Called before `observe` in each pass. It waits for nothing but the database."""
