"""Prepare the next batches while the model trains on this one. Safe where the whole pipeline may run ahead."""

import functools

import tensorflow as tf

from stepsight.data.analysis import timing
from stepsight.data.analysis.flow import CACHES, PASS_THROUGH, unit
from stepsight.data.drafting.draft import Draft
from stepsight.data.drafting.marks import SUFFIX
from stepsight.data.drafting.rewrite import Rewrite
from stepsight.model.units import seconds_text
from stepsight.tfgraph.building import new_stage
from stepsight.tfgraph.stage import Stage


def rewrite(draft: Draft) -> None:
    last = draft.root
    while last.kind in PASS_THROUGH and last.kind != "Prefetch":
        last = last.input
    if last.kind == "Prefetch" or not last.inputs:
        return
    if obstacle := draft.obstacle_to_reading_ahead(draft.root, as_suffix=True):
        draft.decline("prefetch", draft.root, "prefetch at the end", obstacle)
        return
    why = "it overlaps the pipeline with the training step; TensorFlow's autotuner often does so too"
    draft.accept("prefetch", draft.root, "prefetch at the end", why)
    draft.measure_later(functools.partial(_time_to_hide, draft, draft.root))
    draft.root = new_stage("Prefetch", draft.root, buffer_size=tf.data.AUTOTUNE, **{SUFFIX: None})


# Late, since it adds a suffix, and the other rewrites expect the pipeline without one.
REWRITE = Rewrite(id="prefetch", order=900, apply=rewrite)


def _time_to_hide(draft: Draft, root: Stage) -> str | None:
    """Report the time per batch. How much of it a prefetch hides depends on the training step, which we cannot see."""
    if (times := timing.element_seconds(draft.probe, root, tf.data.Options())) is None:
        return None
    when = ", once the cache is full" if any(stage.kind in CACHES for stage in root.walk()) else ""
    return f"can hide the {seconds_text(times[0])} that one {unit(root)} took on a sample{when}"
