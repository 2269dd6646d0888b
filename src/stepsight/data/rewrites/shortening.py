"""Remove the ragged tensor that `tf.strings.split` builds for a single string, which costs more than the split.

The resulting strings are the same. Maps with random ops, state or Python are left as they were traced.
"""

from __future__ import annotations

import functools
from dataclasses import replace

from stepsight.data.analysis.effects import Effect
from stepsight.data.analysis.verifying import gives_same_elements
from stepsight.data.drafting.draft import Draft
from stepsight.data.drafting.rewrite import Rewrite
from stepsight.tfgraph.functions import string_splits
from stepsight.tfgraph.stage import Stage


def rewrite(draft: Draft) -> None:
    for stage in draft.each(lambda stage: stage.layout in ("Map", "ParallelMap")):
        has_effects = draft.effects.own(stage, *(effect for effect in Effect if effect is not Effect.FILES))
        if has_effects or not any(node.op == "StringSplitV2" for node in stage.function.nodes):
            continue
        if (shorter := string_splits.without_ragged_splits(stage.function)) is None:
            continue
        if gives_same_elements(draft.probe, stage, new := replace(stage, functions=(shorter,))):
            draft.replace(stage, new)
            why = "tf.strings.split builds a ragged tensor for one string, only to take it apart again"
            draft.accept("shorten", stage, f"split the text directly in {stage}", why)
            draft.measure_later(functools.partial(_gain, draft, stage, new))


REWRITE = Rewrite(id="shorten", order=50, apply=rewrite)


def _gain(draft: Draft, old: Stage, new: Stage) -> float | None:
    before, after = draft.probe.cost(old), draft.probe.cost(new)
    return before / after if before and after else None
