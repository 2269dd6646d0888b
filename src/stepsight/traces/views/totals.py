"""Sums over a trace's events: by name, and by call path."""

from dataclasses import dataclass, field

import numpy as np

from stepsight.model.trace import PS_PER_MS, Indices, Trace
from stepsight.traces.labels import span_label

# A flame graph's frame below this share of the whole is under a pixel wide even after zooming in a few times.
MIN_SHARE = 1e-4
MAX_DEPTH = 200


@dataclass(frozen=True)
class NameTotal:
    name: str
    calls: int
    self_ms: float
    total_ms: float


@dataclass
class FlameFrame:
    name: str
    ms: float
    calls: int
    children: list["FlameFrame"] = field(default_factory=list)


def totals_by_name(trace: Trace, events: Indices, within: tuple[int, int] | None = None) -> list[NameTotal]:
    """Sorted by self time, largest first. `events` must be sorted. `within` counts only the time in that range."""
    start, end = trace.start[events], trace.end[events]
    lengths = (end - start if within is None else np.minimum(end, within[1]) - np.maximum(start, within[0])) / PS_PER_MS
    around = trace.enclosing(events, events)
    position = np.empty(len(trace.start), np.int32)
    position[events] = np.arange(len(events), dtype=np.int32)
    own = np.maximum(lengths - np.bincount(position[around[around >= 0]], lengths[around >= 0], len(events)), 0)
    names = trace.name[events]
    # A span directly inside another of the same name is already part of that span's total.
    lengths[(around >= 0) & (trace.name[around] == names)] = 0
    calls, owns, totals = np.bincount(names), np.bincount(names, own), np.bincount(names, lengths)
    return [
        NameTotal(trace.names[name], int(calls[name]), float(owns[name]), float(totals[name]))
        for name in np.argsort(-owns, kind="stable").tolist()
        if calls[name]
    ]


def flame_graph(trace: Trace, events: Indices) -> FlameFrame:
    """Sums the spans that have the same call path, over all threads."""
    around = trace.enclosing(events, events)
    lengths = trace.lengths(events) / PS_PER_MS
    level = np.flatnonzero(around < 0)
    root = FlameFrame("all", float(lengths[level].sum()), 1)
    frames, outer_frames = [root], np.zeros(len(level), np.int64)
    for _ in range(MAX_DEPTH):
        if not len(level):
            break
        keys, inverse = np.unique(outer_frames << 32 | trace.name[events[level]], return_inverse=True)
        sums, calls = np.bincount(inverse, lengths[level]), np.bincount(inverse)
        frame_of_key = np.full(len(keys), -1)
        for key in np.argsort(-sums, kind="stable")[: np.count_nonzero(sums > MIN_SHARE * root.ms)].tolist():
            frame_of_key[key] = len(frames)
            frames.append(
                FlameFrame(span_label(trace.names[keys[key] & 0xFFFFFFFF]), float(sums[key]), int(calls[key]))
            )
            frames[keys[key] >> 32].children.append(frames[-1])
        # The extra last element is for events without a parent, whose index is -1.
        frame_of_event = np.full(len(trace.start) + 1, -1, np.int32)
        frame_of_event[events[level]] = frame_of_key[inverse]
        level = np.flatnonzero(frame_of_event[around] >= 0)
        outer_frames = frame_of_event[around[level]].astype(np.int64)
    return root
