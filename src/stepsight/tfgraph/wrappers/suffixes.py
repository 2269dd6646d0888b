"""A dataset with a suffix: final stages, such as a prefetch, that apply only when the dataset itself is iterated.

Stages that the caller adds are built without the suffix, so they fuse and read ahead as they would on the original.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.python.data.ops import dataset_ops, iterator_ops
from tensorflow.python.eager import context
from tensorflow.python.ops import gen_dataset_ops

_Assembler = Callable[[Sequence[tf.Tensor]], Any]


def options_without_autotune(parallelism: int, *, as_written: bool = False) -> tf.data.Options:
    """Options under which AUTOTUNE means `parallelism`, or the size of TensorFlow's pool if that is less.

    With `as_written`, TensorFlow also skips its graph rewrites, which rebuild the whole pipeline.
    """
    options = tf.data.Options()
    options.autotune.enabled = False
    if hasattr(options.autotune, "initial_parallelism"):
        options.autotune.initial_parallelism = parallelism
    if as_written:
        options.experimental_optimization.apply_default_optimizations = False
    return options


class SuffixedDataset(dataset_ops._RestructuredDataset):  # type: ignore[misc]
    def __init__(self, dataset: tf.data.Dataset, with_suffix: tf.data.Dataset) -> None:
        super().__init__(dataset, dataset.element_spec)
        # Both share their shuffles and caches, so epochs follow each other however they are read.
        self._stepsight_with_suffix = with_suffix

    def __iter__(self) -> Any:
        iterator = iter(self._stepsight_with_suffix)
        if tf.executing_eagerly() and (assemble := _assembler(self.element_spec, itertools.count())):
            _FastIterator.adopt(iterator, assemble)
        return iterator


class _FastIterator(iterator_ops.OwnedIterator):  # type: ignore[misc]
    """TensorFlow's iterator works out each element's structure again, which is slower than fetching a small batch."""

    @classmethod
    def adopt(cls, iterator: Any, assemble: _Assembler) -> None:
        """Convert an iterator that TensorFlow made as usual, so that hooks on `Dataset.__iter__` still see it."""
        shapes = [None if shape.rank is None else shape.as_list() for shape in iterator._flat_output_shapes]
        types = [dtype.as_datatype_enum for dtype in iterator._flat_output_types]
        iterator.__class__, iterator._assemble, iterator._attributes = cls, assemble, (types, shapes)

    def _next_internal(self) -> Any:
        if not context.executing_eagerly() or context.is_async():
            return super()._next_internal()
        return self._assemble(gen_dataset_ops.iterator_get_next(self._iterator_resource, *self._attributes))


def _assembler(spec: Any, places: Iterator[int]) -> _Assembler | None:
    """A function that builds an element from its flat tensors.

    None unless it has only tuples, dicts and dense tensors.
    """
    if type(spec) is tf.TensorSpec:
        return operator.itemgetter(next(places))
    if type(spec) not in (tuple, dict):
        return None
    keys = range(len(spec)) if type(spec) is tuple else sorted(spec)
    parts = {key: part for key in keys if (part := _assembler(spec[key], places)) is not None}
    if len(parts) < len(spec):
        return None
    if type(spec) is tuple:
        return lambda flat: tuple([part(flat) for part in parts.values()])
    return lambda flat: {key: parts[key](flat) for key in spec}
