"""Column work that every importer needs."""

import threading
from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from stepsight.model.trace import Indices, Times, Trace
from stepsight.wire import matching, nesting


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


def launches(trace: Trace, events: Indices, correlations: Indices) -> tuple[Indices, Indices]:
    """Pairs of a host's event and a device's that have one correlation id."""
    on_device = trace.is_on_device(events)
    sources = look_up(correlations[~on_device], events[~on_device], correlations[on_device])
    return sources[sources >= 0], events[on_device][sources >= 0]


def groups(keys: Indices) -> Iterator[tuple[int, Indices]]:
    """Each distinct key in order, with the places where it stands."""
    order = np.argsort(keys, kind="stable")
    bounds = np.flatnonzero(np.diff(keys[order])) + 1
    return ((int(keys[places[0]]), places) for places in np.split(order, bounds) if len(places))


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
    places = matching.first_indices(np.ascontiguousarray(keys, np.int64), np.ascontiguousarray(wanted, np.int64))
    return np.append(values, missing).astype(np.int64, copy=False)[places]


def table(keys: Times, values: Indices, missing: int) -> Callable[[Indices], Indices]:
    """`look_up`, for keys that are asked many times. Its answers have the type of `values`."""
    order = np.argsort(keys, kind="stable")
    keys, values = keys[order], values[order]

    def answer(wanted: Indices) -> Indices:
        if len(wanted) >= len(keys):
            return look_up(keys, values, wanted, missing).astype(values.dtype)
        places = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
        return np.where(keys[places] == wanted, values[places], missing)

    return answer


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
