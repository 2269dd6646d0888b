"""Finds the items of a JSON array or object without decoding them. Compiled; runs without the GIL."""

import cython
import numpy as np
from cython.cimports.libc.stdint import int64_t

Bytes = cython.typedef(cython.const[cython.uchar][::1])
Size = cython.typedef(cython.Py_ssize_t)


def separators(data: Bytes, opening: Size, most: Size):
    """Offsets of the bracket at `opening`, its top-level commas and its closing bracket. None if it never closes.

    It stops after finding more than `most`. Only quotes and brackets are checked; the decoder validates the rest.
    """
    places = np.empty(1024, np.int64)
    place: int64_t[::1] = places
    place[0] = opening
    count: Size = 1
    depth: Size = 1
    at: Size = opening + 1
    size: Size = data.shape[0]
    with cython.nogil:
        while at < size and depth and count <= most:
            byte: cython.uchar = data[at]
            if byte == 34:  # "
                at += 1
                while at < size and data[at] != 34:
                    at += 2 if data[at] == 92 else 1  # a backslash hides the next byte
            elif byte | 32 == 123:  # [ {
                depth += 1
            elif byte | 32 == 125:  # ] }
                depth -= 1
            if depth == 0 or (byte == 44 and depth == 1):
                if count == place.shape[0]:
                    with cython.gil:
                        place = places = np.resize(places, 2 * count)
                place[count] = at
                count += 1
            at += 1
    return None if depth and count <= most else places[:count].copy()
