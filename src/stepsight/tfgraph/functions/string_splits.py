"""Simplifies the ops that `tf.strings.split` puts into a graph for a single string."""

from __future__ import annotations

import functools
from collections.abc import Iterator

import tensorflow as tf

from stepsight.tfgraph.functions.replay import ancestors
from stepsight.tfgraph.functions.traced_function import Function, specs_of, trace

_SPLIT = "StringSplitV2"


def without_ragged_splits(function: Function) -> Function | None:
    """The function without its needless ragged tensors. None unless it calls `tf.strings.split` on one string.

    That call builds a ragged tensor of one row and takes the row out again, in about fifty ops.
    """
    function = function.inlined
    pieces = {row.ref(): split.outputs[1] for row, split in _rows_of_splits(function)}
    if not pieces:
        return None
    needless = set(ancestors((row.deref() for row in pieces), lambda tensor: tensor.op.type == _SPLIT))

    def body(*values: tf.Tensor) -> list[tf.Tensor]:
        replay = function.replay(list(zip(function.arguments, values, strict=True)))
        for op in function.ops:
            if op not in needless:
                replay.copy([op])
            elif (row := op.outputs[0]).ref() in pieces:
                replay.set([row], replay.values([pieces[row.ref()]]))
        return replay.values(function.results)

    return trace(body, specs_of(function.arguments), function.output_spec, part_of=function)


def _rows_of_splits(function: Function) -> Iterator[tuple[tf.Tensor, tf.Operation]]:
    splits = [op for op in function.ops if op.type == _SPLIT and op.inputs[0].shape == tf.TensorShape([1])]
    for split in splits:
        for op in function.ops:
            if op.outputs and _is_computed_like(op.outputs[0], _row_of_a_split(), split):
                yield op.outputs[0], split


@functools.cache
def _row_of_a_split() -> tf.Tensor:
    """The result of splitting one string, as this version of TensorFlow traces it."""
    (result,) = trace(lambda text: [tf.strings.split(text)], tf.TensorSpec([], tf.string)).results
    return result.op.inputs[0]


def _is_computed_like(tensor: tf.Tensor, model: tf.Tensor, split: tf.Operation) -> bool:
    """Whether both come from the split by the same ops and constants. Op names are ignored, as users can set them."""
    ours, theirs = tensor.op, model.op
    if tensor.value_index != model.value_index or ours.type != theirs.type or len(ours.inputs) != len(theirs.inputs):
        return False
    if theirs.type == _SPLIT:
        return ours is split
    if dict(ours.node_def.attr) != dict(theirs.node_def.attr):
        return False
    return all(_is_computed_like(a, b, split) for a, b in zip(ours.inputs, theirs.inputs, strict=True))
