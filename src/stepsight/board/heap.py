"""Returns freed memory to the operating system, which glibc does not do by itself.

A growing series moves to ever larger arrays, and each move leaves a hole that is too small for the next. Left alone,
those holes stay resident, and so do the points of deleted runs.
"""

import ctypes
import threading
import time

from stepsight.runs.loading.catalog import Catalog

M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_THRESHOLD, M_ARENA_MAX = -1, -2, -3, -8
# Wait for the requests that still use the old arrays to finish.
PAUSE_S = 1.0
SHARE_OF_A_CORE = 0.02


def trim_after_changes(catalog: Catalog) -> None:
    """Call this before other threads start. It does nothing with a C library other than glibc."""
    library = ctypes.CDLL(None)
    if not hasattr(library, "gnu_get_libc_version"):
        return
    # Use one arena, because malloc_trim cannot free the space at the end of a per-thread arena.
    library.mallopt(M_ARENA_MAX, 1)
    # With lower thresholds, each chunk of a file would be read into pages that had just been returned.
    library.mallopt(M_MMAP_THRESHOLD, 4 << 20)
    library.mallopt(M_TRIM_THRESHOLD, 16 << 20)
    # Grow the heap in large steps, because each growth blocks the other threads' page faults.
    library.mallopt(M_TOP_PAD, 8 << 20)
    changed = threading.Event()

    def trim() -> None:
        cost_s = 0.0
        while changed.wait():
            changed.clear()
            time.sleep(max(PAUSE_S, cost_s / SHARE_OF_A_CORE))
            started = time.thread_time()
            library.malloc_trim(0)
            cost_s = time.thread_time() - started

    catalog.listeners.append(changed.set)
    threading.Thread(target=trim, name="stepsight-trim", daemon=True).start()
