"""Routes a dataset's elements through Python as records of bytes, so that a store can save or replace them."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator

import tensorflow as tf

from stepsight.data.analysis.purity import pure
from stepsight.tfgraph import building
from stepsight.tfgraph.transport import packing

Compute = Callable[[], Iterator[bytes]]
RecordStore = Callable[[Compute], Iterator[bytes]]
"""Yields one pass of records: its own, or those that it computes."""


def through(
    store: RecordStore, elements: tf.data.Dataset, like: tf.data.Dataset, max_elements: int = 64
) -> tf.data.Dataset:
    """A dataset that yields `elements` by way of the store, and has the spec, cardinality and options of `like`."""
    # The generator below blocks a thread of TensorFlow's shared pool while it waits, and that may be the only one.
    options = tf.data.Options()
    options.threading.private_threadpool_size = elements.options().threading.private_threadpool_size or _threads()
    size = packing.elements_per_record(elements.element_spec, max_elements)
    records = packing.packed(elements, size).with_options(options)

    def one_pass() -> Iterator[bytes | tf.errors.OpError]:
        held: list[bytes] = []
        given = 0
        try:
            # Stay one record ahead: the consumer may never ask for the end, and the store must reach it to finish.
            for record in store(records.as_numpy_iterator):
                yield from held
                held, given = [record], given + size
            yield from held
        except tf.errors.OpError:
            yield from held
            # A bad element failed its whole record, and the store keeps nothing. A later ignore_errors must still get
            # every good element, so the rest of the pass is read one element at a time.
            yield from _with_errors(packing.packed(elements.skip(given), 1).with_options(options))

    @pure
    def start() -> Iterator[bytes]:
        # Unlike a generator, a `map` can continue after it has raised.
        return map(_raise_errors, one_pass())

    stream = tf.data.Dataset.from_generator(start, output_signature=tf.TensorSpec([], tf.string))
    restored = building.with_cardinality_of(like, packing.unpacked(stream, like.element_spec))
    return restored.with_options(like.options())


def _with_errors(records: tf.data.Dataset) -> Iterator[bytes | tf.errors.OpError]:
    iterator = iter(records)
    while True:
        try:
            yield next(iterator).numpy()
        except StopIteration:
            return
        except tf.errors.OpError as error:
            yield error


def _raise_errors(item: bytes | tf.errors.OpError) -> bytes:
    if isinstance(item, bytes):
        return item
    # TensorFlow turns a ValueError back into InvalidArgumentError.
    raise ValueError(item.message) if isinstance(item, tf.errors.InvalidArgumentError) else item


def _threads() -> int:
    return max(4, os.cpu_count() or 1)
