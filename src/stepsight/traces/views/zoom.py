"""What a timeline shows of a trace at one zoom level.

Each track's spans are assigned to lanes, in which they never overlap. So the spans that start in a pixel are a
contiguous run, and only the last of them can be wider than the pixel: a view costs a search per pixel, however many
events it covers.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from stepsight.model.trace import Indices, Times, Trace
from stepsight.wire import nesting

# Spans narrower than this many pixels merge with neighbours that are less than a pixel away.
NARROW_PX = 2
BYTES_PER_EVENT = 16


@dataclass(frozen=True)
class Lane:
    events: Indices
    start: Times


@dataclass(frozen=True)
class Blocks:
    """Each block is one span, or `count` narrow spans of which `event` is the first. They cover the whole view."""

    event: Indices
    count: Indices
    start: Times
    end: Times


class ZoomIndex:
    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.lane_of = np.empty(len(trace.start), np.int32)
        self.lanes: list[list[Lane]] = []
        for first, end in pairwise(trace.track_offsets.tolist()):
            lane = self.lane_of[first:end] = nesting.lanes(trace.start[first:end], trace.end[first:end])
            # NumPy uses a fast radix sort for 16-bit integers.
            keys = lane.astype(np.uint16) if lane.max(initial=0) < 2**16 else lane
            events = (np.argsort(keys, kind="stable") + first).astype(np.int32)
            starts, bounds = trace.start[events], np.append(0, np.cumsum(np.bincount(lane))).tolist()
            self.lanes.append([Lane(events[low:high], starts[low:high]) for low, high in pairwise(bounds)])

    def blocks(self, lane: Lane, start: int, end: int, pixels: int) -> Blocks:
        pixel = max((end - start) / pixels, 1e-9)
        low = max(int(np.searchsorted(lane.start, start)) - 1, 0)
        if len(lane.events) and self.trace.end[lane.events[low]] < start:
            low += 1
        high = max(int(np.searchsorted(lane.start, end, side="right")), low)
        if high - low <= pixels:
            cuts = np.arange(low, high + 1)
        else:
            edges = np.searchsorted(lane.start, start + (np.arange(pixels + 1) * pixel).astype(np.int64))
            cuts = np.unique(np.concatenate([[low, high], edges, edges - 1]).clip(low, high))
        starts, ends = lane.start[cuts[:-1]], self.trace.end[lane.events[cuts[1:] - 1]]
        narrow = ends - starts < NARROW_PX * pixel
        begins = np.ones(len(cuts), bool)
        begins[1:-1] = ~(narrow[1:] & narrow[:-1] & (starts[1:] - ends[:-1] < pixel))
        cuts = cuts[begins]
        firsts, lasts = cuts[:-1], cuts[1:] - 1
        return Blocks(lane.events[firsts], np.diff(cuts), lane.start[firsts], self.trace.end[lane.events[lasts]])
