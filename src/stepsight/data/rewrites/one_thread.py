"""Run a map's ops one after another on the calling thread, without TensorFlow's scheduler.

For a function of many small ops, such as tokenising, scheduling costs several times the work. On this path TensorFlow
does not simplify arithmetic (x / 3 stays a division), so it is safe only without float arithmetic. Maps with random ops
or callbacks stay on the usual path.
"""

from __future__ import annotations

from dataclasses import replace

import tensorflow as tf

from stepsight.data.analysis import exactness
from stepsight.data.analysis.effects import Effect
from stepsight.data.drafting.draft import Draft
from stepsight.tfgraph import building
from stepsight.tfgraph.stage import Stage

SMALL_OP_SECONDS = 25e-6
"""If the average op takes longer than this, scheduling is not the main cost."""
_PLAIN = ("{ds} = {ds}.map({functions[0]})  # plain tf.data cannot run its ops on one thread",)


def variants(draft: Draft, stage: Stage) -> list[tuple[Stage, str]]:
    """The single-threaded forms of this map, each with a description for the plan."""
    if draft.effects.own(stage, *(effect for effect in Effect if effect is not Effect.FILES)):
        return []
    # The single-threaded executor cannot run branches or loops once TensorFlow has lowered them.
    has_branches = any(node.op.endswith(("If", "While", "Case")) for node in stage.function.nodes)
    if has_branches or exactness.computes_floats(stage.function):
        return []
    found = []
    for calls, how in ((None, "on one thread"), (tf.data.AUTOTUNE, "in parallel, each element on one thread")):
        layout, settings = building.map_settings(calls, one_thread=True)
        found.append((replace(stage, layout=layout, settings=settings, plain=_PLAIN), how))
    return found
