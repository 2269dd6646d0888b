"""Groups elements into chunks that Python can store and return without unpacking. Each chunk is a small dataset."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from stepsight.tfgraph import building, element_ops
from stepsight.tfgraph.functions.traced_function import TRACES_KEPT, Function, trace
from stepsight.tfgraph.stage import Stage
from stepsight.tfgraph.transport import python_calls

REST = -1
"""A chunk length that means all remaining elements of the pass."""
TENSOR_OVERHEAD = 160
"""Bytes that TensorFlow needs to hold one tensor, besides its values."""
MAX_CHUNK_BYTES = 16 * 2**20
"""A cap, chosen by judgement, on what a chunk holds before the budget has counted it."""
_STRING_OVERHEAD = 40
"""An allowance for the header and the allocation of each string."""
_OVERSIZE = "These elements are larger than Stepsight expected, so it continues with shorter chunks"
_NUMBER = tf.TensorSpec([], tf.int64)
_PLACE = (_NUMBER, _NUMBER, tf.TensorSpec([], tf.bool))
"""A chunk's offset, its length, and whether it has elements."""


class Chunk(NamedTuple):
    elements: tf.Tensor
    length: int
    bytes: int


class OversizeError(Exception):
    """A chunk of this length could exceed `MAX_CHUNK_BYTES`."""


class ChunkReader:
    """One pass over a dataset that `in_chunks` made."""

    def __init__(self, chunks: tf.data.Dataset) -> None:
        self._dataset = chunks
        # Use raw ops, because a profiler that hooks Python's iterators would count these fetches as the training
        # loop's.
        self._structure = self._dataset._flat_structure
        self._iterator = tf.raw_ops.AnonymousIteratorV3(**self._structure)
        tf.raw_ops.MakeIterator(dataset=self._dataset._variant_tensor, iterator=self._iterator)

    def next(self) -> Chunk | None:
        try:
            elements, length, size = tf.raw_ops.IteratorGetNext(iterator=self._iterator, **self._structure)
        except tf.errors.OutOfRangeError:
            return None
        except tf.errors.InvalidArgumentError as error:
            if _OVERSIZE in error.message:
                raise OversizeError from None
            raise
        return Chunk(elements, int(length), int(size))


class ChunkTable:
    """Chunks by offset, in a TensorFlow table, so that reading them does not wait for the GIL."""

    def __init__(self) -> None:
        self.handle = tf.raw_ops.AnonymousMutableHashTable(key_dtype=tf.int64, value_dtype=tf.variant)
        self.chunks: dict[int, Chunk] = {}

    def put(self, offset: int, chunk: Chunk) -> None:
        entry = tf.raw_ops.OptionalFromValue(components=[np.int64(chunk.length), chunk.elements])
        tf.raw_ops.LookupTableInsertV2(table_handle=self.handle, keys=np.int64(offset), values=entry)
        self.chunks[offset] = chunk

    def clear(self) -> None:
        tf.raw_ops.LookupTableRemoveV2(table_handle=self.handle, keys=np.array([*self.chunks], np.int64))
        self.chunks.clear()


def served(server: object, chunk_table: ChunkTable, spec: Any) -> tf.data.Dataset:
    """A dataset fed by an object with the methods `length_at(offset)` and `elements_at(offset, length)`.

    They are called at the start of each pass, and for chunks that are not in the table. A length is 0 at the end, and
    may be `REST`. An iterator's state is just its offset, so a checkpoint holds no elements.
    """
    handle, (advance, has_elements, open_elements) = python_calls.host(server), _serving_functions()
    state = {"initial_state": tf.constant(0, tf.int64), "state_structure": _NUMBER, "output_classes": None}
    steps: tuple[tuple[str, Any, Function], ...] = (
        ("Scan", _PLACE, advance.bound(handle, chunk_table.handle)),
        ("TakeWhile", _PLACE, has_elements),
        ("FlatMap", spec, open_elements.bound(handle, chunk_table.handle)),
    )
    dataset = tf.data.Dataset.range(2**63 - 1)
    for kind, its_spec, function in steps:
        stage = Stage(kind=kind, label="cache", layout=kind, spec=its_spec, settings=state, functions=(function,))
        dataset = building.build_on(stage, dataset)
        if kind == "Scan":
            # Waiting for a chunk must not take a thread from the model. The next is fetched while this one is read.
            dataset = building.on_own_threads(dataset, 1).prefetch(1)
    return dataset


def as_tensorflow_would_run(dataset: tf.data.Dataset) -> tf.Tensor:
    """Apply TensorFlow's own rewrites, which decide what an error drops. It does not apply them to an inner dataset."""
    return tf.raw_ops.FinalizeDataset(input_dataset=dataset._variant_tensor, **dataset._flat_structure)


def bytes_held(spec: Any, element: Sequence[tf.Tensor]) -> tf.Tensor:
    """Add ops that compute a copy's size in memory to the function that is being traced. It uses as few as it can."""
    fixed, varying = 0, []
    for part in element_ops.dense_parts(spec, element):
        each = _STRING_OVERHEAD if part.dtype == tf.string else part.dtype.size
        fixed += TENSOR_OVERHEAD + each * (part.shape.num_elements() or 0)
        if part.shape.num_elements() is None:
            varying.append(tf.size(part, tf.int64) * each)
        if part.dtype == tf.string:
            lengths = tf.cast(tf.strings.length(part), tf.int64)
            varying.append(lengths if part.shape.rank == 0 else tf.reduce_sum(lengths))
    return sum(varying, tf.constant(fixed, tf.int64))


@functools.cache
def _serving_functions() -> tuple[Function, Function, Function]:
    def look_up(table: tf.Tensor, offset: tf.Tensor) -> list[tf.Tensor]:
        missing = tf.raw_ops.OptionalFromValue(components=[tf.constant(0, tf.int64), tf.raw_ops.OptionalNone()])
        entry = tf.raw_ops.LookupTableFindV2(table_handle=table, keys=offset, default_value=missing)
        return list(
            tf.raw_ops.OptionalGetValue(optional=entry, output_types=[tf.int64, tf.variant], output_shapes=[[], []])
        )

    def advance(offset: tf.Tensor, _: tf.Tensor, handle: tf.Tensor, table: tf.Tensor) -> list[tf.Tensor]:
        kept, _ = look_up(table, offset)
        is_known = ((kept > 0) & (offset > 0)) | (offset < 0)
        length = tf.cond(is_known, lambda: kept, lambda: python_calls.call(handle, "length_at", [offset], tf.int64))
        # After the end or a `REST` chunk, the offset stays negative, because the prefetch may ask for more.
        return [tf.where(length > 0, offset + length, -1), offset, length, tf.not_equal(length, 0)]

    def open_elements(
        offset: tf.Tensor, length: tf.Tensor, _: tf.Tensor, handle: tf.Tensor, table: tf.Tensor
    ) -> list[tf.Tensor]:
        kept, elements = look_up(table, offset)
        return [
            tf.cond(
                tf.equal(kept, length),
                lambda: elements,
                lambda: python_calls.call(handle, "elements_at", [offset, length], tf.variant),
            )
        ]

    held = (python_calls.HANDLE, tf.TensorSpec([], tf.resource))
    return (
        trace(advance, (_NUMBER, _NUMBER, *held)).direct,
        trace(lambda *values: [values[-1]], _PLACE).direct,
        trace(open_elements, (*_PLACE, *held)).direct,
    )


def in_chunks(elements: tf.data.Dataset, length: int, *, is_checked: bool, is_copied: bool) -> tf.data.Dataset:
    """A dataset of chunks. With `is_checked`, reading it raises OversizeError before a chunk grows too large."""
    max_element_bytes = MAX_CHUNK_BYTES // length if is_checked and length > 1 else None
    spec = elements.element_spec
    parts = tuple(element_ops.flat_specs(spec))
    if is_even := element_ops.has_fixed_shapes(spec) and all(part.dtype != tf.string for part in parts):
        elements = building.copies_of(elements) if is_copied else elements
    else:
        measuring = _measuring(tuple(element_ops.leaf_specs(spec)), max_element_bytes, is_copied)
        elements = building.mapped(elements, measuring, one_thread=True)
    return building.mapped(element_ops.windows(elements, length), _from_windows(parts, is_even))


@functools.lru_cache(TRACES_KEPT)
def _measuring(leaves: tuple[Any, ...], max_bytes: int | None, is_copied: bool) -> Function:
    def body(*element: tf.Tensor) -> list[tf.Tensor]:
        size = bytes_held(leaves, element)
        if max_bytes is not None:
            tf.raw_ops.Assert(condition=size <= max_bytes, data=[_OVERSIZE])
        return [*(building.copied(leaves, element) if is_copied else element), size]

    return trace(body, leaves).direct


@functools.lru_cache(TRACES_KEPT)
def _from_windows(parts: tuple[tf.TensorSpec, ...], is_even: bool) -> Function:
    """A function that builds a chunk from one window per component. Uneven elements have one more window, of sizes."""

    def body(*windows: tf.Tensor) -> list[tf.Tensor]:
        columns = tuple(element_ops.from_variant(window, part) for window, part in zip(windows, parts, strict=False))
        elements = tf.data.Dataset.zip(columns) if len(columns) > 1 else columns[0]
        length = tf.raw_ops.DatasetCardinality(input_dataset=windows[0])
        if is_even:
            size = length * sum(TENSOR_OVERHEAD + part.shape.num_elements() * part.dtype.size for part in parts)
        else:
            size = tf.reduce_sum(element_ops.from_variant(windows[-1], _NUMBER).batch(length).get_single_element())
        return [elements._variant_tensor, length, size]

    return trace(body, (tf.TensorSpec([], tf.variant),) * (len(parts) + (not is_even))).direct
