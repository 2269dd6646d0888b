# The points of one tag and plugin, as a scan collects them.

from libc.stdint cimport int64_t, uint32_t
from libc.stdlib cimport free, realloc
from libc.string cimport memcmp, memcpy, memset, strlen

from stepsight.wire.template cimport Mould

cdef struct Name:
    const unsigned char* text
    Py_ssize_t size

cdef struct Track:
    Name tag
    Name plugin
    Name display_name
    Name description
    # The one block that holds those four.
    unsigned char* names
    uint32_t tag_hash
    bint holds_tensors
    # `width` rows, one for each word of a point, with room for `capacity` points.
    int width
    int64_t* words
    Py_ssize_t count
    Py_ssize_t capacity
    # Of those points: where in the file the first lies, and how their steps run.
    int64_t began_at
    bint ascending
    int64_t top_step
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


cdef inline Name copied(Name name, const unsigned char* to) noexcept nogil:
    memcpy(<void*>to, name.text, name.size)
    name.text = to
    return name


cdef inline int begin_track(Track* track, Name tag, Name plugin, Name display_name, Name description) except -9 nogil:
    memset(track, 0, sizeof(Track))
    track.names = <unsigned char*>resized(NULL, tag.size + plugin.size + display_name.size + description.size + 1)
    track.tag = copied(tag, track.names)
    track.plugin = copied(plugin, track.tag.text + tag.size)
    track.display_name = copied(display_name, track.plugin.text + plugin.size)
    track.description = copied(description, track.display_name.text + display_name.size)
    track.width = 3 if same(plugin, literal(b"scalars")) else 5
    return 0


cdef inline void copy_rows(Track* track, int64_t* to, Py_ssize_t capacity) noexcept nogil:
    cdef Py_ssize_t row
    for row in range(track.width if track.count else 0):
        memcpy(to + row * capacity, track.words + row * track.capacity, 8 * track.count)


cdef inline int grow(Track* track, Py_ssize_t capacity) except -9 nogil:
    cdef int64_t* words = <int64_t*>resized(NULL, 8 * track.width * capacity)
    copy_rows(track, words, capacity)
    free(track.words)
    track.words, track.capacity = words, capacity
    return 0


cdef inline int64_t* new_point(Track* track, int64_t step, double wall_time) noexcept nogil:
    """There must be room. The caller fills in the words after the first two, which lie `capacity` apart."""
    cdef int64_t* point = track.words + track.count
    cdef int64_t* time = point + track.capacity
    if step >= track.top_step:
        track.top_step = step
    else:
        track.ascending = False
    track.count += 1
    point[0] = step
    memcpy(time, &wall_time, 8)
    return point


cdef inline void add_scalar(Track* track, int64_t step, double wall_time, double value) noexcept nogil:
    cdef Py_ssize_t capacity = track.capacity
    memcpy(new_point(track, step, wall_time) + 2 * capacity, &value, 8)
