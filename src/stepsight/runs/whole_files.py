"""The base of log formats that read their files again whenever one changes, and return plain values."""

import math
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from stepsight.model.errors import StepsightError
from stepsight.runs.log_format import LogFormat, LogReader, Reserve
from stepsight.runs.points import (
    SCALARS,
    STEP,
    VALUE,
    WALL_TIME,
    FileContent,
    HparamValue,
    Notice,
    TagKey,
    TagMetadata,
    TagPoints,
    floats,
)
from stepsight.storage.store import Entry, Store, StoreError, readable


class Metric(NamedTuple):
    """The points of one tag, in the order in which they were logged."""

    steps: ArrayLike
    values: ArrayLike
    wall_times: ArrayLike = math.nan
    """Seconds since 1970. NaN if the format does not record them."""


@dataclass
class RunLog:
    metrics: Mapping[str, Metric]
    hparams: Mapping[str, HparamValue] = field(default_factory=dict)
    name: str = ""
    """The run's path below the group's folder. Only for a format that sets `names_its_runs`."""
    warnings: Sequence[str] = ()


class WholeFileFormat(LogFormat):
    def peek(self, store: Store, entries: Sequence[Entry]) -> bool:
        """Whether the files really are a log, judged from a few bytes. If not, they are neither read nor shown."""
        return True

    @abstractmethod
    def read(self, store: Store, entries: Sequence[Entry]) -> Iterable[RunLog]:
        """Parses a group's files, which are sorted by path.

        Raise StepsightError with a full sentence if they are damaged. The user sees it, and keeps the last good data.
        """

    def open(self, store: Store, entries: Sequence[Entry], reserve: Reserve) -> LogReader:
        return _WholeFileReader(self, store, reserve)


class _WholeFileReader(LogReader):
    def __init__(self, log_format: WholeFileFormat, store: Store, reserve: Reserve) -> None:
        self._format, self._store, self._reserve = log_format, store, reserve
        self._read_entries: set[Entry] = set()
        self._last_good: dict[str, FileContent] = {}
        self._failure: Notice | None = None
        self._reserved = 0
        self.runs = {}

    def is_stale(self, entries: Sequence[Entry]) -> bool:
        return set(entries) != self._read_entries

    def update(self, entries: Sequence[Entry]) -> bool:
        entries = sorted(entries)
        path, runs_before, failure_before = entries[0].path, self._last_good, self._failure
        # This stays empty after a failure that may pass, so that the next refresh tries again.
        self._read_entries = set()
        try:
            self._read(entries)
            self._failure, self._read_entries = None, set(entries)
        except FileNotFoundError:
            self._failure = Notice("warning", "A log file was deleted while it was being read.")
        except StoreError as error:
            self._failure = Notice("error", str(error))
        except StepsightError as error:
            self._failure, self._read_entries = Notice("warning", readable(str(error))), set(entries)
        if self._failure == failure_before and (self._last_good is runs_before or not (self._last_good or runs_before)):
            return False
        self.runs = self._last_good
        if self._failure:
            shown = self._last_good or {"": _content(path, RunLog({}))}
            self.runs = {name: replace(one, notices=(*one.notices, self._failure)) for name, one in shown.items()}
        return True

    def release(self) -> None:
        self._reserve(-self._reserved)
        self._reserved = 0

    def _read(self, entries: Sequence[Entry]) -> None:
        path = entries[0].path
        is_log = self._format.peek(self._store, entries)
        if is_log and not self._reserve(0):
            raise StoreError(f"{readable(path)} was not read: the memory budget is used up.")
        logs = self._format.read(self._store, entries) if is_log else ()
        self._last_good = {log.name: _content(path, log) for log in logs}
        held = sum(points.buffer.nbytes for run in self._last_good.values() for points in run.tags.values())
        self._reserve(held - self._reserved)
        self._reserved = held


def _content(path: str, log: RunLog) -> FileContent:
    tags = {TagKey(SCALARS, tag): _points(metric) for tag, metric in log.metrics.items() if np.size(metric.steps)}
    times = np.concatenate([np.empty(0), *(floats(points.rows[WALL_TIME]) for points in tags.values())])
    times = times[np.isfinite(times)]
    first, last = float(times.min(initial=math.inf)), float(times.max(initial=-math.inf))
    notices = tuple(Notice("warning", text) for text in log.warnings)
    # Event files store every number as a float, and the same value must compare equal across formats.
    hparams = {name: value if isinstance(value, str | bool) else float(value) for name, value in log.hparams.items()}
    return FileContent(path, tags, (), first, first, last, notices, hparams)


def _points(metric: Metric) -> TagPoints:
    rows = np.empty((3, np.size(metric.steps)), np.int64)
    rows[STEP], floats(rows[WALL_TIME])[:], floats(rows[VALUE])[:] = metric.steps, metric.wall_times, metric.values
    steps = rows[STEP]
    ascending = bool((steps[1:] >= steps[:-1]).all())
    return TagPoints(TagMetadata(SCALARS, "", ""), rows, len(steps), ascending, int(steps.max()))
