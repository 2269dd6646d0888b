"""Where a stage's elements come from, and which of their components only give their position."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import tensorflow as tf

from stepsight.data.lints.context import ONE_TO_ONE
from stepsight.tfgraph.element_ops import flat_specs
from stepsight.tfgraph.functions import digests
from stepsight.tfgraph.functions.traced_function import Function
from stepsight.tfgraph.stage import Stage

_KEEPING_PARTS = (*ONE_TO_ONE, "Shuffle", "Take", "Skip", "Shard", "Filter", "TakeWhile", "Batch", "Unbatch", "Repeat")


def arguments_behind(function: Function) -> list[set[int]]:
    """For each result, the indices of the arguments that it depends on. A call is assumed to use all its inputs."""
    behind = {argument.op: {number} for number, argument in enumerate(function.arguments)}
    for op in function.ops:
        behind.setdefault(op, set().union(*(behind.get(tensor.op, ()) for tensor in op.inputs)))
    return [behind[result.op] for result in function.results]


def positions(stage: Stage) -> dict[int, Stage]:
    """The components that depend only on an element's position in a zip, each with that zip.

    `enumerate` is such a zip. After a cache, positions are the same on every pass and no longer count.
    """
    found: dict[int, Stage] = {}
    if stage.kind == "Zip":
        start = 0
        for branch in stage.inputs:
            width = len(flat_specs(branch.spec))
            inner = dict.fromkeys(range(width), stage) if _counts(branch) else positions(branch)
            found |= {start + part: zipped for part, zipped in inner.items()}
            start += width
    elif stage.kind == "Map":
        if given := positions(stage.input):
            behind = enumerate(arguments_behind(stage.function.inlined))
            found = {part: given[min(used)] for part, used in behind if used and used <= given.keys()}
    elif stage.kind in _KEEPING_PARTS and stage.kind not in ("Cache", "StoredCache", "ParseExample"):
        found = positions(stage.input)
    return found


def _counts(stage: Stage) -> bool:
    """Whether it is a counter, or a mask or list of fold numbers that is the same on each pass."""
    if stage.kind in (*ONE_TO_ONE, "Repeat", "Take", "Skip"):
        return _counts(stage.input)
    if stage.kind == "Slices":
        return all(spec.dtype == tf.bool for spec in flat_specs(stage.spec))
    if stage.kind == "Random":
        return not stage.settings["rerandomize"]
    return stage.kind == "Range" or is_counter(stage)


def is_counter(stage: Stage) -> bool:
    """Whether the stage is `enumerate`'s range or a `Dataset.counter`, which is a scan over one repeated value."""
    is_scan = stage.kind == "Scan" and [upstream.kind for upstream in stage.input.walk()] == ["Tensors", "Repeat"]
    return is_scan or stage.label == "enumerate"


def same_functions(ours: Iterable[Stage], theirs: Iterable[Stage]) -> bool:
    """Whether two chains of stages compute the same, judging by their graphs and callbacks."""

    def work(stages: Iterable[Stage]) -> list[object]:
        functions = (function for stage in stages for function in stage.functions)
        return [(digests.of_function(f), [getattr(c, "__code__", c) for c in f.callbacks]) for f in functions]

    return work(ours) == work(theirs)


def same_source(ours: Stage, theirs: Stage) -> bool:
    """Whether two sources were made from the same values."""
    if ours.inputs or theirs.inputs or ours.kind != theirs.kind or not ours.settings:
        return False
    return _same_values(ours.settings, theirs.settings)


def same_data(ours: Stage, theirs: Stage) -> bool:
    """Whether they are one pipeline, perhaps built twice."""
    if ours is theirs or same_source(ours, theirs):
        return True
    if ours.kind != theirs.kind or len(ours.inputs) != len(theirs.inputs) or not same_functions([ours], [theirs]):
        return False
    return _same_values(ours.settings, theirs.settings) and all(map(same_data, ours.inputs, theirs.inputs))


def _same_values(ours: object, theirs: object) -> bool:
    """Settings that are not tensors, such as a zip's datasets, are not compared."""
    left, right = ([leaf for leaf in tf.nest.flatten(value) if isinstance(leaf, tf.Tensor)] for value in (ours, theirs))
    return len(left) == len(right) and all(map(_same_tensor, left, right))


def _same_tensor(ours: tf.Tensor, theirs: tf.Tensor) -> bool:
    if ours is theirs:
        return True
    if ours.dtype != theirs.dtype or ours.shape != theirs.shape or ours.dtype in (tf.variant, tf.resource):
        return False
    # A source may be gigabytes, so only some of its rows are copied to compare.
    if ours.shape.rank and (stride := ours.shape[0] // 256) > 1:
        ours, theirs = ours[::stride], theirs[::stride]
    return bool(np.array_equal(ours.numpy(), theirs.numpy(), equal_nan=ours.dtype.is_floating))
