"""Elements as tf.data passes them: flat lists of tensors, in which a ragged or sparse value is one variant."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.data.ops import dataset_ops
from tensorflow.python.data.util import nest, structure

FlatElement = list[tf.Tensor]


def flat_specs(spec: Any) -> list[tf.TensorSpec]:
    return [tf.TensorSpec(part.shape, part.dtype) for part in structure.get_flat_tensor_specs(spec)]


def leaf_specs(spec: Any) -> list[Any]:
    return list(nest.flatten(spec))


def unflatten(spec: Any, element: Sequence[tf.Tensor]) -> Any:
    return structure.from_compatible_tensor_list(spec, list(element))


def flatten(spec: Any, element: Any) -> FlatElement:
    return list(structure.to_tensor_list(spec, element))


def dense_parts(spec: Any, element: Sequence[tf.Tensor]) -> FlatElement:
    """The element with its ragged and sparse values taken apart."""
    return list(tf.nest.flatten(unflatten(tuple(leaf_specs(spec)), element), expand_composites=True))


def from_dense_parts(spec: Any, parts: Sequence[tf.Tensor]) -> FlatElement:
    leaves = leaf_specs(spec)
    return flatten(tuple(leaves), tuple(tf.nest.pack_sequence_as(leaves, list(parts), expand_composites=True)))


def has_fixed_shapes(spec: Any) -> bool:
    """Whether elements are dense and all alike, so that they can be stacked."""
    parts = flat_specs(spec)
    return bool(parts) and all(part.shape.is_fully_defined() and part.dtype != tf.variant for part in parts)


def holds_datasets(spec: Any) -> bool:
    return any(isinstance(leaf, tf.data.DatasetSpec) for leaf in leaf_specs(spec))


def flattened(dataset: tf.data.Dataset) -> tf.data.Dataset:
    """The dataset with tuples of flat tensors as its elements."""
    return dataset_ops._RestructuredDataset(dataset, tuple(flat_specs(dataset.element_spec)))


def from_variant(variant: tf.Tensor, spec: Any) -> tf.data.Dataset:
    return dataset_ops._VariantDataset(variant, spec)


def to_variant(dataset: tf.data.Dataset) -> tf.Tensor:
    return dataset._variant_tensor


def windows(dataset: tf.data.Dataset, size: int) -> tf.data.Dataset:
    """Group every `size` elements of any kind into a window, to read them without a Python call for each."""
    packed = tf.raw_ops.WindowDataset(
        input_dataset=dataset._variant_tensor,
        size=size,
        shift=size,
        stride=1,
        drop_remainder=False,
        output_types=[tf.variant] * len(flat_specs(dataset.element_spec)),
        output_shapes=[[]] * len(flat_specs(dataset.element_spec)),
    )
    return from_variant(packed, tuple(tf.TensorSpec([], tf.variant) for _ in flat_specs(dataset.element_spec)))


def window_length(window: FlatElement) -> int:
    return int(tf.raw_ops.DatasetCardinality(input_dataset=window[0]))


def unoptimised(dataset: tf.data.Dataset) -> tf.data.Dataset:
    """The dataset as written: TensorFlow adds no parallelism and no prefetch."""
    options = tf.data.Options()
    options.autotune.enabled = False
    options.experimental_optimization.apply_default_optimizations = False
    options.experimental_warm_start = False
    return dataset.with_options(options)


def to_arrays(spec: Any, element: Sequence[tf.Tensor]) -> list[np.ndarray[Any, Any]]:
    """Every number and string in an element, with ragged and sparse values taken apart; inner datasets are left out."""
    if any(tensor.dtype == tf.variant for tensor in element):
        element = tf.nest.flatten(unflatten(spec, element), expand_composites=True)
    dense = (tensor for tensor in element if tensor is not None and tensor.dtype not in (tf.variant, tf.resource))
    return [np.asarray(tensor.numpy(), dtype=object if tensor.dtype == tf.string else None) for tensor in dense]


def size_in_bytes(spec: Any, element: Sequence[tf.Tensor]) -> int:
    if any(tensor.dtype in (tf.variant, tf.string) for tensor in element):
        return sum(_array_bytes(array) for array in to_arrays(spec, element))
    return sum(tensor.shape.num_elements() * tensor.dtype.size for tensor in element)


def _array_bytes(array: np.ndarray[Any, Any]) -> int:
    string_header = 24
    return sum(len(text) + string_header for text in array.flat) if array.dtype == object else array.nbytes


def slices(columns: Sequence[tf.Tensor], spec: Any) -> tf.data.Dataset:
    shapes = [part.shape for part in flat_specs(spec)]
    return from_variant(tf.raw_ops.TensorSliceDataset(components=columns, output_shapes=shapes), spec)
