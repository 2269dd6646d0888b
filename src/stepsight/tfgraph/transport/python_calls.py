"""Python objects that a dataset's graph calls, kept for exactly as long as TensorFlow keeps the dataset.

A closure would die with the Python dataset, though `from_tensor_slices([ds])` and the like hold only its tensor. So the
graph captures a handle in memory that NumPy owns, and the object goes when TensorFlow lets go of that memory.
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

from stepsight.tfgraph.functions.traced_function import Function, trace

HANDLE = tf.TensorSpec([1], tf.int64)
_ALIGNMENT = 64
_QUIET_SECONDS = 0.05
_MAX_EXIT_SECONDS = 10

_hosted: dict[int, Any] = {}
_numbers = itertools.count()
_running: set[object] = set()
_last_call = 0.0


def host(value: object) -> tf.Tensor:
    """A handle for `call`. The value must not refer to it, nor to a dataset that captures it."""
    memory = np.zeros(2 * _ALIGNMENT, np.uint8)
    handle = memory[-memory.ctypes.data % _ALIGNMENT :][:8].view(np.int64)
    handle[0] = number = next(_numbers)
    _hosted[number] = value
    weakref.finalize(memory, _hosted.pop, number).atexit = False
    return tf.experimental.dlpack.from_dlpack(handle.__dlpack__())


def call(handle: tf.Tensor, method: str, arguments: Sequence[tf.Tensor], result: tf.DType) -> tf.Tensor:
    """In a function that is being traced: call a method of the hosted object, with scalars in and one scalar out."""
    return _caller(method, tuple(argument.dtype for argument in arguments), result).called_on([handle, *arguments])[0]


@functools.cache
def _caller(method: str, dtypes: tuple[tf.DType, ...], result: tf.DType) -> Function:
    """Kept for good, and with it the callback that TensorFlow registers."""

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
        # Only the slower of the two can return a dataset.
        function: Callable[..., tf.Tensor] = tf.py_function if result == tf.variant else tf.numpy_function
        returned = function(in_python, values, result)
        returned.set_shape([])
        return [returned]

    with tf.init_scope():
        return trace(body, (HANDLE, *(tf.TensorSpec([], dtype) for dtype in dtypes)))


@atexit.register
def _let_prefetching_finish() -> None:
    """A thread of TensorFlow's that is inside Python when the interpreter ends aborts the process."""
    deadline = time.monotonic() + _MAX_EXIT_SECONDS
    while _hosted and time.monotonic() < deadline and (_running or time.monotonic() < _last_call + _QUIET_SECONDS):
        time.sleep(_QUIET_SECONDS / 5)
