"""Corrects the step boundaries of a loop that queues work without waiting for it.

Going by the step markers, the first steps of such a loop take no time, and the last one includes all the queued work.
"""

import numpy as np

from stepsight.bottlenecks.steps.loop import WORK
from stepsight.model.notes import FETCH_MARKER, LEAD_IN_MARKER, STEP_MARKER
from stepsight.model.trace import Times, Trace

OUR_MARKERS = {STEP_MARKER, FETCH_MARKER, LEAD_IN_MARKER}
# If the first launch waits for less than this share of a step, the queue is taken to have been empty.
EMPTY_QUEUE = 0.1


def edges_by_work(trace: Trace, edges: Times) -> Times:
    """Each step's start, moved to where the work that was launched before it ends.

    Stepsight's captures also record the step before the first, so their first boundary can move too. In other traces it
    stays put, and the rest move only if the queue was empty at the start and most steps wait in it.
    """
    is_work = np.isin(trace.role[trace.link_to], WORK)
    launches, work = trace.link_from[is_work], trace.link_to[is_work]
    is_queued = trace.is_on_device(work) | (trace.asynchronous_ops and not trace.devices)
    launched, work = trace.start[launches[is_queued]], work[is_queued]
    order = np.lexsort((trace.start[work], launched))
    launched, work = launched[order], work[order]
    starts = edges[:-1]
    earlier = np.searchsorted(launched, starts)
    if earlier[0] == len(work):
        return edges
    busy_until = np.append(starts[0], np.maximum.accumulate(trace.end[work]))[earlier]
    moved = np.append(np.maximum(starts, busy_until), edges[-1])
    if OUR_MARKERS.isdisjoint(trace.names):
        waits = np.append(launched, edges[-1])[earlier] < busy_until
        backlog = trace.start[work[earlier[0]]] - launched[earlier[0]]
        if 2 * waits[1:].sum() <= len(waits[1:]) or backlog > EMPTY_QUEUE * np.diff(edges).mean():
            return edges
        moved[0] = edges[0]
    # Work that outlasts a whole step, such as a long copy on its own stream, says nothing about step boundaries.
    return moved if (np.diff(moved) > 0).all() else edges
