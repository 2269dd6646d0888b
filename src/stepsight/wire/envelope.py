"""The loops behind a chart: which points to draw, and their smoothed values. Compiled; runs without the GIL."""

import cython
import numpy as np
from cython.cimports.libc.math import isfinite
from cython.cimports.libc.stdint import int64_t

Floats = cython.typedef(cython.const[cython.double][::1])
Size = cython.typedef(cython.Py_ssize_t)


def envelope(xs: Floats, values: Floats, start: Size, stop: Size, columns: Size, low: float, high: float):
    """Indices to draw from points[start:stop]: both ends, and each column's lowest, highest and first non-finite.

    `xs` must be sorted. The range low..high is split into `columns` equal parts, and points outside it count for the
    first or last column.
    """
    result = np.empty(3 * columns + 2, np.int64)
    chosen: int64_t[::1] = result
    count: Size = 0
    at: Size = start
    column: Size
    width: float = high / columns - low / columns
    with cython.nogil:
        if start < stop:
            chosen[0] = start
            count = 1
        for column in range(columns):
            edge: float = low + width * (column + 1)
            lowest: Size = -1
            highest: Size = -1
            broken: Size = -1
            least: float = 0
            most: float = 0
            while at < stop and (xs[at] < edge or column == columns - 1):
                value: float = values[at]
                if not isfinite(value):
                    if broken < 0:
                        broken = at
                elif lowest < 0:
                    lowest = highest = at
                    least = most = value
                elif value < least:
                    lowest, least = at, value
                elif value > most:
                    highest, most = at, value
                at += 1
            first: Size = min(lowest, highest, broken)
            last: Size = max(lowest, highest, broken)
            count = append(chosen, count, first)
            count = append(chosen, count, lowest + highest + broken - first - last)
            count = append(chosen, count, last)
        if start < stop:
            count = append(chosen, count, stop - 1)
    return result[:count]


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(-9, check=False)
def append(chosen: int64_t[::1], count: Size, index: Size) -> Size:
    if index < 0 or chosen[count - 1] == index:
        return count
    chosen[count] = index
    return count + 1


def smooth_at(values: Floats, chosen: cython.const[int64_t][::1], weight: float):
    """The debiased moving average of all values, as TensorBoard draws it, at the ascending indices `chosen`."""
    result = np.empty(chosen.shape[0], np.float64)
    smoothed: cython.double[::1] = result
    at: Size = 0
    index: Size
    total: float = 0
    mass: float = 0
    with cython.nogil:
        for index in range(chosen.shape[0]):
            while at <= chosen[index]:
                if isfinite(values[at]):
                    total = weight * total + (1 - weight) * values[at]
                    mass = weight * mass + (1 - weight)
                at += 1
            value: float = values[chosen[index]]
            smoothed[index] = total / mass if isfinite(value) else value
    return result
