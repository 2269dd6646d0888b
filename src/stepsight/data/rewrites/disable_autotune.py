"""Read the pipeline without TensorFlow's autotuner, with each AUTOTUNE stage at its highest parallelism.

The autotuner times every element at every stage. Its thread can also miss the end of an epoch, and the loop then waits
for its next round, which can take as long as the epoch did. Safe where the whole pipeline may be read ahead. It pays
only if we can replace the autotuner's other work: parallel maps, a final prefetch and a bound on memory.
"""

from __future__ import annotations

import functools
import os

import tensorflow as tf

from stepsight.data.analysis import timing
from stepsight.data.analysis.flow import PASS_THROUGH, does_work, tensorflow_parallelises
from stepsight.data.drafting.draft import Draft
from stepsight.data.drafting.marks import SUFFIX
from stepsight.data.drafting.rewrite import Rewrite
from stepsight.data.rewrites import parallel_maps
from stepsight.tfgraph.stage import Stage
from stepsight.tfgraph.wrappers.suffixes import options_without_autotune

MAX_CALLS = 256
"""Meant to be at least the number of cores, which limits the calls anyway."""
_CAN_SET_CALLS = hasattr(tf.data.Options().autotune, "initial_parallelism")
_CALLS_UNLESS_SET = 16
"""TensorFlow's own initial parallelism, which older versions do not let us change."""
_PARALLEL_COPY_BYTES = 2**20
"""From this size on, TensorFlow's rewrite of a batch copies its elements on several threads."""


def rewrite(draft: Draft) -> None:
    if not _can_replace_autotune(draft):
        return
    implicit = [stage for stage in draft.root.walk() if _is_left_to_tensorflow(draft, stage)]
    if any(stage.sealed or not draft.can_replace(stage) or parallel_maps.obstacle(draft, stage) for stage in implicit):
        return
    sizes = [draft.sizer.element_bytes(stage) for stage in draft.root.walk() if stage.is_parallel or stage in implicit]
    known = [size for size in sizes if size is not None]
    calls = min(MAX_CALLS, int(parallel_maps.IN_FLIGHT_BYTES // max(known, default=1)))
    calls = calls if _CAN_SET_CALLS else min(calls, _CALLS_UNLESS_SET)
    if len(known) < len(sizes) or calls < min(MAX_CALLS, os.cpu_count() or 1):
        return
    for stage in draft.each(lambda stage: _is_left_to_tensorflow(draft, stage)):
        draft.replace(stage, parallel_maps.autotuned(stage).stage)
    options = options_without_autotune(calls, as_written=not _needs_tensorflows_rewrites(draft))
    why = "the autotuner times every element at every stage; it can also stall an epoch's end, which no trial shows"
    draft.accept("no-tuner", draft.root, "read it without TensorFlow's autotuner", why)
    draft.measure_later(functools.partial(_gain, draft, draft.root, options))
    plain = (
        "options = tf.data.Options()",
        "options.autotune.enabled = False",
        f"options.autotune.initial_parallelism = {calls}  # for AUTOTUNE, if there are as many cores" * _CAN_SET_CALLS,
        "{ds} = {ds}.with_options(options)",
    )
    draft.root = Stage(kind="Restructure", label="restructure", spec=draft.root.spec, inputs=(draft.root,), plain=plain,
                       settings={SUFFIX: options}, recipe=lambda elements: elements.with_options(options))  # fmt: skip


# After "prefetch", which it needs.
REWRITE = Rewrite(id="no-tuner", order=910, apply=rewrite)


def _gain(draft: Draft, root: Stage, options: tf.data.Options) -> float | None:
    times = timing.element_seconds(draft.probe, root, tf.data.Options(), options)
    return None if times is None else times[0] / times[1]


def _needs_tensorflows_rewrites(draft: Draft) -> bool:
    """Fusing a shuffle with a repeat changes the seeds. Fusing a map with a batch changes what an error drops."""
    stages = list(draft.root.walk())
    names = {stage.kind for stage in stages} | {node.op for s in stages for f in s.functions for node in f.nodes}
    if all(any(name.startswith(kind) for name in names) for kind in ("Shuffle", "Repeat")):
        return True
    if draft.fused or any(stage.kind == "Options" or stage.label == "load" for stage in stages):
        return True
    for batch in (stage for stage in stages if "batch_size" in stage.settings):
        size = draft.sizer.element_bytes(batch.input)
        if batch.input.is_parallel or size is None or size * batch.setting("batch_size") >= _PARALLEL_COPY_BYTES:
            return True
    return False


def _can_replace_autotune(draft: Draft) -> bool:
    last = draft.root
    while last.kind in PASS_THROUGH and last.kind != "Prefetch":
        last = last.input
    has_own_tuning = draft.tf_options.autotune != tf.data.Options().autotune
    is_opaque = any(stage.kind in ("Unknown", "IgnoreErrors") for stage in draft.root.walk())
    if last.kind != "Prefetch" or has_own_tuning or is_opaque or draft.options.checkpointable:
        return False
    return draft.obstacle_to_reading_ahead(draft.root, as_suffix=True) is None


def _is_left_to_tensorflow(draft: Draft, stage: Stage) -> bool:
    return stage.layout == "Map" and does_work(stage) and tensorflow_parallelises(draft.root, stage)
