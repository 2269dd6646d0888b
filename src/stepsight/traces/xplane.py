"""Imports `*.xplane.pb`, which TensorFlow and JAX write."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np

from stepsight.model.trace import Indices, MemoryCurve, Times, Trace, Track
from stepsight.traces import columns, limits, xplane_roles, xspace
from stepsight.traces.columns import Names, look_up
from stepsight.traces.limits import MAX_DURATION_PS, UnreadableError, impossible_times, no_events
from stepsight.traces.tf_stages import STAGE_STATS, find_pipelines
from stepsight.traces.xspace import NO_STAT, Line, Plane, Stat
from stepsight.wire import xplane

LINK_STATS = ("_p", "_pt", "_c", "_ct", "correlation_id")
MEMORY_STATS = ("allocator_name", "bytes_allocated")
WANTED_STATS = (*LINK_STATS, *MEMORY_STATS, *STAGE_STATS, *xplane_roles.ROLE_STATS)
MOST_THREADS = 4
LONG_LINE_BYTES = 2**20
# Instants, and nearly half of a busy trace's events.
BOOKKEEPING = "ThreadpoolListener::"
ACCELERATOR = re.compile(r"/device:((?!CPU|CUSTOM)\w+:\d+)")


@dataclass
class _Collected:
    """Columns in pieces, one for each line."""

    whole: bool
    names: Names = field(default_factory=Names)
    texts: Names = field(default_factory=Names)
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
        """Moves every line onto one clock. Gives where that starts, if the lines were stamped with the epoch."""
        # As picoseconds, the epoch would overflow.
        origin_ns = min(self.stamps_ns) if min(self.stamps_ns) > MAX_DURATION_PS // 1000 else 0
        for stamp, start, end in zip(self.stamps_ns, self.pieces["start"], self.pieces["end"], strict=True):
            if abs(shift := (stamp - origin_ns) * 1000) > MAX_DURATION_PS:
                raise impossible_times()
            if shift:
                start += shift
                end += shift
        return origin_ns


def read_xplane(data: memoryview, file_host: str, progress: Callable[[float], None], *, whole: bool = True) -> Trace:
    """Unless `whole`, it leaves out what only a timeline shows: details, and thread pools' bookkeeping.

    It then releases `data` as soon as it can, which takes a third off the peak of memory.
    """
    collected = _Collected(whole)
    try:
        planes = xspace.planes(data, collected.texts)
    except xplane.WireError as error:
        # An XSpace opens with a plane, and a plane with its id or name.
        if not re.match(rb"\n[\x80-\xff]{0,4}[\x00-\x7f](?:[\x08\x12]|$)", bytes(data[:8])):
            raise UnreadableError("is not an XSpace profile.") from None
        cause = "is cut off: it ends inside a record" if error.cut_off else f"is damaged at byte {error.at}"
        raise UnreadableError(f"{cause}.") from None
    if not planes:
        raise UnreadableError("is not an XSpace profile.")
    facts: dict[str, str] = {}
    lines = 0
    try:
        for plane in planes:
            limits.check_count(lines := lines + len(plane.line_ranges), limits.MAX_TRACKS, limits.TRACKS)
            if plane.line_ranges:
                _collect(plane, collected, lambda at: progress(0.7 * at / len(data)))
            else:
                facts |= plane.own_stats()
        host, file_bytes = xspace.hostname(data) or file_host, len(data)
    except xplane.WireError as error:
        raise UnreadableError(f"is damaged at byte {error.at}.") from None
    if not whole:
        data.release()
    return _trace(collected, facts, host, file_bytes)


def _trace(collected: _Collected, facts: dict[str, str], host: str, file_bytes: int) -> Trace:
    if not collected.tracks:
        raise no_events()
    limits.check_devices(collected.tracks)
    origin_ns = collected.align()
    began, stopped = (_whole(facts.get(f"profile_{edge}_time")) for edge in ("start", "stop"))
    start, end, offsets = collected.column("start"), collected.column("end"), np.array(collected.offsets)
    if int(end.max()) - min(int(start.min()), 0) > MAX_DURATION_PS:
        raise impossible_times()
    recorded = (stopped - began) * 1000 if began and stopped and not origin_ns else 0
    is_jax = "jax_version" in facts or any(name.startswith("PjitFunction") for name in collected.names.texts)
    trace = Trace(
        host=host,
        framework="jax" if is_jax else "tensorflow",
        epoch_ns=origin_ns or began,
        duration=max(int(end.max()), recorded if recorded < MAX_DURATION_PS else 0),
        tracks=collected.tracks,
        track_offsets=offsets,
        names=collected.names.texts,
        name=collected.column("name").astype(np.int32, copy=False),
        start=start,
        end=end,
        role=np.zeros(len(start), np.uint8),
        parent=columns.parents(start, end, offsets),
        details=_Details(collected.planes, offsets, collected.column("at"), collected.column("size"))
        if collected.whole
        else lambda _: {},
        asynchronous_ops=is_jax,
        source_bytes=file_bytes if collected.whole else 0,
    )
    stats = defaultdict(
        lambda: NO_STAT, {name: xspace.joined(collected.stats.pop(name)) for name in [*collected.stats]}
    )
    texts = collected.texts.texts
    _link(trace, stats)
    xplane_roles.assign_roles(trace, stats, texts, collected.categories)
    trace.pipelines = find_pipelines(trace, stats, texts)
    trace.memory = _memory(trace, stats, texts)
    return trace


def _whole(text: str | None) -> int | None:
    return int(text) if text and text.isascii() and text.isdigit() and len(text) < 20 else None


def _collect(plane: Plane, into: _Collected, reached: Callable[[int], None]) -> None:
    device = match[1] if (match := ACCELERATOR.match(plane.name)) else None
    type_ids, type_names = _event_types(plane, device, into)
    wanted = plane.wanted_stats(WANTED_STATS)
    is_left_out = [not into.whole and into.names.texts[name].startswith(BOOKKEEPING) for name in type_names.tolist()]
    left_out = np.sort(type_ids[np.array(is_left_out, bool)])
    names_of = columns.table(type_ids, type_names.astype(np.int32), into.names.number("(unnamed)"))

    def read_line(extent: tuple[int, int]) -> Line:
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


def _in_parallel(read: Callable[[tuple[int, int]], Line], extents: list[tuple[int, int]]) -> Iterator[Line]:
    """Long lines are read on threads, the longest first."""
    long = sorted((one for one in extents if one[1] - one[0] > LONG_LINE_BYTES), key=lambda one: one[0] - one[1])
    with ThreadPoolExecutor(MOST_THREADS) as pool:
        begun = {extent: pool.submit(read, extent) for extent in long}
        for extent in extents:
            yield begun.pop(extent).result() if extent in begun else read(extent)


def _in_order(line: Line, names_of: Callable[[Indices], Indices]) -> Line:
    """With a Trace's columns, in a Trace's order; or with none, if it has no events."""
    start, end = line.columns["offset"], line.columns["length"]
    if not len(start):
        return line._replace(columns={})
    if max(-int(start.min()), int(start.max()), int(end.max())) > MAX_DURATION_PS:
        raise impossible_times()
    # Here and below in place: fresh memory is the larger cost.
    np.maximum(end, 0, out=end)
    end += start
    order = columns.span_order(start, end)
    found = {"name": names_of(line.columns["type"])[order]}
    found["end"] = end.take(order, out=line.columns["type"], mode="clip")
    found["start"] = start.take(order, out=end, mode="clip")
    if "at" in line.columns:
        found |= {"at": line.columns["at"][order], "size": line.columns["size"].astype(np.uint32)[order]}
    place = start
    place[order] = np.arange(len(order))
    for stat in line.stats.values():
        stat.owners[:] = place[stat.owners]
    return line._replace(columns=found)


def _event_types(plane: Plane, device: str | None, into: _Collected) -> tuple[Times, Times]:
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


def _link(trace: Trace, stats: dict[str, Stat]) -> None:
    def keys(stat: Stat, kind: Stat) -> Times:
        # Ids are unique only within a type of link. The product may wrap around, as a hash does.
        return stat.values ^ (kind.of(stat.owners, 0) * 0x1E3779B97F4A7C15)

    producers, consumers = stats["_p"], stats["_c"]
    sources = look_up(keys(producers, stats["_pt"]), producers.owners, keys(consumers, stats["_ct"]))
    correlated = stats["correlation_id"]
    launches, kernels = columns.launches(trace, correlated.owners, correlated.values)
    trace.link_from = np.append(sources[sources >= 0], launches)
    trace.link_to = np.append(consumers.owners[sources >= 0], kernels)


def _memory(trace: Trace, stats: dict[str, Stat], texts: list[str]) -> list[MemoryCurve]:
    in_use = stats["bytes_allocated"].numbers()
    order = np.argsort(trace.start[in_use.owners], kind="stable")
    events, sizes = in_use.owners[order], in_use.values[order]
    allocators = stats["allocator_name"].texts().of(events)
    return [
        MemoryCurve(texts[text], trace.start[events[places]], sizes[places])
        for text, places in columns.groups(allocators)
        if text >= 0
    ]


@dataclass
class _Details:
    planes: list[Plane]
    track_offsets: Times
    at: Times
    size: Times

    def __call__(self, event: int) -> dict[str, str]:
        plane = self.planes[int(np.searchsorted(self.track_offsets, event, side="right")) - 1]
        start, end = int(self.at[event]), int(self.at[event]) + int(self.size[event])
        kind = xplane.field(plane.data, np.array([start]), np.array([end]), 1, False)[0][0]
        ids, starts, ends = plane.event_types
        shared: dict[str, str] = {}
        for place in np.flatnonzero(ids == kind)[:1]:
            shared = plane.stats_as_text(int(starts[place]), int(ends[place]), xspace.METADATA_STATS)
        return shared | plane.stats_as_text(start, end, xspace.EVENT_STATS)
