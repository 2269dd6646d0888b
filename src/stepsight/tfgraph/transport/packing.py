"""Serialises elements to records of bytes, and back. Both run inside tf.data, so Python sees only whole records."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from stepsight.tfgraph import building, element_ops
from stepsight.tfgraph.functions.traced_function import trace

RECORD_BYTES = 2**20
_ASSUMED_ELEMENT_BYTES = 2**16
"""For elements of unknown size. These two set the layout of disk caches, so change them only with `keys.FORMAT`."""
_TEXT = tf.TensorSpec([], tf.string)


def elements_per_record(spec: Any, limit: int) -> int:
    """The count depends only on the spec, so that one reader can continue where another stopped."""
    parts = element_ops.flat_specs(spec)
    is_known = element_ops.has_fixed_shapes(spec) and all(part.dtype != tf.string for part in parts)
    element_bytes = (
        sum(part.shape.num_elements() * part.dtype.size for part in parts) if is_known else _ASSUMED_ELEMENT_BYTES
    )
    return max(1, min(limit, RECORD_BYTES // max(element_bytes, 1)))


def packed(elements: tf.data.Dataset, size: int) -> tf.data.Dataset:
    """Every record but the last holds `size` elements."""
    spec = elements.element_spec
    if element_ops.has_fixed_shapes(spec):
        chunks = element_ops.flattened(elements).batch(size)
        return _mapped(chunks, lambda *columns: [_joined(columns)], _TEXT)
    texts = _mapped(elements, lambda *element: [as_text(spec, element)], _TEXT)
    return _mapped(texts.batch(size), lambda batch: [tf.io.serialize_tensor(batch)], _TEXT)


def unpacked(records: tf.data.Dataset, spec: Any) -> tf.data.Dataset:
    if element_ops.has_fixed_shapes(spec):
        stacks = [tf.TensorSpec([None, *part.shape], part.dtype) for part in element_ops.flat_specs(spec)]
        return building.unbatched(_mapped(records, lambda text: _split(text, stacks)), spec)
    batches = _mapped(records, lambda record: [tf.ensure_shape(tf.io.parse_tensor(record, tf.string), [None])])
    return _mapped(building.unbatched(batches, _TEXT), lambda text: from_text(spec, text), spec)


def as_text(spec: Any, element: Sequence[tf.Tensor]) -> tf.Tensor:
    return _joined(element_ops.dense_parts(spec, element))


def from_text(spec: Any, text: tf.Tensor) -> list[tf.Tensor]:
    parts = tf.nest.flatten(element_ops.leaf_specs(spec), expand_composites=True)
    return element_ops.from_dense_parts(spec, _split(text, parts))


def can_pack(spec: Any) -> bool:
    leaves = element_ops.leaf_specs(spec)
    kinds = tf.TensorSpec | tf.RaggedTensorSpec | tf.SparseTensorSpec
    return bool(leaves) and all(
        isinstance(leaf, kinds) and leaf.dtype not in (tf.variant, tf.resource) for leaf in leaves
    )


def _mapped(dataset: tf.data.Dataset, body: Callable[..., list[tf.Tensor]], spec: Any = None) -> tf.data.Dataset:
    return building.mapped(dataset, trace(body, dataset.element_spec, spec).direct)


def _joined(tensors: Any) -> tf.Tensor:
    return tf.io.serialize_tensor(tf.stack([tf.io.serialize_tensor(tensor) for tensor in tensors]))


def _split(text: tf.Tensor, specs: list[tf.TensorSpec]) -> list[tf.Tensor]:
    texts = tf.unstack(tf.io.parse_tensor(text, tf.string), len(specs))
    return [tf.ensure_shape(tf.io.parse_tensor(t, s.dtype), s.shape) for t, s in zip(texts, specs, strict=True)]
