# A cursor over protobuf's wire format (https://protobuf.dev/programming-guides/encoding/).
# It is a header so that each reader inlines it. Groups, unused since proto2, count as malformed.

from libc.stdint cimport uint32_t, uint64_t
from libc.string cimport memcpy

cdef enum:
    VARINT = 0
    FIXED64 = 1
    SIZED = 2
    FIXED32 = 5

# The results of next_field.
cdef enum:
    FOUND = 1
    DONE = 0
    MALFORMED = -1
    CUT_OFF = -2

cdef struct Cursor:
    Py_ssize_t at
    Py_ssize_t end
    # The field read last. `value` holds a varint or the bits of a fixed number; a sized one is data[start:at].
    uint32_t number
    int kind
    uint64_t value
    Py_ssize_t start


cdef inline Cursor cursor_over(Py_ssize_t start, Py_ssize_t end) noexcept nogil:
    cdef Cursor cursor
    cursor.at = cursor.start = start
    cursor.end = end
    cursor.number = cursor.kind = cursor.value = 0
    return cursor


cdef inline uint64_t four_bytes(const unsigned char[::1] data, Py_ssize_t at) except 0xFFFFFFFFFFFFFFFF nogil:
    return data[at] | <uint64_t>data[at + 1] << 8 | <uint64_t>data[at + 2] << 16 | <uint64_t>data[at + 3] << 24


cdef inline int next_varint(const unsigned char[::1] data, Cursor* cursor) except -9 nogil:
    cdef uint64_t value = 0
    cdef int shift = 0
    cdef unsigned char byte
    while shift < 70:
        if cursor.at >= cursor.end:
            return CUT_OFF
        byte = data[cursor.at]
        cursor.at += 1
        value |= <uint64_t>(byte & 0x7F) << shift
        if byte < 0x80:
            cursor.value = value
            return FOUND
        shift += 7
    return MALFORMED


cdef inline int next_field(const unsigned char[::1] data, Cursor* cursor) except -9 nogil:
    # Most fields have a one-byte key and a one-byte value or length. This part is small enough to be inlined.
    cdef Py_ssize_t at = cursor.at
    cdef unsigned char key, small
    if at >= cursor.end:
        return DONE
    if at + 2 <= cursor.end:
        key, small = data[at], data[at + 1]
        if (key | small) < 0x80 and key >= 8 and key & 5 == 0 and (key & 7 == VARINT or at + 2 + small <= cursor.end):
            cursor.number = key >> 3
            cursor.kind = key & 7
            cursor.value = small
            cursor.start = at + 2
            cursor.at = at + 2 + (small if cursor.kind == SIZED else 0)
            return FOUND
    return next_long_field(data, cursor)


cdef inline int next_long_field(const unsigned char[::1] data, Cursor* cursor) except -9 nogil:
    cdef int status, width
    status = next_varint(data, cursor)
    if status != FOUND:
        return status
    if cursor.value < 8 or cursor.value > 0xFFFFFFFFUL:
        return MALFORMED
    cursor.number = <uint32_t>(cursor.value >> 3)
    cursor.kind = cursor.value & 7
    if cursor.kind == VARINT:
        return next_varint(data, cursor)
    if cursor.kind == SIZED:
        status = next_varint(data, cursor)
        if status != FOUND:
            return status
        if cursor.value > <uint64_t>(cursor.end - cursor.at):
            return CUT_OFF
        cursor.start = cursor.at
        cursor.at += <Py_ssize_t>cursor.value
        return FOUND
    if cursor.kind != FIXED64 and cursor.kind != FIXED32:
        return MALFORMED
    width = 8 if cursor.kind == FIXED64 else 4
    if cursor.end - cursor.at < width:
        return CUT_OFF
    cursor.value = four_bytes(data, cursor.at)
    if width == 8:
        cursor.value |= four_bytes(data, cursor.at + 4) << 32
    cursor.at += width
    return FOUND


cdef inline double as_double(uint64_t bits) noexcept nogil:
    cdef double value
    memcpy(&value, &bits, 8)
    return value


cdef inline float as_float(uint64_t bits) noexcept nogil:
    cdef uint32_t low = <uint32_t>bits
    cdef float value
    memcpy(&value, &low, 4)
    return value
