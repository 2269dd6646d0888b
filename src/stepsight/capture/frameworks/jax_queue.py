"""Estimates until when the device is busy with training steps that JAX has queued.

JAX runs dozens of steps ahead of the device. Whatever next needs a result waits for all of them, and an evaluation or a
checkpoint would be blamed for that. This only asks whether results are ready. It never waits for one.
"""

import collections
import math
import time
from typing import Any

# More than JAX lets a loop queue.
MAX_QUEUED = 256
# Only a result this small is held on to, so that no memory is kept from the program.
MAX_RESULT_SIZE = 16
# Steps vary. Taking some of an evaluation for training is the smaller mistake, since the reverse gives wrong advice.
MARGIN = 1.25
# A burst of steps lasts until the queue is empty. One may seem too quick, if the host was held up as it began.
KEPT_BURSTS = 5


class DeviceQueue:
    def __init__(self, jax: Any) -> None:
        self._jax = jax
        self._results: collections.deque[Any] = collections.deque(maxlen=MAX_QUEUED)
        self._busy_since = 0.0
        self._finished = 0
        """Steps since the device last had nothing to do."""
        self._measured_s = math.inf
        """How long the device needs for a step, if some of this burst have finished while others were queued."""
        self._bursts_s: collections.deque[float] = collections.deque(maxlen=KEPT_BURSTS)
        """The same for the latest bursts, or an upper bound."""
        self._step_s = 0.0

    def step_queued(self, outputs: object) -> float:
        """Returns when the device will probably have finished this step, by `time.monotonic()`."""
        now, results = time.monotonic(), self._results
        had_work = bool(results)
        while results and _is_ready(results[0]):
            results.popleft()
            self._finished += 1
        if not results:
            if had_work:
                # The device may have idled since.
                self._bursts_s.append(min(self._measured_s, (now - self._busy_since) / self._finished))
                self._step_s = sorted(self._bursts_s)[len(self._bursts_s) // 2]
            self._busy_since, self._finished, self._measured_s = now, 0, math.inf
        elif self._finished > 1:
            # The first may have been nearly done when we heard of it.
            self._step_s = self._measured_s = (now - self._busy_since) / (self._finished - 1)
        if (result := self._small_result(outputs)) is not None:
            results.append(result)
        return now + len(results) * self._step_s * (MARGIN if len(results) > 2 else 1)

    def _small_result(self, outputs: object) -> Any:
        """The loss, usually. It tends to come first or last, and a large state in between is not searched."""
        for part in outputs[::-1] if type(outputs) is tuple else (outputs,):
            values = part.values() if type(part) is dict else (part,)
            for value in values:
                # `isinstance` and `size` run Python code, which costs more than all the rest.
                if type(value).__name__ == "ArrayImpl" and math.prod(value.aval.shape) <= MAX_RESULT_SIZE:
                    return value
        # A wrapper such as Flax's hides the results in types of its own.
        leaves = self._jax.tree_util.tree_leaves(outputs)
        return next((one for one in leaves if isinstance(one, self._jax.Array) and one.size <= MAX_RESULT_SIZE), None)


def _is_ready(result: Any) -> bool:
    try:
        return bool(result.is_ready())
    except RuntimeError:
        # It was donated to a later step, so nothing more can be learned from it.
        return True
