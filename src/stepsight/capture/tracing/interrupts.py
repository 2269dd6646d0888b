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

    Yields the list of waiting signals. Signals without a Python handler are left alone, since native code may have one.
    """
    waiting: list[int] = []
    handlers: dict[int, Callable[..., Any]] = {}
    try:
        if threading.get_ident() == threading.main_thread().ident:
            for number in map(int, signal.valid_signals()):
                if callable(handler := signal.getsignal(number)):
                    handlers[number] = handler
                    signal.signal(number, lambda number, _: waiting.append(number))
        yield waiting
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        # Every handler runs, in order, even if one raises. Sending the signals again would notify asyncio twice.
        with ExitStack() as calls:
            for number in reversed(waiting):
                calls.callback(_handle, handlers[number], number)


def _handle(handler: Callable[..., Any], number: int) -> None:
    handler(number, sys._getframe())
