"""Prepares the stages that feed a `StreamCache`, both as rewritten and as the user wrote them."""

from __future__ import annotations

from dataclasses import replace

import tensorflow as tf

from stepsight.data.analysis import exactness
from stepsight.data.analysis.flow import PASS_THROUGH, yields_views
from stepsight.data.caching import watching
from stepsight.data.caching.watching import FileWatcher
from stepsight.tfgraph import building
from stepsight.tfgraph.stage import Stage

_ONE_TO_ONE = ("Map", "Prefetch", "Options", "Restructure", "Copy")


def owns_elements(stage: Stage) -> bool:
    """Whether the stage's elements keep no unrelated memory alive. If they might, the cache copies them."""
    if stage.kind in (*PASS_THROUGH, "Map") and not yields_views(stage):
        is_plain_map = stage.kind == "Map" and stage.recipe is None
        is_new = is_plain_map and not any(one.op in stage.function.aliased for one in stage.function.arguments)
        return is_new or owns_elements(stage.input)
    if stage.kind == "Vectorised":
        return not any(map(yields_views, stage.parts))
    if stage.kind in ("FlatMap", "Interleave"):
        return bool(stage.spec == tf.TensorSpec([], tf.string))
    return stage.kind in ("Batch", "Copy", "Slices", "Range", "Files") or (
        stage.kind == "Skip" and owns_elements(stage.input)
    )


def watched(stage: Stage, watcher: FileWatcher, for_python: bool) -> Stage:
    if stage.kind == "Cache" or stage.sealed:
        return stage
    names = watching.names_of(stage, for_python=for_python)
    stage = stage.on(*(watched(upstream, watcher, for_python) for upstream in stage.inputs))
    return watcher.before(stage, names) if names else stage


def with_fast_readers(stage: Stage) -> Stage:
    if stage.sealed or stage.kind == "Cache":
        return stage
    new = stage.on(*map(with_fast_readers, stage.inputs))
    is_reader = "reader" in stage.settings and stage.recipe is None
    return replace(new, functions=(exactness.without_startup_cost(stage.function),)) if is_reader else new


def deterministic(stage: Stage) -> Stage:
    """Force a fixed order on stages that allow any, so that an element can be found again by its offset."""
    new = stage if stage.sealed else stage.on(*map(deterministic, stage.inputs))
    is_loose = stage.settings.get("deterministic") == "false"
    return replace(new, settings={**stage.settings, "deterministic": "true"}) if is_loose else new


def in_order(options: tf.data.Options) -> tf.data.Options:
    ordered = options.merge(tf.data.Options())
    ordered.deterministic = True
    return ordered


def from_offset(stage: Stage, options: tf.data.Options, offset: int) -> tf.data.Dataset:
    return building.build(_skipping(stage, offset) if offset else stage).with_options(options)


def _skipping(stage: Stage, count: int) -> Stage:
    """Skip as near the source as possible, to avoid computing the skipped elements. None of them is a bad one."""
    if not stage.sealed and (stage.kind in _ONE_TO_ONE or stage.kind == "Batch"):
        return stage.on(_skipping(stage.input, count * (stage.setting("batch_size") if stage.kind == "Batch" else 1)))
    return building.new_stage("Skip", stage, count=count)
