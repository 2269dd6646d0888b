# A short cut for the commonest event: a wall time, a step, and a summary of one float32.
#
# After its stamp (the time and step), such an event differs from the tag's last one in four bytes. So the last one
# is kept as a mould with a hole, and an event that fits it needs no parsing. One that does not is parsed in full.

from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcpy, memset

from stepsight.wire.cursor cimport as_double
from stepsight.wire.framing cimport word_at

cdef enum:
    STRIDE = 32
    LONGEST_MOULD = 6 * STRIDE

cdef struct Mould:
    # 0 while there is none.
    Py_ssize_t size
    Py_ssize_t hole
    unsigned char content[LONGEST_MOULD]
    # Zeros over the hole and past the end.
    unsigned char mask[LONGEST_MOULD]


cdef inline Py_ssize_t read_stamp(
    const unsigned char* event, Py_ssize_t size, double* wall_time, int64_t* step
) noexcept nogil:
    """Returns the stamp's size, or -1 if the event does not begin with a wall time."""
    cdef Py_ssize_t at
    cdef uint64_t bits = 0
    if size < 10 or event[0] != 0x09:
        return -1
    wall_time[0] = as_double(word_at(event + 1) | <uint64_t>word_at(event + 5) << 32)
    step[0] = 0
    if event[9] != 0x10:
        return 9
    for at in range(10, min(size, 20)):
        bits |= <uint64_t>(event[at] & 0x7F) << 7 * (at - 10)
        if event[at] < 0x80:
            step[0] = <int64_t>bits
            return at + 1
    return -1


cdef inline uint64_t differences(Mould* mould, const unsigned char* rest, Py_ssize_t at) noexcept nogil:
    cdef uint64_t seen, wanted, mask
    memcpy(&seen, rest + at, 8)
    memcpy(&wanted, mould.content + at, 8)
    memcpy(&mask, mould.mask + at, 8)
    return (seen ^ wanted) & mask


cdef inline bint fits_mould(Mould* mould, const unsigned char* rest, Py_ssize_t size) noexcept nogil:
    """It compares whole strides, and so reads up to STRIDE bytes past `size`."""
    cdef Py_ssize_t at = 0
    if size != mould.size or size == 0:
        return False
    while at < size:
        if (
            differences(mould, rest, at) | differences(mould, rest, at + 8)
            | differences(mould, rest, at + 16) | differences(mould, rest, at + 24)
        ):
            return False
        at += STRIDE
    return True


cdef inline void take_mould(Mould* mould, const unsigned char* rest, Py_ssize_t size, Py_ssize_t hole) noexcept nogil:
    if size <= LONGEST_MOULD and 0 <= hole <= size - 4:
        mould.size = size
        mould.hole = hole
        memcpy(mould.content, rest, size)
        memset(mould.mask, 0, LONGEST_MOULD)
        memset(mould.mask, 0xFF, size)
        memset(mould.mask + hole, 0, 4)
