"""Lookup tables that a function has captured."""

from __future__ import annotations

import itertools
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import tensorflow as tf

_KEY_TYPES = (tf.string, tf.int64, tf.int32)
_VALUE_TYPES = (tf.int64, tf.string, tf.int32, tf.float32, tf.float64, tf.bool)
_STDERR = 2
_redirecting = threading.Lock()


@contextmanager
def suppressed_stderr() -> Iterator[None]:
    """Hide TensorFlow's log line for an op that we expect to fail. Use it only around one quick op."""
    with _redirecting, open(os.devnull, "wb") as nowhere:  # noqa: PTH123
        try:
            kept = os.dup(_STDERR)
        except OSError:
            yield
            return
        os.dup2(nowhere.fileno(), _STDERR)
        try:
            yield
        finally:
            os.dup2(kept, _STDERR)
            os.close(kept)


def is_frozen(handle: tf.Tensor) -> bool:
    """Whether a resource is a table that can never change.

    All table handles look alike, so we ask to remove no keys. Only a static table answers that it cannot remove.
    """
    for key_type in _KEY_TYPES:
        try:
            with suppressed_stderr():
                tf.raw_ops.LookupTableRemoveV2(table_handle=handle, keys=tf.zeros([0], key_type))
        except tf.errors.UnimplementedError:
            return True
        except tf.errors.OpError:
            continue
        break
    return False


def contents(handle: tf.Tensor) -> list[tuple[Any, Any]] | None:
    """A table's entries in key order, or None if it does not give them."""
    for key_type, value_type in itertools.product(_KEY_TYPES, _VALUE_TYPES):
        try:
            # An empty lookup checks both types safely. Exporting with the wrong ones would crash the process.
            nothing, default = tf.zeros([0], key_type), tf.zeros([], value_type)
            with suppressed_stderr():
                tf.raw_ops.LookupTableFindV2(table_handle=handle, keys=nothing, default_value=default)
            keys, values = tf.raw_ops.LookupTableExportV2(table_handle=handle, Tkeys=key_type, Tvalues=value_type)
        except tf.errors.OpError:
            continue
        return sorted(zip(keys.numpy().tolist(), values.numpy().tolist(), strict=True))
    return None
