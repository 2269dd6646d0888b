"""Gathers the lines of an XSpace's planes as tracks, with their events in a Trace's order."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np

from stepsight.model.trace import Indices, Times, Track
from stepsight.traces import columns, limits
from stepsight.traces.columns import StringTable
from stepsight.traces.formats.xplane import xspace
from stepsight.traces.formats.xplane.xspace import NO_STAT, Plane, Stat, XLine
from stepsight.traces.limits import MAX_DURATION_PS, impossible_times

MAX_THREADS = 4
LONG_LINE_BYTES = 2**20
# These have no duration, and are nearly half of a busy trace's events.
THREAD_POOL_EVENTS = "ThreadpoolListener::"
ACCELERATOR = re.compile(r"/device:((?!CPU|CUSTOM)\w+:\d+)")


@dataclass
class LineColumns:
    """Columns in pieces, one for each line."""

    whole: bool
    names: StringTable = field(default_factory=StringTable)
    texts: StringTable = field(default_factory=StringTable)
    tracks: list[Track] = field(default_factory=list)
    planes: list[Plane] = field(default_factory=list)
    stamps_ns: list[int] = field(default_factory=list)
    offsets: list[int] = field(default_factory=lambda: [0])
    pieces: defaultdict[str, list[Times]] = field(default_factory=lambda: defaultdict(list))
    stats: defaultdict[str, list[Stat]] = field(default_factory=lambda: defaultdict(list))
    categories: dict[int, str] = field(default_factory=dict)
    """XLA's kind of op, by name."""

    def column(self, name: str) -> Times:
        return np.concatenate(self.pieces.pop(name))

    def align(self) -> int:
        """Shifts all lines to one time axis. Returns its origin in nanoseconds since 1970, or 0 if that is unknown."""
        # As picoseconds, the epoch would overflow.
        origin_ns = min(self.stamps_ns) if min(self.stamps_ns) > MAX_DURATION_PS // 1000 else 0
        for stamp, start, end in zip(self.stamps_ns, self.pieces["start"], self.pieces["end"], strict=True):
            if abs(shift := (stamp - origin_ns) * 1000) > MAX_DURATION_PS:
                raise impossible_times()
            if shift:
                start += shift
                end += shift
        return origin_ns


def collect(plane: Plane, stat_names: Iterable[str], into: LineColumns, reached: Callable[[int], None]) -> None:
    device = match[1] if (match := ACCELERATOR.match(plane.name)) else None
    type_ids, type_names = _event_types(plane, device, into)
    wanted = plane.wanted_stats(stat_names)
    is_left_out = [
        not into.whole and into.names.texts[name].startswith(THREAD_POOL_EVENTS) for name in type_names.tolist()
    ]
    left_out = np.sort(type_ids[np.array(is_left_out, bool)])
    names_of = columns.table(type_ids, type_names.astype(np.int32), into.names.number("(unnamed)"))

    def read_line(extent: tuple[int, int]) -> XLine:
        return _in_order(plane.line(*extent, without=left_out, wanted=wanted, with_ranges=into.whole), names_of)

    for (_, end), line in zip(plane.line_ranges, _in_parallel(read_line, plane.line_ranges), strict=True):
        if line.columns:
            for key, values in line.columns.items():
                into.pieces[key].append(values)
            for key, stat in line.stats.items():
                np.add(stat.owners, into.offsets[-1], out=stat.owners)
                into.stats[key].append(stat)
            into.tracks.append(_track(line.name, device))
            into.planes.append(plane)
            into.stamps_ns.append(line.timestamp_ns)
            into.offsets.append(into.offsets[-1] + len(line.columns["start"]))
        if into.offsets[-1] > limits.most_records(len(plane.data)):
            raise limits.empty_records()
        reached(end)


def _in_parallel(read: Callable[[tuple[int, int]], XLine], extents: list[tuple[int, int]]) -> Iterator[XLine]:
    """Long lines are read on threads, the longest first."""
    long = sorted((one for one in extents if one[1] - one[0] > LONG_LINE_BYTES), key=lambda one: one[0] - one[1])
    with ThreadPoolExecutor(MAX_THREADS) as pool:
        begun = {extent: pool.submit(read, extent) for extent in long}
        for extent in extents:
            yield begun.pop(extent).result() if extent in begun else read(extent)


def _in_order(line: XLine, names_of: Callable[[Indices], Indices]) -> XLine:
    """Converts a line to a Trace's columns and sort order. A line without events gets no columns."""
    start, end = line.columns["offset"], line.columns["length"]
    if not len(start):
        return line._replace(columns={})
    if max(-int(start.min()), int(start.max()), int(end.max())) > MAX_DURATION_PS:
        raise impossible_times()
    # Each new column overwrites one that is no longer needed, because allocating costs more than computing.
    np.maximum(end, 0, out=end)
    end += start
    order = columns.span_order(start, end)
    found = {"name": names_of(line.columns["type"])[order]}
    found["end"] = end.take(order, out=line.columns["type"], mode="clip")
    found["start"] = start.take(order, out=end, mode="clip")
    if "at" in line.columns:
        found |= {"at": line.columns["at"][order], "size": line.columns["size"].astype(np.uint32)[order]}
    position = start
    position[order] = np.arange(len(order))
    for stat in line.stats.values():
        stat.owners[:] = position[stat.owners]
    return line._replace(columns=found)


def _event_types(plane: Plane, device: str | None, into: LineColumns) -> tuple[Times, Times]:
    ids, starts, ends = plane.event_types
    # A TPU op's name is its whole HLO text. Old files append `#key=value#` to names.
    numbers = [
        into.names.number(shown if shown and (not name or (device and " = " in name)) else _without_stats(name))
        for name, shown in zip(*plane.event_names(), strict=True)
    ]
    if device:
        _, stats = plane.read(starts, ends, xspace.METADATA_STATS, plane.wanted_stats(["hlo_category"]))
        category = stats.get("hlo_category", NO_STAT).texts()
        for owner, text in zip(category.owners.tolist(), category.values.tolist(), strict=True):
            into.categories[numbers[owner]] = into.texts.texts[text]
    return ids, np.array(numbers, np.int64)


def _without_stats(name: str) -> str:
    return name.partition("#")[0] if name.endswith("#") else name


def _track(line_name: str, device: str | None) -> Track:
    if device:
        return Track(line_name, "device", device)
    name = re.sub(r"/-?\d+$", "", line_name) or "thread"
    return Track(name, "input" if name.startswith("tf_data_") else "host")
