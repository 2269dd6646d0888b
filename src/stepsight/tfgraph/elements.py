"""Elements as tf.data passes them: flat lists of tensors, in which a ragged or sparse value is one variant."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.data.ops import dataset_ops
from tensorflow.python.data.util import nest, structure

Row = list[tf.Tensor]


def flat_specs(spec: Any) -> list[tf.TensorSpec]:
    return [tf.TensorSpec(part.shape, part.dtype) for part in structure.get_flat_tensor_specs(spec)]


def leaf_specs(spec: Any) -> list[Any]:
    return list(nest.flatten(spec))


def to_element(spec: Any, row: Sequence[tf.Tensor]) -> Any:
    return structure.from_compatible_tensor_list(spec, list(row))


def to_row(spec: Any, element: Any) -> Row:
    return list(structure.to_tensor_list(spec, element))


def has_fixed_shapes(spec: Any) -> bool:
    """Whether elements are dense and all alike, so that they can be stacked."""
    parts = flat_specs(spec)
    return bool(parts) and all(part.shape.is_fully_defined() and part.dtype != tf.variant for part in parts)


def holds_datasets(spec: Any) -> bool:
    return any(isinstance(leaf, tf.data.DatasetSpec) for leaf in leaf_specs(spec))


def flattened(dataset: tf.data.Dataset) -> tf.data.Dataset:
    """The dataset with tuples of flat tensors as its elements."""
    return dataset_ops._RestructuredDataset(dataset, tuple(flat_specs(dataset.element_spec)))


def from_rows(rows: Sequence[Row], spec: Any) -> tf.data.Dataset:
    parts = flat_specs(spec)
    variant = tf.raw_ops.ListDataset(
        tensors=[tensor for row in rows for tensor in row],
        output_types=[part.dtype for part in parts],
        output_shapes=[part.shape for part in parts],
    )
    return dataset_ops._VariantDataset(variant, spec)


def from_columns(columns: Sequence[Any], spec: Any) -> tf.data.Dataset:
    tensors = tuple(tf.constant(column, part.dtype) for column, part in zip(columns, flat_specs(spec), strict=True))
    return dataset_ops._RestructuredDataset(tf.data.Dataset.from_tensor_slices(tensors), spec)


def to_arrays(spec: Any, row: Sequence[tf.Tensor]) -> list[np.ndarray[Any, Any]]:
    """Every number and string in a row, with ragged and sparse values taken apart; inner datasets are left out."""
    if any(tensor.dtype == tf.variant for tensor in row):
        row = tf.nest.flatten(to_element(spec, row), expand_composites=True)
    dense = (tensor for tensor in row if tensor is not None and tensor.dtype not in (tf.variant, tf.resource))
    return [np.asarray(tensor.numpy(), dtype=object if tensor.dtype == tf.string else None) for tensor in dense]
