"""Prepare the next batches while the model trains on this one. Safe where the whole pipeline may run ahead."""

import functools

import tensorflow as tf

from stepsight.data.analysis import timing
from stepsight.data.analysis.flow import CACHES, PASSING, unit
from stepsight.data.drafting.draft import Draft
from stepsight.data.drafting.marks import ENDING
from stepsight.model.units import seconds_text
from stepsight.tfgraph.building import new_stage
from stepsight.tfgraph.stage import Stage


def rewrite(draft: Draft) -> None:
    last = draft.root
    while last.kind in PASSING and last.kind != "Prefetch":
        last = last.input
    if last.kind == "Prefetch" or not last.inputs:
        return
    if obstacle := draft.obstacle_to_running_ahead(draft.root, as_suffix=True):
        draft.decline("prefetch", draft.root, "prefetch at the end", obstacle)
        return
    why = "it overlaps the pipeline with the training step; TensorFlow's tuner often does so too"
    draft.accept("prefetch", draft.root, "prefetch at the end", why)
    draft.measure_later(functools.partial(_time_to_hide, draft, draft.root))
    draft.root = new_stage("Prefetch", draft.root, buffer_size=tf.data.AUTOTUNE, **{ENDING: None})


def _time_to_hide(draft: Draft, root: Stage) -> str | None:
    """How much of it is hidden depends on the training step, which planning does not see."""
    if (times := timing.row_seconds(draft.probe, root, tf.data.Options())) is None:
        return None
    when = ", once the cache is full" if any(stage.kind in CACHES for stage in root.walk()) else ""
    return f"can hide the {seconds_text(times[0])} that a {unit(root)} took on a sample{when}"
