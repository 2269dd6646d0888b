"""Lets a dataset's graph call Python objects, and keeps them alive for exactly as long as TensorFlow keeps the dataset.

A closure would be freed with the Python dataset, but `from_tensor_slices([ds])` and the like hold only its tensor. So
the graph captures a handle in memory that NumPy owns, and the object is freed when TensorFlow releases that memory.
"""

from __future__ import annotations

import atexit
import functools
import itertools
import time
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.ops.resource_variable_ops import ResourceVariable

from stepsight.tfgraph.functions.traced_function import Function, trace

HANDLE = tf.TensorSpec([1], tf.int64)
_ALIGNMENT = 64
"""TensorFlow uses memory without copying it only at this alignment."""
_QUIET_SECONDS = 0.05
"""At exit, prefetching counts as finished after this long without a call."""
_MAX_EXIT_SECONDS = 10

_hosted: dict[int, Any] = {}
_numbers = itertools.count()
_running: set[object] = set()
_last_call = 0.0


def host(value: object) -> tf.Tensor:
    """A handle for `call`. The value must not refer to the handle, or to a dataset that captures it."""
    memory = np.zeros(2 * _ALIGNMENT, np.uint8)
    handle = memory[-memory.ctypes.data % _ALIGNMENT :][:8].view(np.int64)
    handle[0] = number = next(_numbers)
    _hosted[number] = value
    weakref.finalize(memory, _hosted.pop, number).atexit = False
    return tf.experimental.dlpack.from_dlpack(handle.__dlpack__())


def shared_counter() -> tf.Variable:
    """An integer that the graph and Python both update. A strategy's scope would mirror a plain tf.Variable."""
    return ResourceVariable(0, dtype=tf.int64, trainable=False)


def call(handle: tf.Tensor, method: str, arguments: Sequence[tf.Tensor], result: tf.DType) -> tf.Tensor:
    """Add a call to a method of the hosted object to the function that is being traced.

    It takes and returns scalars.
    """
    return _caller(method, tuple(argument.dtype for argument in arguments), result).called_on([handle, *arguments])[0]


@functools.cache
def _caller(method: str, dtypes: tuple[tf.DType, ...], result: tf.DType) -> Function:
    """Cached forever, which also keeps alive the callback that TensorFlow registers."""

    def in_python(handle: Any, *arguments: Any) -> Any:
        global _last_call
        _running.add(turn := object())
        try:
            values = (a.numpy() if tf.is_tensor(a) else a for a in (handle, *arguments))
            # Eager ops would otherwise prefer a GPU, to which a dataset cannot be copied.
            with tf.device("CPU:0"):
                return getattr(_hosted[int(next(values)[0])], method)(*values)
        finally:
            _last_call = time.monotonic()
            _running.discard(turn)

    def body(*values: tf.Tensor) -> list[tf.Tensor]:
        # py_function is slower than numpy_function, but only it can return a dataset.
        function: Callable[..., tf.Tensor] = tf.py_function if result == tf.variant else tf.numpy_function
        returned = function(in_python, values, result)
        returned.set_shape([])
        return [returned]

    with tf.init_scope():
        return trace(body, (HANDLE, *(tf.TensorSpec([], dtype) for dtype in dtypes)))


@atexit.register
def _let_prefetching_finish() -> None:
    """Wait for running calls, because a TensorFlow thread that is inside Python at exit aborts the process."""
    deadline = time.monotonic() + _MAX_EXIT_SECONDS
    while _hosted and time.monotonic() < deadline and (_running or time.monotonic() < _last_call + _QUIET_SECONDS):
        time.sleep(_QUIET_SECONDS / 5)
