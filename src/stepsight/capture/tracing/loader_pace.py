"""Estimates how long a DataLoader's workers need for a batch.

Workers are other processes and leave nothing in the trace, and a short capture may use only batches that they made
earlier. So we read their queue between steps instead. When in doubt, we underestimate.
"""

import time
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

# Saving a capture waits this long at most for batches that the workers have begun.
MAX_WAIT_S = 3.0
POLL_S = 0.002


class _Queue(NamedTuple):
    at: float
    requested: int
    made: int
    workers: int


class LoaderPace:
    def __init__(self) -> None:
        self._iterator: weakref.ref[Any] | None = None
        self._last: _Queue | None = None
        self._busy_s = 0.0
        """Summed over the workers, since they last had nothing to do."""
        self._made = 0
        self._batches_per_step = 0

    def watch(self, iterator: object) -> None:
        """Any iterator but that of a DataLoader with workers is ignored."""
        if hasattr(iterator, "_tasks_outstanding") and self._watched() is None:
            self._iterator = weakref.ref(iterator)
            self._last, self._busy_s, self._made = self._queue(), 0.0, 0

    def step_ended(self) -> None:
        before = self._last
        if not self._poll():
            self._busy_s, self._made = 0.0, 0
        # Each fetch requests one more batch.
        self._batches_per_step = self._last.requested - before.requested if before and self._last else 0

    def step_ms(self, is_interrupted: Callable[[], bool]) -> float | None:
        """The time that the workers together need for one step's batches. It waits briefly for pending batches."""
        if self._last is None or self._batches_per_step <= 0:
            return None
        deadline = time.perf_counter() + MAX_WAIT_S
        while (unfinished := self._poll()) and time.perf_counter() < deadline and not is_interrupted():
            time.sleep(POLL_S)
        if self._last is None or not self._made + unfinished:
            return None
        return 1000 * self._busy_s / (self._made + unfinished) / self._last.workers * self._batches_per_step

    def _poll(self) -> int:
        """Returns how many workers have been busy throughout since the last poll."""
        last, now = self._last, self._queue()
        self._last = now
        # Persistent workers count from zero in each epoch. Until each has made a batch, some may still be starting.
        if last is None or now is None or now.requested < last.requested or last.made < last.workers:
            return 0
        busy = max(min(last.requested - now.made, now.workers), 0)
        self._busy_s += busy * (now.at - last.at)
        self._made += now.made - last.made
        return busy

    def _watched(self) -> Any:
        """Compare the result with None. `bool` would ask for its length, which a stream does not have."""
        return None if self._iterator is None else self._iterator()

    def _queue(self) -> _Queue | None:
        iterator = self._watched()
        try:
            # A worker whose stream has ended never answers its pending requests.
            if not all(iterator._workers_status):
                return None
            unfinished = iterator._tasks_outstanding - iterator._data_queue.qsize()
            return _Queue(
                time.perf_counter(), iterator._send_idx, iterator._send_idx - unfinished, iterator._num_workers
            )
        except (AttributeError, NotImplementedError, OSError, ValueError):
            # The iterator is gone, or this is macOS, where a queue between processes cannot tell its size.
            return None
