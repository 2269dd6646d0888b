"""The interface of a log folder: list its files, and read a range of one."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from stepsight.model.errors import StepsightError

PathFilter = Callable[[str], bool]
# How many requests a reader sends to a bucket at once.
PARALLEL_REQUESTS = 8


class StoreError(StepsightError):
    """The folder cannot be read just now. Trying again may help."""


class StoreRefusedError(StoreError):
    """The key or the bucket is wrong. Trying again will not help."""


class Entry(NamedTuple):
    path: str
    """Relative to the log folder, with forward slashes."""
    size: int
    modified: float
    identity: str
    """Changes when the file is replaced: the inode on disk, the ETag in a bucket."""

    @property
    def folder(self) -> str:
        return self.path.rpartition("/")[0]


@dataclass
class Listing:
    entries: list[Entry] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    """What was skipped and why, as sentences for the user."""
    requests: int = 0
    """How many billable requests it took."""
    seems_outdated: Callable[[], bool] | None = None
    """A check for changes that is much cheaper than listing again, if the store has one. It may miss a change."""


class Store(ABC):
    """Safe to call from several threads."""

    location: str
    remote: bool
    """Whether calls are slow and may be billed."""

    @abstractmethod
    def list(self, wanted: PathFilter, *, folder: str = "", deep: bool = True) -> Listing:
        """The files in `folder` whose `Entry.path` is wanted. Reuse the same function: its answers are cached."""

    @abstractmethod
    def read(self, path: str, start: int, length: int) -> memoryview:
        """Up to `length` bytes; fewer only at the file's end. Raises FileNotFoundError if it is gone."""


class Mount(NamedTuple):
    """A log folder, and the name that its runs appear under (none for `--logdir`)."""

    name: str
    store: Store

    def run_name(self, folder: str) -> str:
        """The name of the run in `folder`, as TensorBoard gives it."""
        name = f"{self.name}/{folder or '.'}" if self.name else folder or "."
        return readable(name)


def readable(path: str) -> str:
    """Escapes the bytes of a file name that are not valid UTF-8, which JSON cannot carry."""
    return path.encode(errors="surrogateescape").decode(errors="backslashreplace")
