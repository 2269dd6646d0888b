# A short cut for the commonest event: a wall time, a step, and a summary of one float32.
#
# After its stamp (the time and step), such an event differs from the tag's last one in four bytes. So the last one
# is kept as a mould with a hole, and an event that fits it needs no parsing. One that does not is parsed in full.

from libc.stdint cimport int64_t
from libc.string cimport memcmp, memcpy

from stepsight.wire.cursor cimport FOUND, Cursor, as_double, cursor_over, next_varint
from stepsight.wire.framing cimport span, word_at

cdef enum:
    LONGEST_MOULD = 192

cdef struct Mould:
    # 0 while there is none.
    Py_ssize_t size
    Py_ssize_t hole
    unsigned char content[LONGEST_MOULD]


cdef inline Py_ssize_t read_stamp(
    const unsigned char[::1] data, Py_ssize_t start, Py_ssize_t end, double* wall_time, int64_t* step
) except -9 nogil:
    """Returns where the rest of the event starts, or -1 if it does not begin with a wall time."""
    if end - start < 10 or data[start] != 0x09:
        return -1
    cdef const unsigned char* time = span(data, start + 1, start + 9)
    wall_time[0] = as_double(word_at(time) | <unsigned long long>word_at(time + 4) << 32)
    step[0] = 0
    if data[start + 9] != 0x10:
        return start + 9
    cdef Cursor cursor = cursor_over(start + 10, end)
    if next_varint(data, &cursor) != FOUND:
        return -1
    step[0] = <int64_t>cursor.value
    return cursor.at


cdef inline bint fits_mould(Mould* mould, const unsigned char* rest, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t after = mould.hole + 4
    return (
        0 < size == mould.size
        and memcmp(rest, mould.content, mould.hole) == 0
        and (after == size or memcmp(rest + after, mould.content + after, size - after) == 0)
    )


cdef inline void take_mould(Mould* mould, const unsigned char* rest, Py_ssize_t size, Py_ssize_t hole) noexcept nogil:
    if size <= LONGEST_MOULD and 0 <= hole <= size - 4:
        mould.size = size
        mould.hole = hole
        memcpy(mould.content, rest, size)
