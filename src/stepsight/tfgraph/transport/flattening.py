"""Packs a small element of several numeric components into one byte vector, and unpacks batches of such vectors.

Every tf.data stage spends about 0.3 µs on each component of each element, which dominates for tabular data.
"""

from __future__ import annotations

import functools
import itertools
from typing import Any

import tensorflow as tf

from stepsight.tfgraph import element_ops
from stepsight.tfgraph.functions.traced_function import TRACES_KEPT, Function, trace

_MAX_ELEMENT_BYTES = 4096
"""Beyond this, the two extra copies cost more than is saved."""


def flat_spec(spec: Any) -> tf.TensorSpec | None:
    """The spec of the packed element. None if such elements cannot be packed, or would not gain."""
    parts = element_ops.flat_specs(spec)
    if len(parts) < 2 or not element_ops.has_fixed_shapes(spec):
        return None
    if not all((part.dtype.is_integer or part.dtype.is_floating) and _width(part) for part in parts):
        return None
    return tf.TensorSpec([width], tf.uint8) if (width := sum(map(_width, parts))) <= _MAX_ELEMENT_BYTES else None


def flattening(spec: Any, *, of_stacks: bool) -> Function:
    return _flattening(tuple(element_ops.flat_specs(spec)), of_stacks)


def restoring(spec: Any, batch_spec: Any) -> Function:
    """The function that unpacks a batch of packed elements of this spec."""
    return _restoring(tuple(element_ops.flat_specs(spec))).declaring(batch_spec)


@functools.lru_cache(TRACES_KEPT)
def _flattening(parts: tuple[tf.TensorSpec, ...], of_stacks: bool) -> Function:
    def body(*values: tf.Tensor) -> list[tf.Tensor]:
        pairs = zip(values, parts, strict=True)
        pieces = [tf.reshape(tf.bitcast(value, tf.uint8), [-1] * of_stacks + [_width(part)]) for value, part in pairs]
        return [tf.concat(pieces, axis=-1)]

    return trace(body, tuple(tf.TensorSpec([None] * of_stacks + [*part.shape], part.dtype) for part in parts)).direct


@functools.lru_cache(TRACES_KEPT)
def _restoring(parts: tuple[tf.TensorSpec, ...]) -> Function:
    def body(batch: tf.Tensor) -> list[tf.Tensor]:
        pieces = tf.split(batch, [*map(_width, parts)], axis=1)
        return list(itertools.starmap(_restored, zip(pieces, parts, strict=True)))

    return trace(body, tf.TensorSpec([None, sum(map(_width, parts))], tf.uint8)).direct


def _restored(piece: tf.Tensor, part: tf.TensorSpec) -> tf.Tensor:
    each = [part.dtype.size] * (part.dtype.size > 1)
    return tf.bitcast(tf.reshape(piece, [-1, *part.shape, *each]), part.dtype)


def _width(part: tf.TensorSpec) -> int:
    return int(part.shape.num_elements() * part.dtype.size)
