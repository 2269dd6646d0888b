# The points of one tag and plugin, as a scan collects them.

from libc.stdint cimport int64_t, uint32_t
from libc.stdlib cimport realloc
from libc.string cimport memcmp, memcpy, strlen

from stepsight.wire.mould cimport Mould

cdef struct Name:
    const unsigned char* text
    Py_ssize_t size

cdef struct Track:
    Name tag
    Name plugin
    uint32_t tag_hash
    bint holds_tensors
    # Words in a point.
    int width
    int64_t* words
    Py_ssize_t count
    Py_ssize_t capacity
    # Training loops log their tags in a fixed order, so this guess usually saves a look-up.
    Py_ssize_t followed_by
    Mould mould


cdef inline Name literal(const char* text) noexcept nogil:
    cdef Name name
    name.text = <const unsigned char*>text
    name.size = strlen(text)
    return name


cdef inline bint same(Name a, Name b) noexcept nogil:
    return a.size == b.size and memcmp(a.text, b.text, a.size) == 0


cdef inline bint accepts(Track* track, Name tag, Name plugin) noexcept nogil:
    # TensorFlow 1 names the plugin only on a tag's first value.
    return same(track.tag, tag) and (same(track.plugin, plugin) if plugin.size else track.holds_tensors)


cdef inline void* resized(void* block, Py_ssize_t size) except NULL nogil:
    block = realloc(block, size)
    if block == NULL:
        with gil:
            raise MemoryError
    return block


cdef inline int64_t* new_point(Track* track, int64_t step, double wall_time) except NULL nogil:
    """The caller fills in the words after the first two."""
    if track.count == track.capacity:
        track.words = <int64_t*>resized(track.words, 8 * track.width * (2 * track.capacity + 8))
        track.capacity = 2 * track.capacity + 8
    cdef int64_t* point = track.words + track.count * track.width
    point[0] = step
    memcpy(point + 1, &wall_time, 8)
    track.count += 1
    return point
