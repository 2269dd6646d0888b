"""Keeps what a training left unread when it ended, for the next training's polls or for the exit of the process."""

import functools
import threading
import time
from collections.abc import Callable

from stepsight.checking.checker import Checker
from stepsight.checking.devices import read_queue
from stepsight.checking.devices.read_queue import ReadQueue


class _Leftover:
    """What a queue holds now. If its training goes on, more comes, and the queue may never be empty."""

    def __init__(self, queue: ReadQueue) -> None:
        self.queue, self.thread, self.is_read = queue, threading.get_ident(), False
        # A NaN among the last losses queues a search of the data, so the mark goes to the back once more.
        queue.then(lambda: queue.then(self._mark))

    def is_ready(self) -> bool:
        if not self.is_read:
            self.queue.poll()
            # A full queue has dropped the mark.
            self.is_read |= self.queue.is_empty
        return self.is_read

    def _mark(self) -> None:
        self.is_read = True


class Leftovers:
    """No thread of ours polls them: asking about a CUDA event there could break a graph that the script captures."""

    def __init__(self) -> None:
        self._left: list[_Leftover] = []

    def add(self, queue: ReadQueue) -> None:
        if not queue.is_empty:
            self._left = [*(one for one in self._left if not one.is_read), _Leftover(queue)]

    def then(self, queue: ReadQueue, function: Callable[[], object]) -> None:
        """Makes a new training's queue begin with the function, once the earlier trainings have been read."""
        for one in self._own():
            queue.then(lambda: None, after=one)
        queue.then(function)

    def poll(self) -> None:
        if all(one.is_ready() for one in self._own()):
            self._left = [one for one in self._left if not one.is_read]

    def finish(self) -> None:
        """Only for the exit of the process, since it waits. What has not come within `PATIENCE_S` is given up."""
        deadline, left, self._left = time.monotonic() + read_queue.PATIENCE_S, self._left, []
        for one in left:
            one.queue.wait(deadline - time.monotonic())

    def forget_parent(self) -> None:
        self._left = []

    def _own(self) -> list[_Leftover]:
        """A queue has no lock, and another thread may go on with its training."""
        return [one for one in self._left if one.thread == threading.get_ident()]


@functools.cache
def leftovers_of(checker: Checker) -> Leftovers:
    leftovers = Leftovers()
    checker.guard.in_forked_child(leftovers.forget_parent)
    return leftovers
