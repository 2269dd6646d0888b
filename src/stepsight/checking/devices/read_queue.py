"""Puts work off until the values that it needs have reached the host."""

import time
from collections import deque
from collections.abc import Callable
from typing import Protocol

# The host runs only a few steps ahead of a GPU. More than this means that the device is stuck.
MAX_PENDING = 4096
# A step that waits for a host which has died never ends.
PATIENCE_S = 3.0


class Pending(Protocol):
    def is_ready(self) -> bool:
        """It never waits."""


class ReadQueue:
    """Functions are called in the order in which they were added, on the thread that adds or polls."""

    def __init__(self) -> None:
        self.pending: deque[tuple[Pending | None, Callable[[], object]]] = deque()

    @property
    def is_empty(self) -> bool:
        return not self.pending

    @property
    def is_full(self) -> bool:
        return len(self.pending) >= MAX_PENDING

    def then(self, function: Callable[[], object], *, after: Pending | None = None) -> None:
        """Calls the function once `after` and all that came before are ready. A full queue drops it."""
        if not self.pending and (after is None or after.is_ready()):
            function()
        elif not self.is_full:
            self.pending.append((after, function))

    def take_over(self, other: "ReadQueue") -> None:
        while other.pending:
            after, function = other.pending.popleft()
            self.then(function, after=after)

    def poll(self) -> None:
        pending = self.pending
        while pending and ((after := pending[0][0]) is None or after.is_ready()):
            pending.popleft()[1]()

    def wait(self, timeout_s: float) -> None:
        """Only for an idle device, or the exit of the process. What has not come in time stays in the queue."""
        deadline = time.monotonic() + timeout_s
        self.poll()
        while self.pending and time.monotonic() < deadline:
            time.sleep(0.001)
            self.poll()
