"""Imports `*.xplane.pb`, which TensorFlow and JAX write."""

import os
import re
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np

from stepsight.model.trace import Indices, MemoryCurve, Times, Trace, Track
from stepsight.traces import columns, xplane_roles, xspace
from stepsight.traces.columns import Names, look_up
from stepsight.traces.limits import MAX_DURATION_PS, UnreadableError, impossible_times, no_events
from stepsight.traces.tf_stages import STAGE_STATS, find_pipelines
from stepsight.traces.xspace import NO_STAT, Line, Plane, Stat
from stepsight.wire import xplane

LINK_STATS = ("_p", "_pt", "_c", "_ct", "correlation_id")
MEMORY_STATS = ("allocator_name", "bytes_allocated")
WANTED_STATS = (*LINK_STATS, *MEMORY_STATS, *STAGE_STATS, *xplane_roles.ROLE_STATS)
MOST_THREADS = 4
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
    offsets: list[int] = field(default_factory=lambda: [0])
    pieces: defaultdict[str, list[Indices]] = field(default_factory=lambda: defaultdict(list))
    stats: defaultdict[str, list[Stat]] = field(default_factory=lambda: defaultdict(list))
    categories: dict[int, str] = field(default_factory=dict)
    """XLA's kind of op, by name."""

    def column(self, name: str) -> Times:
        return np.concatenate(self.pieces.pop(name))


def read_xplane(data: memoryview, file_host: str, progress: Callable[[float], None], *, whole: bool = True) -> Trace:
    """Unless `whole`, it leaves out what only a timeline shows: details, and thread pools' bookkeeping."""
    try:
        planes = xspace.planes(data)
    except xplane.WireError as error:
        # An XSpace opens with a plane, and a plane with its id or name.
        if not re.match(rb"\n[\x80-\xff]{0,4}[\x00-\x7f](?:[\x08\x12]|$)", bytes(data[:8])):
            raise UnreadableError("is not an XSpace profile.") from None
        cause = "is cut off: it ends inside a record" if error.cut_off else f"is damaged at byte {error.at}"
        raise UnreadableError(f"{cause}.") from None
    try:
        return _trace(data, planes, xspace.hostname(data) or file_host, progress, whole)
    except xplane.WireError as error:
        raise UnreadableError(f"is damaged at byte {error.at}.") from None


def _trace(data: memoryview, planes: list[Plane], host: str, progress: Callable[[float], None], whole: bool) -> Trace:
    if not planes:
        raise UnreadableError("is not an XSpace profile.")
    lines = [(plane, list(plane.lines())) for plane in planes]
    stamps = [line.timestamp_ns for _, some in lines for line in some if _has_events(data, line)]
    if not stamps:
        raise no_events()
    # Some producers stamp lines with the epoch, which overflows as picoseconds.
    origin_ns = min(stamps) if min(stamps) > MAX_DURATION_PS // 1000 else 0
    collected = _Collected(whole)
    for plane, some in lines:
        if some:
            _collect(plane, some, origin_ns, collected, lambda at: progress(0.7 * at / len(data)))
    facts = {key: value for plane, some in lines if not some for key, value in plane.own_stats().items()}
    began, stopped = (_whole(facts.get(f"profile_{edge}_time")) for edge in ("start", "stop"))
    if not collected.tracks:
        raise no_events()
    start, end, offsets = collected.column("start"), collected.column("end"), np.array(collected.offsets)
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
        if whole
        else lambda _: {},
        asynchronous_ops=is_jax,
        source_bytes=len(data) if whole else 0,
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


def _has_events(data: memoryview, line: Line) -> bool:
    is_long = line.end - line.start > 2**16
    return is_long or bool(xplane.field(data, np.array([line.start]), np.array([line.end]), 4, True)[1][0])


def _whole(text: str | None) -> int | None:
    return int(text) if text and text.isascii() and text.isdigit() and len(text) < 20 else None


def _collect(plane: Plane, lines: list[Line], origin_ns: int, into: _Collected, reached: Callable[[int], None]) -> None:
    device = match[1] if (match := ACCELERATOR.match(plane.name)) else None
    type_ids, type_names = _event_types(plane, device, into)
    wanted = plane.wanted_stats(WANTED_STATS)
    is_bookkeeping = [into.names.texts[name].startswith(BOOKKEEPING) for name in type_names.tolist()]
    bookkeeping = np.sort(type_ids[np.array(is_bookkeeping, bool)])
    unnamed = into.names.number("(unnamed)")

    def read_line(line: Line) -> tuple[dict[str, Indices], dict[str, Stat]]:
        at, stop = xplane.children(plane.data, line.start, line.end, 4)
        kept = len(at) if into.whole else xplane.without(plane.data, at, stop, bookkeeping)
        if not kept:
            return {}, {}
        at, stop = at[:kept], stop[:kept]
        (kinds, start, end), stats = plane.read(at, stop, xspace.EVENT_STATS, wanted, into.texts)
        line_start = (line.timestamp_ns - origin_ns) * 1000
        if max(abs(line_start), -int(start.min()), int(start.max()), int(end.max())) > MAX_DURATION_PS:
            raise impossible_times()
        # In place, offsets become starts and lengths ends: fresh memory is the larger cost here.
        start += line_start
        np.maximum(end, 0, out=end)
        end += start
        order = columns.span_order(start, end)
        name = look_up(type_ids, type_names, kinds, unnamed).astype(np.int32)
        piece = {"start": start, "end": end, "name": name}
        if into.whole:
            piece |= {"at": at, "size": (stop - at).astype(np.int32)}
        place = np.empty_like(order)
        place[order] = np.arange(len(order))
        return (
            {key: values[order] for key, values in piece.items()},
            {key: stat._replace(owners=place[stat.owners]) for key, stat in stats.items()},
        )

    with ThreadPoolExecutor(min(os.cpu_count() or 1, MOST_THREADS)) as pool:
        for line, (piece, stats) in zip(lines, pool.map(read_line, lines), strict=True):
            for key, values in piece.items():
                into.pieces[key].append(values)
            for key, stat in stats.items():
                into.stats[key].append(stat._replace(owners=stat.owners + into.offsets[-1]))
            if piece:
                into.tracks.append(_track(line.name, device))
                into.planes.append(plane)
                into.offsets.append(into.offsets[-1] + len(piece["start"]))
            reached(line.end)


def _event_types(plane: Plane, device: str | None, into: _Collected) -> tuple[Times, Times]:
    ids, starts, ends = plane.event_types
    # A TPU op's name is its whole HLO text. Old files append `#key=value#` to names.
    numbers = [
        into.names.number(shown if shown and (not name or (device and " = " in name)) else _without_stats(name))
        for name, shown in zip(*plane.event_names(), strict=True)
    ]
    if device:
        _, stats = plane.read(starts, ends, xspace.METADATA_STATS, plane.wanted_stats(["hlo_category"]), into.texts)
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
    on_device = np.array([track.device is not None for track in trace.tracks])[trace.track_of(correlated.owners)]
    launches = look_up(correlated.values[~on_device], correlated.owners[~on_device], correlated.values[on_device])
    sources = np.concatenate([sources, launches])
    targets = np.concatenate([consumers.owners, correlated.owners[on_device]])
    trace.link_from, trace.link_to = sources[sources >= 0], targets[sources >= 0]


def _memory(trace: Trace, stats: dict[str, Stat], texts: list[str]) -> list[MemoryCurve]:
    in_use = stats["bytes_allocated"].numbers()
    order = np.argsort(trace.start[in_use.owners], kind="stable")
    events, sizes = in_use.owners[order], in_use.values[order]
    allocators = stats["allocator_name"].texts().of(events)
    return [
        MemoryCurve(texts[text], trace.start[events[allocators == text]], sizes[allocators == text])
        for text in np.unique(allocators[allocators >= 0]).tolist()
    ]


@dataclass
class _Details:
    planes: list[Plane]
    track_offsets: Times
    at: Times
    size: Times

    def __call__(self, event: int) -> dict[str, str]:
        plane = self.planes[int(np.searchsorted(self.track_offsets, event, side="right")) - 1]
        start, end = int(self.at[event]), int(self.at[event] + self.size[event])
        kind = xplane.field(plane.data, np.array([start]), np.array([end]), 1, False)[0][0]
        ids, starts, ends = plane.event_types
        shared: dict[str, str] = {}
        for place in np.flatnonzero(ids == kind)[:1]:
            shared = plane.stats_as_text(int(starts[place]), int(ends[place]), xspace.METADATA_STATS)
        return shared | plane.stats_as_text(start, end, xspace.EVENT_STATS)
