"""Lets a forked child exit, once PyTorch's profiler has run in its parent.

Kineto keeps a thread waiting on a condition variable. A child inherits the variable without the thread, and the C++
destructor that runs at its exit waits for that thread for ever.
"""

import ctypes
import functools

from stepsight.patching.guard import Guard


@functools.cache
def skip_native_destructors_in_children() -> None:
    """Python still shuts down in full, and C's files are flushed. The child then leaves by `_exit`."""
    libc = ctypes.CDLL(None)
    # Only glibc tells an exit handler the status.
    if not hasattr(libc, "on_exit"):
        return
    on_exit, leave, at_exit, flush = libc.on_exit, libc["_exit"], libc["__cxa_atexit"], libc.fflush

    def register() -> None:
        # The last to be registered runs first.
        on_exit(leave, None)
        at_exit(flush, None, None)

    Guard(lambda _: None).in_forked_child(register)
