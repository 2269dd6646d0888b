"""The witness process of `signal_relay`. A bare interpreter runs this source, so it imports nothing of ours."""

import os
import signal
from contextlib import suppress

LAUNCHER = 1
"""Standard output is a socket to the launcher."""


def witness(numbers: list[int], script: int) -> None:
    """Report each signal as a byte, and answer each zero byte with one, after the signals that came before it."""
    for number in numbers:
        signal.signal(number, lambda number, _: _tell(number))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, numbers)
    with suppress(ConnectionError):
        while os.read(LAUNCHER, 1):
            _tell(0)
    # The socket closes first only if the launcher got SIGKILL, and that signal was meant for the script.
    os.kill(script, signal.SIGKILL)


def _tell(number: int) -> None:
    with suppress(ConnectionError):
        os.write(LAUNCHER, bytes([number]))
