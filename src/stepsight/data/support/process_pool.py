"""Forked processes that run one function, for Python code that holds the GIL.

A fork has the function and its data without pickling them, and does not start the user's script again. The standard
pools would print tracebacks on Ctrl-C, show up among the script's own children, and outlive a killed parent.
"""

import fcntl
import os
import queue
import signal
import stat
import sys
import weakref
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import NamedTuple, NoReturn

from stepsight.patching.quiet import ignoring_warnings

CAN_FORK = sys.platform == "linux"
"""On macOS, system libraries crash in a forked child."""
_PARENT_CHECK_S = 1.0


class WorkerFailedError(Exception):
    """The function raised, or its process died or hung. The caller should run the function itself."""


class _Worker(NamedTuple):
    pid: int
    connection: Connection


class ProcessPool:
    """Any number of threads may call it. Its processes end with `close`, with the pool itself, or with the parent."""

    def __init__(self, function: Callable[[bytes], bytes], size: int, prepare: Callable[[], object] = bool) -> None:
        """`prepare` runs once in each new process."""
        self.size, self.is_broken = size, False
        self._idle: queue.SimpleQueue[_Worker] = queue.SimpleQueue()
        workers: list[_Worker] = []
        self.close = weakref.finalize(self, _end, workers, os.getpid())
        for _ in range(size):
            workers.append(_start(function, prepare))
            self._idle.put(workers[-1])

    def call(self, argument: bytes, timeout_s: float) -> bytes:
        """The timeout is for a child that inherited a held lock, and so would never answer."""
        worker = self._idle.get()
        try:
            if self.is_broken or not self.close.alive:
                raise WorkerFailedError
            worker.connection.send_bytes(argument)
            if not worker.connection.poll(timeout_s):
                raise TimeoutError
            if not worker.connection.recv_bytes():
                raise WorkerFailedError
            return worker.connection.recv_bytes()
        except (OSError, EOFError):
            self.is_broken = True
            raise WorkerFailedError from None
        except KeyboardInterrupt:
            # The answer is still on its way, and the next call would take it for its own.
            self.is_broken = True
            raise
        finally:
            self._idle.put(worker)


def _start(function: Callable[[bytes], bytes], prepare: Callable[[], object]) -> _Worker:
    ours, theirs = Pipe()
    parent = os.getpid()
    for stream in (sys.stdout, sys.stderr):
        with suppress(AttributeError, OSError, ValueError):
            stream.flush()
    # Python and JAX warn of forking beside threads. The timeout of `call` covers that.
    with ignoring_warnings():
        pid = os.fork()
    if not pid:
        _serve(function, prepare, theirs, parent)
    theirs.close()
    return _Worker(pid, ours)


def _serve(
    function: Callable[[bytes], bytes], prepare: Callable[[], object], connection: Connection, parent: int
) -> NoReturn:
    try:
        signal.set_wakeup_fd(-1)
        # The script's handlers, which may save a checkpoint, are for its own process.
        for number in signal.valid_signals():
            if callable(signal.getsignal(number)):
                signal.signal(number, signal.SIG_IGN)
        for descriptor in set(map(int, os.listdir("/proc/self/fd"))) - {0, 1, 2, connection.fileno()}:  # noqa: PTH208
            with suppress(OSError):
                _let_go_of(descriptor)
        prepare()
        while os.getppid() == parent:
            if connection.poll(_PARENT_CHECK_S):
                argument = connection.recv_bytes()
                try:
                    result = function(argument)
                except Exception:
                    connection.send_bytes(b"")
                else:
                    connection.send_bytes(b"1")
                    connection.send_bytes(result)
    finally:
        os._exit(0)


def _let_go_of(descriptor: int) -> None:
    """When the script closes a pipe, a socket or a locked file, no copy of ours may keep it open."""
    mode, flags = os.fstat(descriptor).st_mode, fcntl.fcntl(descriptor, fcntl.F_GETFL)
    if stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode):
        other = os.open(os.devnull, os.O_RDWR)
    elif stat.S_ISREG(mode) and not flags & os.O_WRONLY:
        other = os.open(f"/proc/self/fd/{descriptor}", flags & (os.O_RDWR | os.O_APPEND))
        os.lseek(other, os.lseek(descriptor, 0, os.SEEK_CUR), os.SEEK_SET)
    else:
        return
    os.dup2(other, descriptor, inheritable=False)
    os.close(other)


def _end(workers: list[_Worker], owner: int) -> None:
    """A thread may still be reading a connection, so each is closed only when it is collected."""
    for worker in workers if os.getpid() == owner else ():
        with suppress(OSError):
            # If the script has reaped it, its id may be another process's by now.
            if not os.waitpid(worker.pid, os.WNOHANG)[0]:
                os.kill(worker.pid, signal.SIGKILL)
                os.waitpid(worker.pid, 0)
