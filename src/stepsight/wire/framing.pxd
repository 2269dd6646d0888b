# TFRecord framing: length (u64), its masked CRC (u32), payload, its masked CRC (u32), all little-endian.

from libc.stdint cimport uint32_t

cdef extern from "crc32c.h" nogil:
    uint32_t word_at(const unsigned char* four)
    void crc32c_prepare()
    uint32_t crc32c(const unsigned char* data, size_t size)
    uint32_t crc32c_portable(const unsigned char* data, size_t size)

cdef enum:
    HEADER_SIZE = 12
    FOOTER_SIZE = 4
    # Protobuf's own limit on a message.
    MAX_PAYLOAD_SIZE = 0x7FFFFFFF
    BAD_HEADER = -1


cdef inline const unsigned char* span(const unsigned char[::1] data, Py_ssize_t start, Py_ssize_t end) except NULL nogil:
    """A pointer to data[start:end], once the memoryview has checked both ends."""
    if end <= start:
        return <const unsigned char*>b""
    cdef const unsigned char* last = &data[end - 1]
    return &data[start]


cdef inline bint checksum_follows(const unsigned char* content, Py_ssize_t size) noexcept nogil:
    """Reads `size` + FOOTER_SIZE bytes."""
    cdef uint32_t crc = crc32c(content, size)
    return <uint32_t>((crc >> 15 | crc << 17) + 0xA282EAD8U) == word_at(content + size)


cdef inline Py_ssize_t payload_size(const unsigned char* header) noexcept nogil:
    """The payload length in a header of HEADER_SIZE bytes, or BAD_HEADER."""
    if word_at(header + 4) != 0 or word_at(header) > MAX_PAYLOAD_SIZE or not checksum_follows(header, 8):
        return BAD_HEADER
    return word_at(header)
