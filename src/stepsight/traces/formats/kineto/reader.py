"""Builds a Trace from PyTorch's JSON: the Trace Event Format, as Kineto writes it.

Spans (`X`) and instants are kept. Flows are skipped, since correlation ids say the same more completely.
"""

import re
from array import array
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from stepsight.model.trace import Indices, MemoryCurve, Role, Times, Trace, Track
from stepsight.traces import columns, limits
from stepsight.traces.columns import StringTable
from stepsight.traces.formats.kineto import kineto_json, kineto_roles
from stepsight.traces.formats.kineto.kineto_json import Arguments, Event
from stepsight.traces.limits import MAX_DURATION_PS, UnreadableError, impossible_times, no_events

EPOCH_2001_US = 10**15
# Times are clipped to this, so that their sums cannot overflow.
ABSURD_US = 1e30


@dataclass
class _EventColumns:
    kinds: dict[tuple[str, str], int] = field(default_factory=dict)
    """A number for each pair of category and name."""
    threads: dict[tuple[int | str, int | str], int] = field(default_factory=dict)
    thread_names: dict[tuple[str, str], str] = field(default_factory=dict)
    numbers: "array[int]" = field(default_factory=lambda: array("q"))
    """Four numbers for each event: its index in the file, kind, thread and correlation id."""
    times: "array[float]" = field(default_factory=lambda: array("d"))
    allocations: dict[tuple[str, bool], "array[float]"] = field(default_factory=dict)
    """Alternating times and sizes, by device and by whether the sizes are totals or changes."""

    def add(self, first: int, events: list[Event]) -> None:
        kinds, threads, numbers, times = self.kinds, self.threads, self.numbers, self.times
        for index, event in enumerate(events, first):
            arguments = event.args
            if event.ph not in ("X", "i", "I"):
                if event.name == "thread_name" and arguments:
                    self.thread_names[str(event.pid), str(event.tid)] = str(arguments.name)
            elif event.name == "[memory]":
                self._add_allocation(event.ts, arguments or Arguments())
            # These two cover the capture itself, and are not work.
            elif event.cat != "Trace" and event.pid not in ("Traces", ""):
                correlation = arguments.correlation if arguments else None
                numbers.extend(
                    (
                        index,
                        kinds.setdefault((event.cat, event.name), len(kinds)),
                        threads.setdefault((event.pid, event.tid), len(threads)),
                        correlation % 2**63 if type(correlation) is int else -1,
                    )
                )
                times.extend((event.ts, event.dur))

    def _add_allocation(self, time: float, arguments: Arguments) -> None:
        is_total = arguments.total is not None
        size = arguments.total if is_total else arguments.change
        if type(size) is int and abs(size) < 2**53:
            device = f"GPU:{arguments.device_id}" if arguments.device_type else "CPU"
            self.allocations.setdefault((device, is_total), array("d")).extend((time, size))


def read_kineto(data: memoryview, file_host: str, progress: Callable[[float], None]) -> Trace:
    header, commas = kineto_json.scan_structure(data)
    collected = _EventColumns()
    for first, events in kineto_json.chunks(data, commas):
        collected.add(first, events)
        limits.check_count(len(collected.threads), limits.MAX_TRACKS, limits.TRACKS)
        progress((first + len(events)) / len(commas))
    if not collected.kinds:
        raise no_events()
    if not any(kineto_roles.is_pytorch(*kind) for kind in collected.kinds):
        raise UnreadableError("is a Chrome trace, but not one from PyTorch's profiler.")
    return _trace(data, commas, collected, header, file_host)


def _trace(data: memoryview, commas: Times, collected: _EventColumns, header: dict[str, Any], file_host: str) -> Trace:
    indices, kinds, threads, correlations = np.frombuffer(collected.numbers, np.int64).reshape(-1, 4).T
    stamps, lengths = np.frombuffer(collected.times).clip(-ABSURD_US, ABSURD_US).reshape(-1, 2).T
    # Kineto gives a timestamp of zero to kernels whose time it lost.
    timed = stamps > 0 if np.median(stamps) > MAX_DURATION_PS / 1e6 else np.ones(len(stamps), bool)
    origin_us = float(stamps[timed].min())
    if not (stamps[timed] - origin_us + np.abs(lengths[timed])).max() < MAX_DURATION_PS / 1e6:
        raise impossible_times()
    start = _picoseconds(np.where(timed, stamps - origin_us, 0))
    end = start + _picoseconds(np.where(timed, np.maximum(lengths, 0), 0))
    tracks, track = _tracks(collected, kinds, threads)
    limits.check_devices(tracks)
    order = np.lexsort((-end, start, track))
    order = order[timed[order]]
    start, end, kinds, indices, correlations = (column[order] for column in (start, end, kinds, indices, correlations))
    offsets = np.searchsorted(track[order], np.arange(len(tracks) + 1))
    names = StringTable()
    name_of_kind = np.array([names.number(kineto_roles.shown_name(name)) for _, name in collected.kinds], np.int32)
    base_ns = header.get("baseTimeNanoseconds")
    epoch_ns = round(origin_us * 1000) + (base_ns if type(base_ns) is int and origin_us < EPOCH_2001_US else 0)
    trace = Trace(
        host=_host(header, file_host),
        framework="pytorch",
        epoch_ns=epoch_ns if epoch_ns > EPOCH_2001_US * 1000 else None,
        duration=int(end.max()),
        tracks=tracks,
        track_offsets=offsets,
        names=names.texts,
        name=name_of_kind[kinds],
        start=start,
        end=end,
        role=np.array([kineto_roles.role_of(*kind) for kind in collected.kinds], np.uint8)[kinds],
        parent=columns.parents(start, end, offsets),
        details=lambda event: kineto_json.details(data, commas, int(indices[event])),
        memory=[_curve(*key, values, origin_us) for key, values in collected.allocations.items()],
        source_bytes=len(data),
    )
    written = [name for _, name in collected.kinds]
    for marker in trace.with_role(Role.STEP).tolist():
        trace.step_numbers[marker] = int(written[kinds[marker]].rpartition("#")[2])
    correlated = np.flatnonzero(correlations > 0)
    trace.link_from, trace.link_to = columns.launches(trace, correlated, correlations[correlated])
    kineto_roles.refine_roles(trace)
    return trace


def _picoseconds(microseconds: np.ndarray) -> Times:
    result: Times = np.rint(microseconds * 1000).astype(np.int64) * 1000
    return result


def _host(header: dict[str, Any], file_host: str) -> str:
    info = header.get("distributedInfo")
    rank = info.get("rank") if isinstance(info, dict) and info.get("world_size") != 1 else None
    # Prefer a worker name that the user chose over the rank, and the rank over the default name, host_pid.
    return f"rank{rank}" if type(rank) is int and not re.fullmatch(r"[A-Za-z]+[-_]?\d{1,3}", file_host) else file_host


def _tracks(collected: _EventColumns, kinds: Indices, threads: Indices) -> tuple[list[Track], Indices]:
    device_kinds = [kineto_roles.device_kind(category) for category, _ in collected.kinds]
    device_types = sorted({kind or "" for kind in device_kinds})
    pairs, inverse = np.unique(
        threads * len(device_types) + np.array([device_types.index(kind or "") for kind in device_kinds])[kinds],
        return_inverse=True,
    )
    written = list(collected.threads)
    tracks: list[Track] = []
    numbers: dict[tuple[str, str, str], int] = {}
    track_of_pair = []
    for pair in pairs.tolist():
        # One thread may be written as 25738 and as "25738".
        process, thread = map(str, written[pair // len(device_types)])
        device_type = device_types[pair % len(device_types)]
        track_of_pair.append(numbers.setdefault((process, thread, device_type), len(tracks)))
        if track_of_pair[-1] == len(tracks):
            name = collected.thread_names.get((process, thread), "").strip()
            if device_type:
                stream = thread if thread.startswith("stream") else f"stream {thread}"
                tracks.append(Track(stream, "device", f"{device_type}:{process}"))
            else:
                tracks.append(Track(re.sub(r"^thread -?\d+ \((.+)\)$", r"\1", name) or "thread", "host"))
    return tracks, np.array(track_of_pair)[inverse]


def _curve(device: str, is_total: bool, values: "array[float]", origin_us: float) -> MemoryCurve:
    stamps, sizes = np.frombuffer(values).reshape(-1, 2).T
    order = np.argsort(stamps, kind="stable")
    times = _picoseconds(np.nan_to_num(stamps[order] - origin_us).clip(0, MAX_DURATION_PS / 1e6))
    in_use = sizes[order] if is_total else np.cumsum(sizes[order])
    return MemoryCurve(device if is_total else f"{device}, since the capture began", times, in_use.astype(np.int64))
