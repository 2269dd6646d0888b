"""Holds back the program's signal handlers while a profiler starts or stops."""

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any


@contextmanager
def interrupts_deferred() -> Iterator[list[int]]:
    """A handler that raised or exited in the middle would leave the profiler on, or half a file.

    Gives the signals that are waiting. Those without a handler in Python are left alone: native code may have one.
    """
    waiting: list[int] = []
    handlers: dict[int, Callable[..., Any]] = {}
    try:
        if threading.current_thread() is threading.main_thread():
            for number in map(int, signal.valid_signals()):
                if callable(handler := signal.getsignal(number)):
                    handlers[number] = handler
                    signal.signal(number, lambda number, _: waiting.append(number))
        yield waiting
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        # Each runs, in order, even if an earlier one raises. Raising the signals again would tell asyncio twice.
        with ExitStack() as calls:
            for number in reversed(waiting):
                calls.callback(_handle, handlers[number], number)


def _handle(handler: Callable[..., Any], number: int) -> None:
    handler(number, sys._getframe())
