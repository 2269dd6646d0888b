# What the scanner sees of tag_table.py.

from libc.stdint cimport int64_t

from stepsight.wire.tag_buffer cimport Name, TagBuffer

cdef class TagTable:
    # Adding a buffer can reallocate this array.
    cdef TagBuffer* buffers
    cdef readonly Py_ssize_t count
    cdef Py_ssize_t _max_tags
    # An open-addressed table of buffer numbers plus one, twice as long as `buffers` has room for.
    cdef Py_ssize_t* _slots
    cdef Py_ssize_t _slot_count
    cdef Py_ssize_t _projected_bytes

    cdef Py_ssize_t find(self, Name tag, Name plugin) noexcept nogil
    cdef Py_ssize_t add(self, Name tag, Name plugin, Name display_name, Name description) except -9 nogil
    cdef int make_room(self, TagBuffer* buffer, int64_t record_at, int64_t file_size) except -9 nogil
    cdef _grow_slots(self)
    cdef void _occupy_slot(self, Py_ssize_t number) noexcept nogil
