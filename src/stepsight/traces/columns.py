"""Column work that every importer needs."""

import threading

import numpy as np
from numpy.typing import NDArray

from stepsight.model.trace import Indices, Times
from stepsight.wire import nesting


def span_order(start: Times, end: Times) -> Indices:
    """By start, then longest first."""
    # Profilers write a span when it ends, so backwards and stable usually settles ties, at a third of lexsort's cost.
    order = len(start) - 1 - np.argsort(start[::-1], kind="stable")
    starts, ends = start[order], end[order]
    if ((starts[1:] == starts[:-1]) & (ends[1:] > ends[:-1])).any():
        return np.lexsort((-end, start))
    return order


def parents(start: Times, end: Times, track_offsets: Times) -> NDArray[np.int32]:
    result = np.empty(len(start), np.int32)
    for low, high in zip(track_offsets[:-1].tolist(), track_offsets[1:].tolist(), strict=True):
        result[low:high] = nesting.parents(start[low:high], end[low:high], low)
    return result


def look_up(keys: Indices, values: Indices, wanted: Indices, missing: int = -1) -> Times:
    """The value of each wanted key; of the first, where keys repeat."""
    if not len(keys):
        return np.full(len(wanted), missing, np.int64)
    low, span = int(keys.min()), int(keys.max()) - int(keys.min()) + 1
    if span <= 4 * (len(keys) + len(wanted)) and abs(low) < 2**62:
        # Keys that lie close together, as ids and event numbers do, index a table. Its ends catch all others.
        table = np.full(span + 2, missing, np.int64)
        table[keys[::-1] - low + 1] = values[::-1]
        return table.take(wanted - (low - 1), mode="clip")
    return _searched(keys, values, wanted, missing)


def _searched(keys: Indices, values: Indices, wanted: Indices, missing: int) -> Times:
    # A search in order stays in the CPU's cache, which more than pays for the sort.
    order, asked = np.argsort(keys), np.argsort(wanted)
    ordered = keys[order]
    firsts = np.flatnonzero(np.append(True, ordered[1:] != ordered[:-1]))
    earliest = np.minimum.reduceat(order, firsts)
    places = np.empty(len(wanted), np.int64)
    places[asked] = earliest[np.minimum(np.searchsorted(ordered[firsts], wanted[asked]), len(firsts) - 1)]
    return np.where(keys[places] == wanted, values[places], missing).astype(np.int64, copy=False)


class Names:
    """Each distinct text once, numbered."""

    def __init__(self) -> None:
        self.texts: list[str] = []
        self._numbers: dict[str, int] = {}
        self._lock = threading.Lock()

    def number(self, text: str) -> int:
        with self._lock:
            number = self._numbers.setdefault(text, len(self.texts))
            if number == len(self.texts):
                self.texts.append(text)
        return number
