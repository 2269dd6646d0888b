# A fast path for the most common event: a wall time, a step, and a summary of one float32. After the time and step,
# such an event differs from the tag's previous one only in the value's four bytes. So the previous event is kept as a
# template, and an event that matches it needs no parsing. Any other event is parsed in full.

from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcpy, memset

from stepsight.wire.cursor cimport as_double
from stepsight.wire.framing cimport word_at

cdef enum:
    STRIDE = 32
    MAX_TEMPLATE_SIZE = 6 * STRIDE

cdef struct Template:
    # 0 until a template has been saved.
    Py_ssize_t size
    Py_ssize_t value_at
    unsigned char content[MAX_TEMPLATE_SIZE]
    # Zero over the value and past the end, so that those bytes are not compared.
    unsigned char mask[MAX_TEMPLATE_SIZE]


cdef inline Py_ssize_t read_time_and_step(
    const unsigned char* event, Py_ssize_t size, double* wall_time, int64_t* step
) noexcept nogil:
    """Returns how many bytes the two take, or -1 if the event does not begin with a wall time."""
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


cdef inline uint64_t differences(Template* template, const unsigned char* rest, Py_ssize_t at) noexcept nogil:
    cdef uint64_t seen, wanted, mask
    memcpy(&seen, rest + at, 8)
    memcpy(&wanted, template.content + at, 8)
    memcpy(&mask, template.mask + at, 8)
    return (seen ^ wanted) & mask


cdef inline bint matches_template(Template* template, const unsigned char* rest, Py_ssize_t size) noexcept nogil:
    """It compares whole strides, and so reads up to STRIDE bytes past `size`."""
    cdef Py_ssize_t at = 0
    if size != template.size or size == 0:
        return False
    while at < size:
        if (
            differences(template, rest, at) | differences(template, rest, at + 8)
            | differences(template, rest, at + 16) | differences(template, rest, at + 24)
        ):
            return False
        at += STRIDE
    return True


cdef inline void save_template(Template* template, const unsigned char* rest, Py_ssize_t size, Py_ssize_t value_at) noexcept nogil:
    if size <= MAX_TEMPLATE_SIZE and 0 <= value_at <= size - 4:
        template.size = size
        template.value_at = value_at
        memcpy(template.content, rest, size)
        memset(template.mask, 0, MAX_TEMPLATE_SIZE)
        memset(template.mask, 0xFF, size)
        memset(template.mask + value_at, 0, 4)
