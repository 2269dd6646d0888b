# TFRecord framing: length (u64), its masked CRC (u32), payload, its masked CRC (u32), all little-endian.

from libc.stdint cimport uint32_t, uint64_t

cdef extern from "crc32c.h" nogil:
    void crc32c_prepare()
    uint32_t crc32c(const unsigned char* data, size_t size)
    uint32_t crc32c_portable(const unsigned char* data, size_t size)

cdef enum:
    HEADER_SIZE = 12
    FOOTER_SIZE = 4
    # Protobuf's own limit on a message.
    LONGEST_PAYLOAD = 0x7FFFFFFF
    BAD_HEADER = -1


cdef inline const unsigned char* span(const unsigned char[::1] data, Py_ssize_t start, Py_ssize_t end) except NULL nogil:
    """A pointer to data[start:end], once the memoryview has checked both ends."""
    if end <= start:
        return <const unsigned char*>b""
    cdef const unsigned char* last = &data[end - 1]
    return &data[start]


cdef inline uint32_t word_at(const unsigned char* four) noexcept nogil:
    return four[0] | <uint32_t>four[1] << 8 | <uint32_t>four[2] << 16 | <uint32_t>four[3] << 24


cdef inline int checksum_follows(const unsigned char[::1] data, Py_ssize_t start, Py_ssize_t size) except -9 nogil:
    cdef const unsigned char* content = span(data, start, start + size + 4)
    cdef uint32_t crc = crc32c(content, size)
    return <uint32_t>((crc >> 15 | crc << 17) + 0xA282EAD8U) == word_at(content + size)


cdef inline Py_ssize_t payload_size(const unsigned char[::1] data, Py_ssize_t start) except -9 nogil:
    """What the header at `start` announces, or BAD_HEADER."""
    cdef const unsigned char* header = span(data, start, start + HEADER_SIZE)
    if word_at(header + 4) != 0 or word_at(header) > LONGEST_PAYLOAD or not checksum_follows(data, start, 8):
        return BAD_HEADER
    return word_at(header)
