"""Finds repeating events, from which steps are inferred when a trace has no step markers."""

import numpy as np

from stepsight.model.trace import Indices, Times, Trace

# Judgements that separate a training loop from chance repetition: enough cycles, which cover most of the op time, and
# whose lengths have a standard deviation of at most half their mean.
MIN_CYCLES = 3
CYCLE_SHARE = 0.8
MAX_IRREGULARITY = 0.5


def costliest_kind(trace: Trace, events: Indices) -> Indices:
    """Of the names that occur more than once, picks the one with most time, and returns its events in time order."""
    if not len(events):
        return events
    names = trace.name[events]
    totals = (np.bincount(names, trace.lengths(events)) + 1) * (np.bincount(names) > 1)
    return trace.by_start(events[names == totals.argmax()])


def fetch_bursts(trace: Trace, fetches: Indices, work_starts: Times) -> Indices:
    """The first fetch of each burst, meaning fetches with no work between them. A loop may read several iterators."""
    work_before = np.searchsorted(work_starts, trace.start[fetches])
    first: Indices = fetches[np.diff(work_before, prepend=-1) > 0]
    return first


def once_per_cycle(trace: Trace, ops: Indices) -> Indices:
    """The calls of the earliest op that runs once per cycle. In n equal cycles, each op runs a multiple of n times."""
    ops = trace.by_start(ops)
    names = trace.name[ops]
    counts, totals = np.bincount(names), np.bincount(names, trace.lengths(ops))
    for cycles in np.unique(counts[counts >= MIN_CYCLES])[::-1].tolist():
        if totals[counts % cycles == 0].sum() < CYCLE_SHARE * totals.sum():
            continue
        anchors: Indices = ops[names == names[counts[names] == cycles][0]]
        gaps = np.diff(trace.start[anchors])
        spans_trace = gaps.sum() > 0.5 * (trace.start[ops[-1]] - trace.start[ops[0]])
        if spans_trace and gaps.std() <= MAX_IRREGULARITY * gaps.mean():
            return anchors
    return ops[:0]
