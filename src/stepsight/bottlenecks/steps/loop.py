"""Tells the training loop's events from those of other threads."""

import numpy as np

from stepsight.model.trace import Indices, Role, Trace, distinct

CALLS = (Role.CALL, Role.TRACED_CALL)
WORK = (Role.OP, Role.COLLECTIVE, Role.TRANSFER, Role.PROGRAM)


def loop_fetches(trace: Trace, loop_events: Indices) -> Indices:
    """The fetches that the loop waits for. A fetch on another Python thread only fills a queue."""
    fetches = trace.with_role(Role.FETCH)
    if not len(loop_events):
        loop_events = trace.on_device(None, Role.OP)
    if len(loop_events):
        fetches = fetches[np.isin(trace.track_of(fetches), distinct(trace.track_of(loop_events)))]
    return trace.by_start(trace.outermost(np.append(fetches, trace.on_device(None, Role.GRAPH_FETCH))))


def busiest_device(trace: Trace) -> str | None:
    return max(trace.devices, key=lambda device: trace.lengths(trace.on_device(device, *WORK)).sum(), default=None)
