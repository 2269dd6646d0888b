"""Finds the counter in which TensorFlow adds up how long callers waited for its iterators.

tf_keras, `steps_per_execution` and many hand-written steps fetch inside a `tf.function`, where no Python hook sees the
wait. TensorFlow counts it as `/tensorflow/data/iterator_busy` but has no call that reads the value. It does export the
function that adds to it, which keeps a pointer to the counter in a static variable. So we add a known amount, and look
for the pointer whose target has grown by that much. All reading goes through /proc/self/mem, and so cannot crash.
"""

import ctypes
import functools
import os
from contextlib import suppress
from pathlib import Path

LIBRARY = "libtensorflow_framework"
ADD_TO_COUNTER = "_ZN10tensorflow7metrics24RecordTFDataIteratorBusyEm"
PROBE_AMOUNTS = (7919, 104729)
# The static variable starts as zero, so it lies at the end of the library's data. TensorFlow has 84 kB of those.
SEARCHED_BYTES = 1 << 18


@functools.cache
def address() -> int:
    """Returns 0 if it is not found."""
    try:
        path, start, end = _zeroed_data()
        add = getattr(ctypes.CDLL(path), ADD_TO_COUNTER)
        memory = os.open("/proc/self/mem", os.O_RDONLY)
    except (OSError, AttributeError, LookupError):
        return 0
    try:
        add(ctypes.c_uint64(0))
        candidates = set(memoryview(os.pread(memory, end - start, start)).cast("q"))
        for amount in PROBE_AMOUNTS:
            before = _values(memory, candidates)
            add(ctypes.c_uint64(amount))
            candidates = {at for at, value in _values(memory, set(before)).items() if value == before[at] + amount}
        return candidates.pop() if len(candidates) == 1 else 0
    except OSError:
        return 0
    finally:
        os.close(memory)


def _zeroed_data() -> tuple[str, int, int]:
    """The library's path, and the range that holds its zero-initialised variables."""
    mappings = [line.split(maxsplit=5) for line in Path("/proc/self/maps").read_text(errors="replace").splitlines()]
    last = [place for place, fields in enumerate(mappings) if LIBRARY in fields[-1] and "w" in fields[1]][-1]
    (start, end), (next_start, next_end) = (
        [int(n, 16) for n in one[0].split("-")] for one in mappings[last : last + 2]
    )
    # They begin in the last page that the file backs, and go on in an anonymous mapping.
    stop = min(next_end, end + SEARCHED_BYTES) if next_start == end else end
    return mappings[last][-1], max(start, end - os.sysconf("SC_PAGE_SIZE")), stop


def _values(memory: int, addresses: set[int]) -> dict[int, int]:
    values = {}
    for at in addresses:
        if at > 1 << 20 and not at % 8:
            with suppress(OSError):
                values[at] = memoryview(os.pread(memory, 8, at)).cast("q")[0]
    return values
