"""The structure of an XSpace file (tsl/profiler/protobuf/xplane.proto), without its meaning.

Skipped: child ids, the bytes of event metadata, and the file's own errors and warnings.
"""

import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from stepsight.model.trace import Indices, Mask, Times
from stepsight.traces.columns import Names, look_up
from stepsight.wire import xplane

# Field numbers of an XStat's value.
DOUBLE, UNSIGNED, SIGNED, TEXT, BYTES, REFERENCE = range(2, 8)
# Where each kind of message keeps its stats.
EVENT_STATS, METADATA_STATS, PLANE_STATS = 4, 5, 6
# Messages read at once: few enough that their scratch columns stay in the CPU's cache.
CHUNK = 2**14


class Stat(NamedTuple):
    """One stat, of the messages that have it."""

    owners: Indices
    values: Times
    """A number, or the number of a text."""
    is_text: Mask

    def numbers(self) -> "Stat":
        return Stat(*(column[~self.is_text] for column in self))  # type: ignore[arg-type]

    def texts(self) -> "Stat":
        return Stat(*(column[self.is_text] for column in self))  # type: ignore[arg-type]

    def of(self, owners: Indices, missing: int = -1) -> Times:
        return look_up(self.owners, self.values, owners, missing)


NO_STAT = Stat(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0, bool))


def joined(parts: list[Stat]) -> Stat:
    return Stat(*(np.concatenate(column) for column in zip(NO_STAT, *parts, strict=True)))


@dataclass
class Line:
    name: str
    timestamp_ns: int
    start: int
    end: int


class Plane:
    def __init__(self, data: memoryview, start: int, end: int) -> None:
        self.data = data
        self._range = (np.array([start]), np.array([end]))
        (self.name,) = _texts(data, *self._range, 2)

    def lines(self) -> Iterator[Line]:
        starts, ends = self._children(3)
        stamps = xplane.field(self.data, starts, ends, 3, False)[0].tolist()
        names, shown = _texts(self.data, starts, ends, 2), _texts(self.data, starts, ends, 11)
        for index, stamp in enumerate(stamps):
            yield Line(shown[index] or names[index], stamp, int(starts[index]), int(ends[index]))

    @cached_property
    def event_types(self) -> tuple[Times, Times, Times]:
        """The id and byte range of each XEventMetadata."""
        return self._map(4)

    def event_names(self) -> tuple[list[str], list[str]]:
        _, starts, ends = self.event_types
        return _texts(self.data, starts, ends, 2), _texts(self.data, starts, ends, 4)

    @cached_property
    def stat_names(self) -> dict[int, str]:
        keys, starts, ends = self._map(5)
        return dict(zip(keys.tolist(), _texts(self.data, starts, ends, 2), strict=True))

    def wanted_stats(self, names: Iterable[str]) -> Times:
        chosen = frozenset(names)
        return np.array(sorted(key for key, name in self.stat_names.items() if name in chosen)[:256], np.int64)

    def read(
        self, starts: Times, ends: Times, stats_field: int, wanted: Times, texts: Names
    ) -> tuple[Times, dict[str, Stat]]:
        """Fields 1 to 3 of some messages as rows, and their wanted stats by name."""
        heads = np.empty((3, len(starts)), np.int64)
        found: dict[str, list[Stat]] = {}
        for first in range(0, len(starts), CHUNK):
            chunk = slice(first, first + CHUNK)
            heads[:, chunk], stats = xplane.events(self.data, starts[chunk], ends[chunk], stats_field, wanted)
            owners, places, kinds, values, value_ends = stats
            for place in np.flatnonzero(np.bincount(places)).tolist():
                rows = np.flatnonzero(places == place)
                stat = self._decoded(owners[rows] + first, kinds[rows], values[rows], value_ends[rows], texts)
                found.setdefault(self.stat_names[int(wanted[place])], []).append(stat)
        return heads, {name: joined(parts) for name, parts in found.items()}

    def own_stats(self) -> dict[str, str]:
        return self.stats_as_text(int(self._range[0][0]), int(self._range[1][0]), PLANE_STATS)

    def stats_as_text(self, start: int, end: int, stats_field: int) -> dict[str, str]:
        """Every stat of one message."""
        keys = np.unique(xplane.field(self.data, *xplane.children(self.data, start, end, stats_field), 1, False)[0])
        _, (_, places, kinds, values, ends) = xplane.events(
            self.data, np.array([start]), np.array([end]), stats_field, keys
        )
        return {
            self.stat_names.get(int(keys[place]), "?"): self._as_text(kind, value, value_end)
            for place, kind, value, value_end in zip(
                places.tolist(), kinds.tolist(), values.tolist(), ends.tolist(), strict=True
            )
        }

    def _as_text(self, kind: int, value: int, value_end: int) -> str:
        if kind == DOUBLE:
            return repr(struct.unpack("<d", struct.pack("<q", value))[0])
        if kind == TEXT:
            return str(self.data[value:value_end], errors="replace")
        if kind == BYTES:
            return f"{value_end - value} bytes"
        if kind == REFERENCE:
            return self.stat_names.get(value, "")
        return str(value % 2**64 if kind == UNSIGNED else value)

    def _decoded(self, owners: Times, kinds: Indices, values: Times, value_ends: Times, texts: Names) -> Stat:
        if (references := kinds == REFERENCE).any():
            keys, inverse = np.unique(values[references], return_inverse=True)
            numbers = [texts.number(self.stat_names.get(key, "")) for key in keys.tolist()]
            values[references] = np.array(numbers)[inverse]
        for row in np.flatnonzero((kinds == TEXT) | (kinds == BYTES)).tolist():
            values[row] = texts.number(str(self.data[values[row] : value_ends[row]], errors="replace"))
        if (doubles := kinds == DOUBLE).any():
            values[doubles] = np.nan_to_num(values[doubles].view(np.float64)).clip(-(2.0**62), 2.0**62)
        return Stat(owners, values, kinds >= TEXT)

    def _children(self, number: int) -> tuple[Times, Times]:
        return xplane.children(self.data, int(self._range[0][0]), int(self._range[1][0]), number)

    def _map(self, number: int) -> tuple[Times, Times, Times]:
        entries = self._children(number)
        return xplane.field(self.data, *entries, 1, False)[0], *xplane.field(self.data, *entries, 2, True)


def planes(data: memoryview) -> list[Plane]:
    starts, ends = xplane.children(data, 0, len(data), 1)
    return [Plane(data, start, end) for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]


def hostname(data: memoryview) -> str:
    starts, ends = xplane.children(data, 0, len(data), 4)
    return str(data[starts[0] : ends[0]], errors="replace") if len(starts) else ""


def _texts(data: memoryview, starts: Times, ends: Times, number: int) -> list[str]:
    lows, highs = xplane.field(data, starts, ends, number, True)
    return [str(data[low:high], errors="replace") for low, high in zip(lows.tolist(), highs.tolist(), strict=True)]
