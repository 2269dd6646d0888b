"""Prepare the next batches while the model trains on this one. Safe where the whole pipeline may run ahead."""

import tensorflow as tf

from stepsight.data.draft import Draft
from stepsight.data.flow import PASSING
from stepsight.tfgraph.building import new_stage


def rewrite(draft: Draft) -> None:
    last = draft.root
    while last.kind in PASSING and last.kind != "Prefetch":
        last = last.input
    # After a shuffle, it would keep a repeat that the caller adds from fusing with it, which changes the seeds.
    if last.kind in ("Prefetch", "Shuffle") or not last.inputs:
        return
    if obstacle := draft.obstacle_to_running_ahead(draft.root):
        draft.decline("prefetch", draft.root, "prefetch at the end", obstacle)
        return
    draft.accept("prefetch", draft.root, "prefetch at the end", "it overlaps the pipeline with the training step")
    draft.root = new_stage("Prefetch", draft.root, buffer_size=tf.data.AUTOTUNE)
