"""Joins two columns of keys through a hash table. Compiled; runs without the GIL."""

import os

import cython
import numpy as np
from cython.cimports.libc.stdint import int64_t, uint32_t, uint64_t

Numbers = cython.typedef(cython.const[int64_t][::1])
Size = cython.typedef(cython.Py_ssize_t)


def first_indices(keys: Numbers, wanted: Numbers):
    """The index of each wanted key's first occurrence in `keys`, or -1."""
    bits: cython.int = int(2 * keys.shape[0] + 1).bit_length()
    last: Size = (cython.cast(Size, 1) << bits) - 1
    # A slot holds an index plus one, so that zero means empty.
    slots: uint32_t[::1] = np.zeros(last + 1, np.uint32)
    # With a fixed hash, a file could be made whose keys all collide.
    salt: uint64_t = int.from_bytes(os.urandom(8))
    result = np.empty(wanted.shape[0], np.int64)
    found: int64_t[::1] = result
    index: Size
    slot: Size
    with cython.nogil:
        for index in range(keys.shape[0]):
            slot = mixed(keys[index], salt) & last
            while slots[slot] and keys[slots[slot] - 1] != keys[index]:
                slot = (slot + 1) & last
            if not slots[slot]:
                slots[slot] = index + 1
        for index in range(wanted.shape[0]):
            slot = mixed(wanted[index], salt) & last
            while slots[slot] and keys[slots[slot] - 1] != wanted[index]:
                slot = (slot + 1) & last
            found[index] = cython.cast(int64_t, slots[slot]) - 1
    return result


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def mixed(key: uint64_t, salt: uint64_t) -> uint64_t:
    odd: uint64_t = 0x1E3779B97F4A7C15
    key = (key ^ salt) * odd
    return ((key ^ (key >> 32)) * odd) >> 30
