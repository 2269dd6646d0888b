"""How much longer a step takes because it is being recorded.

The capture timed the loop's body once before the profiler started. Every doubt lowers the estimate.
"""

import numpy as np

from stepsight.bottlenecks.breakdown import Breakdown
from stepsight.bottlenecks.steps import Steps
from stepsight.model.notes import CaptureNotes
from stepsight.model.trace import PS_PER_MS, Trace

# A profiler pays by the event, and none takes this long over one. Whatever else changed is the loop's own doing.
MOST_MS_PER_EVENT = 0.01
# One step differs from the next by this much for other reasons.
LEAST_SHARE = 0.1


def profiler_ms(trace: Trace, steps: Steps, breakdown: Breakdown, notes: CaptureNotes | None) -> float:
    if not notes or not notes.plain_body_ms:
        return 0.0
    parts, lengths = breakdown.parts_ms, np.diff(steps.edges) / PS_PER_MS
    slower = lengths - breakdown.waiting.per_bin(steps.edges) / PS_PER_MS - parts["compile"] - notes.plain_body_ms
    # Work that was queued takes as long either way.
    if breakdown.devices or trace.asynchronous_ops:
        slower = np.minimum(slower, parts["host"])
    events = np.count_nonzero((trace.start >= steps.edges[0]) & (trace.start < steps.edges[-1])) / len(steps)
    cost = min(float(slower.min()), events * MOST_MS_PER_EVENT)
    return cost if cost >= LEAST_SHARE * lengths.mean() else 0.0
