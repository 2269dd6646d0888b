"""Steps of a loop that queues its work and goes on.

By its markers, such a loop takes no time over its first steps, and the last one holds all that was queued.
"""

import numpy as np

from stepsight.bottlenecks.loop import WORK
from stepsight.model.notes import FETCH_MARKER, LEAD_IN_MARKER, STEP_MARKER
from stepsight.model.trace import Times, Trace

OUR_MARKERS = {STEP_MARKER, FETCH_MARKER, LEAD_IN_MARKER}
# A first launch that waits for less than this share of a step found the queue empty.
EMPTY_QUEUE = 0.1


def edges_by_work(trace: Trace, edges: Times) -> Times:
    """Each step's start, moved to where the work that was launched before it ends.

    Our own captures record the step before the first, so their first edge can move too. In others it stays, and so do
    the rest unless the queue was empty then and most steps wait in it.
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
    # Work that outlasts a whole step, such as a long copy on a stream of its own, does not set the pace.
    return moved if (np.diff(moved) > 0).all() else edges
