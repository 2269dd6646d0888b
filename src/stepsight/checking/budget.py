"""Paces the measurements that cost more than a few microseconds."""

import time

# Whatever a sample costs, the gap to the next is at most this share of the steps so far. So a short run has some too.
LONGEST_GAP = 0.3


class Budget:
    def __init__(self, share: float, free_s: float = 0.0) -> None:
        """The work gets this share of the time. It may use `free_s` more, so that a short run is measured too."""
        self._share, self._free_s = share, free_s
        self._next_at = 0.0

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._next_at

    @property
    def wait_s(self) -> float:
        return self._next_at - time.monotonic()

    def __enter__(self) -> None:
        self._began = time.thread_time()

    def __exit__(self, *_: object) -> None:
        # Wall time would also count waits for a core, and a busy machine would get next to no measurements.
        spent = time.thread_time() - self._began
        free = min(spent, self._free_s)
        self._free_s -= free
        self._next_at = max(self._next_at, time.monotonic()) + (spent - free) / self._share
