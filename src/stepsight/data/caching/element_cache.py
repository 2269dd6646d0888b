"""Remembers what pure maps made of each row, by the row's own bytes, for maps that come after a shuffle or a repeat.

The shuffle stays where it is and goes on holding raw rows. So the order is the same, a bad row fails at its own place,
and a pass that stops early does no more work than the original's.
"""

from __future__ import annotations

import errno
import hashlib
import os
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any, Protocol

import numpy as np
import tensorflow as tf
from tensorflow.python.ops.resource_variable_ops import ResourceVariable

from stepsight.data.caching.budget import Account
from stepsight.data.caching.watching import Names, Watch
from stepsight.data.support.logs import log
from stepsight.model.units import file_size
from stepsight.tfgraph import building, element_ops
from stepsight.tfgraph.element_ops import Row
from stepsight.tfgraph.functions.traced_function import Function, specs_of, trace
from stepsight.tfgraph.transport import chunks, packing, python_calls

_ROWS_PER_GRANT = 32
"""Python is asked for the budget once for about so many rows."""


class Store(Protocol):
    """`find` and `keep` add ops to the function that is being traced; `handle` stands for the store in it."""

    def find(self, handle: tf.Tensor, key: tf.Tensor) -> tuple[tf.Tensor, Row]: ...
    def open(self, found: Row) -> Row: ...
    def keep(self, handle: tf.Tensor, key: tf.Tensor, row: Row) -> None: ...
    def clear(self) -> None: ...


class InMemory:
    """A table inside TensorFlow, so that finding a row needs no Python."""

    def __init__(self, spec: Any, account: Account) -> None:
        self._spec, self._account = spec, account
        self._table = tf.raw_ops.AnonymousMutableHashTable(key_dtype=tf.int64, value_dtype=tf.variant)
        # Not tf.Variable, which a strategy's scope would mirror. `granted` is negative once the budget is used up.
        self._wanted, self._granted = (ResourceVariable(0, dtype=tf.int64, trainable=False) for _ in range(2))
        self._lock = threading.Lock()

    def find(self, handle: tf.Tensor, key: tf.Tensor) -> tuple[tf.Tensor, Row]:
        types = [part.dtype for part in element_ops.flat_specs(self._spec)]
        blanks = [tf.raw_ops.OptionalNone() if dtype == tf.variant else tf.zeros([], dtype) for dtype in types]
        missing = tf.raw_ops.OptionalFromValue(components=[tf.constant(False), tf.constant(""), *blanks])
        entry = tf.raw_ops.LookupTableFindV2(table_handle=self._table, keys=_hashed(key), default_value=missing)
        is_there, its_key, *row = tf.raw_ops.OptionalGetValue(
            optional=entry, output_types=[tf.bool, tf.string, *types], output_shapes=[[], [], *[None] * len(types)]
        )
        return is_there & tf.equal(its_key, key), row

    def open(self, found: Row) -> Row:
        return found

    def keep(self, handle: tf.Tensor, key: tf.Tensor, row: Row) -> None:
        size = chunks.bytes_held(self._spec, row) + chunks.bytes_held(tf.TensorSpec([], tf.string), [key])
        wanted, granted = (
            self._wanted.assign_add(size + chunks.TENSOR_OVERHEAD).read_value(),
            self._granted.read_value(),
        )
        fits = tf.cond(
            (wanted > granted) & (granted >= 0),
            lambda: python_calls.call(handle, "grant", [wanted, size], tf.bool),
            lambda: wanted <= granted,
        )

        def insert() -> tf.Tensor:
            key_copy = tf.raw_ops.DeepCopy(x=key)
            entry = tf.raw_ops.OptionalFromValue(components=[fits, key_copy, *row])
            tf.raw_ops.LookupTableInsertV2(table_handle=self._table, keys=_hashed(key), values=entry)
            return fits

        tf.cond(fits, insert, lambda: fits)

    def grant(self, wanted: int, row_bytes: int) -> bool:
        with self._lock:
            lacking = int(wanted) - self._account.held
            spare = int(min(_ROWS_PER_GRANT * row_bytes, self._account.room() / 8))
            fits = lacking <= 0 or self._account.take(max(lacking, spare))
            if not fits and int(self._granted) >= 0:
                log.warning("the memory budget is used up at %s; no more rows are kept", file_size(self._account.held))
            self._granted.assign(self._account.held if fits else -1)
            return fits

    def clear(self) -> None:
        keys, _ = tf.raw_ops.LookupTableExportV2(table_handle=self._table, Tkeys=tf.int64, Tvalues=tf.variant)
        with self._lock:
            tf.raw_ops.LookupTableRemoveV2(table_handle=self._table, keys=keys)
            self._wanted.assign(0)
            self._granted.assign(0)
            self._account.release()


class OnDisk:
    """A file without a name, which the system removes however the process ends."""

    def __init__(self, spec: Any, folder: Path) -> None:
        self._spec, self._folder = spec, folder
        self._file: IO[bytes] | None = None
        self._places: dict[bytes, tuple[int, int]] = {}
        self._end, self._is_full = 0, False
        self._lock = threading.Lock()

    def find(self, handle: tf.Tensor, key: tf.Tensor) -> tuple[tf.Tensor, Row]:
        record = python_calls.call(handle, "read", [key], tf.string)
        return tf.not_equal(record, ""), [record]

    def open(self, found: Row) -> Row:
        return packing.from_text(self._spec, found[0])

    def keep(self, handle: tf.Tensor, key: tf.Tensor, row: Row) -> None:
        python_calls.call(handle, "write", [key, packing.as_text(self._spec, row)], tf.bool)

    def read(self, key: bytes) -> Any:
        start, length = self._places.get(hashlib.sha256(key).digest(), (0, 0))
        record = os.pread(self._file.fileno(), length, start) if self._file and length else b""
        # Bare bytes would lose their trailing zeros on the way through NumPy.
        return np.array(record if len(record) == length else b"", object)

    def write(self, key: bytes, record: bytes) -> bool:
        with self._lock:
            try:
                if not self._is_full:
                    self._append(hashlib.sha256(key).digest(), record)
            except OSError as error:
                log.warning("cannot write the cache in %s (%s); no more rows are kept", self._folder, error.strerror)
                self._is_full = True
            return not self._is_full

    def _append(self, digest: bytes, record: bytes) -> None:
        if self._file is None:
            self._folder.mkdir(parents=True, exist_ok=True)
            self._file = tempfile.TemporaryFile(dir=self._folder, buffering=0)  # noqa: SIM115
        if os.pwrite(self._file.fileno(), record, self._end) < len(record):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        self._places[digest] = self._end, len(record)
        self._end += len(record)

    def clear(self) -> None:
        # The space is not used again, since another thread may be reading from it.
        self._places = {}


class _Refresher:
    def __init__(self, store: Store, watch: Watch) -> None:
        self._store, self._watch, self._lock = store, watch, threading.Lock()

    def start_pass(self) -> bool:
        with self._lock:
            if has_changed := self._watch.has_changed():
                log.info("a source file has changed, so its cache is filled again")
                self._store.clear()
            return has_changed


def remembering(
    maps: Sequence[Function], store: Store, watch: Watch | None = None, names: Sequence[Sequence[Names]] = ()
) -> Function:
    """The maps in turn, as one function that looks in the store first. `names` has an entry for each, if watched."""
    spec = maps[-1].output_spec

    def body(*values: tf.Tensor) -> Row:
        *given, handle = values
        key = _as_bytes(given)
        is_known, found = store.find(handle, key)

        def compute() -> Row:
            row = list(given)
            for index, function in enumerate(maps):
                if index:
                    # Or TensorFlow would regroup arithmetic across two maps, and drop an op that fails if the next
                    # map does not use its result.
                    row = building.copied(maps[index - 1].output_spec, row)
                if watch is not None:
                    watch.note(names[index], row)
                row = function.called_on(row)
            # A slice would keep the whole tensor that it was cut from.
            store.keep(handle, key, row := building.copied(spec, row))
            return row

        results = tf.nest.flatten(tf.cond(is_known, lambda: store.open(found), compute))
        for result, part in zip(results, element_ops.flat_specs(spec), strict=True):
            result.set_shape(part.shape)
        return list(results)

    function = trace(body, (*specs_of(maps[0].arguments), python_calls.HANDLE), spec, part_of=maps[-1])
    return function.bound(python_calls.host(store))


def checked_each_pass(rows: tf.data.Dataset, store: Store, watch: Watch) -> tf.data.Dataset:
    """The same rows. Whenever a pass over them starts, the store is emptied if one of its files has changed."""

    def check(_: tf.Tensor, handle: tf.Tensor) -> Row:
        python_calls.call(handle, "start_pass", [], tf.bool)
        return [tf.data.Dataset.range(0)._variant_tensor]

    opener = trace(check, (tf.TensorSpec([], tf.int64), python_calls.HANDLE)).direct.bound(
        python_calls.host(_Refresher(store, watch))
    )
    start = building.no_rows(rows.element_spec, opener).apply(tf.data.experimental.assert_cardinality(0))
    start = building.standing_for(start, "Restructure", "check", start)
    return building.standing_for(rows, "Restructure", "watch", start.concatenate(rows))


def _as_bytes(row: Row) -> tf.Tensor:
    if len(row) == 1 and row[0].dtype == tf.string and row[0].shape.rank == 0:
        return row[0]
    return tf.io.serialize_tensor(tf.stack([tf.io.serialize_tensor(tensor) for tensor in row]))


def _hashed(key: tf.Tensor) -> tf.Tensor:
    return tf.strings.to_hash_bucket_fast(key, 2**63 - 1)
