"""Gathers the losses of several steps, and hands them over as floats once they have reached the host."""

import functools
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from stepsight.checking.compiled import tensors, transfer
from stepsight.checking.devices.read_queue import MAX_PENDING, ReadQueue

# A step leaves the CPU's caches cold, so reading one loss costs nearly as much as reading a dozen.
READING_PERIOD_S, READING_STEPS = 0.25, 24


class LateScalars:
    """They keep their order. One that cannot be read is left out."""

    def __init__(self, queue: ReadQueue, receive: Callable[[Any, float], None]) -> None:
        self._queue, self._receive = queue, receive
        self._gathered: deque[tuple[Any, Any]] = deque(maxlen=MAX_PENDING)
        self._due_at, self._due_length = 0.0, 0

    def add(self, key: Any, scalar: Any) -> None:
        self._gathered.append((key, scalar))
        if len(self._gathered) >= self._due_length or time.monotonic() > self._due_at:
            self.flush()
        if self._queue.pending:
            self._queue.poll()

    def flush(self, *, is_device_idle: bool = False) -> None:
        """Those that cannot be copied without waiting are kept until the script itself has waited for the device."""
        self._due_at, self._due_length = time.monotonic() + READING_PERIOD_S, READING_STEPS
        if not self._gathered:
            return
        first = self._gathered[0][1]
        must_wait = tensors.is_torch_tensor(first) and not first.is_cpu and not transfer.copy_for(first)
        if must_wait and not is_device_idle:
            return
        keys, scalars = zip(*self._gathered, strict=True)
        self._gathered.clear()
        if not self._queue.pending and (losses := tensors.tf_floats_at_hand(scalars)):
            for key, loss in zip(keys, losses, strict=True):
                self._receive(key, loss)
            return
        values = [tensors.to_numpy(one) for one in scalars] if must_wait else scalars
        transfer.read(self._queue, values, functools.partial(self._hand_over, keys))

    def _hand_over(self, keys: tuple[Any, ...], arrays: transfer.Arrays) -> None:
        for key, array in zip(keys, arrays, strict=True):
            if array is not None and array.size == 1:
                self._receive(key, float(array.item()))
