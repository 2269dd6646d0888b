"""Which span lies inside which. Compiled; runs without the GIL.

Both functions take the spans of one track, ordered by start and then longest first.
"""

import cython
import numpy as np
from cython.cimports.libc.stdint import int32_t, int64_t

Times = cython.typedef(cython.const[int64_t][::1])
Size = cython.typedef(cython.Py_ssize_t)


def parents(starts: Times, ends: Times, first: int32_t):
    """For each span, the index of the innermost span around it plus `first`, or -1."""
    result = np.empty(starts.shape[0], np.int32)
    parent: int32_t[::1] = result
    index: Size
    with cython.nogil:
        for index in range(starts.shape[0]):
            outer: Size = index - 1
            while outer >= 0 and (ends[outer] < ends[index] or ends[outer] <= starts[index]):
                outer = parent[outer]
            parent[index] = outer
        for index in range(starts.shape[0]):
            if parent[index] >= 0:
                parent[index] += first
    return result


def lanes(starts: Times, ends: Times):
    """A row for each span, such that spans in a row never overlap and inner ones lie below outer ones."""
    result = np.empty(starts.shape[0], np.int32)
    lane: int32_t[::1] = result
    busy_until: int64_t[::1] = np.empty(starts.shape[0] + 1, np.int64)
    used: Size = 0
    index: Size
    with cython.nogil:
        for index in range(starts.shape[0]):
            while used and busy_until[used - 1] <= starts[index]:
                used -= 1
            # Spans that overlap without nesting would each add a row, so they reuse a free row further up.
            row: Size = used
            if used and busy_until[used - 1] < ends[index]:
                row = max(0, used - 256)
                while row < used and busy_until[row] > starts[index]:
                    row += 1
            lane[index] = row
            busy_until[row] = ends[index]
            used = max(used, row + 1)
    return result
