"""Sets of instants."""

from dataclasses import dataclass

import numpy as np

from stepsight.model.trace import Indices, Times, Trace


@dataclass(frozen=True)
class Intervals:
    """Sorted, and none touches another."""

    start: Times
    end: Times

    @staticmethod
    def covering(start: Times, end: Times) -> "Intervals":
        start, end = start[end > start], end[end > start]
        if not len(start):
            return Intervals(start, end)
        order = np.argsort(start, kind="stable")
        start, reach = start[order], np.maximum.accumulate(end[order])
        breaks = start[1:] > reach[:-1]
        return Intervals(start[np.append(True, breaks)], reach[np.append(breaks, True)])

    @staticmethod
    def of(trace: Trace, events: Indices) -> "Intervals":
        return Intervals.covering(trace.start[events], trace.end[events])

    @staticmethod
    def between(start: int, end: int) -> "Intervals":
        return Intervals.covering(np.array([start], np.int64), np.array([end], np.int64))

    def __or__(self, other: "Intervals") -> "Intervals":
        return Intervals.covering(np.concatenate([self.start, other.start]), np.concatenate([self.end, other.end]))

    def __invert__(self) -> "Intervals":
        limits = np.iinfo(np.int64)
        return Intervals.covering(np.append(limits.min, self.end), np.append(self.start, limits.max))

    def __and__(self, other: "Intervals") -> "Intervals":
        return ~(~self | ~other)

    def __sub__(self, other: "Intervals") -> "Intervals":
        return ~(~self | other)

    def total(self) -> int:
        return int((self.end - self.start).sum())

    def per_bin(self, edges: Times) -> Times:
        """How much lies between each edge and the next."""
        if not len(self.start):
            return np.zeros(len(edges) - 1, np.int64)
        begun = np.searchsorted(self.start, edges, side="right")
        totals = np.append(0, np.cumsum(self.end - self.start))
        overshoot = np.where(begun > 0, np.maximum(self.end[begun - 1] - edges, 0), 0)
        covered: Times = np.diff(totals[begun] - overshoot)
        return covered


NEVER = Intervals.between(0, 0)
