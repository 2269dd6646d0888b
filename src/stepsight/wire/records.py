"""Finds and checks the records of a TFRecord file, whatever they hold. Compiled; `framing.pxd` has the format."""

import cython
from cython.cimports.stepsight.wire.framing import (
    BAD_HEADER,
    FOOTER_SIZE,
    HEADER_SIZE,
    crc32c,
    crc32c_portable,
    crc32c_prepare,
    payload_size,
    span,
)

Bytes = cython.typedef(cython.const[cython.uchar][::1])
Text = cython.typedef(cython.pointer[cython.const[cython.uchar]])
Size = cython.typedef(cython.Py_ssize_t)

crc32c_prepare()


def checksum(data: Bytes, *, portable: bool) -> int:
    """CRC32C. `portable` forces the table-based version, so that tests can check both."""
    content: Text = span(data, 0, len(data))
    return crc32c_portable(content, len(data)) if portable else crc32c(content, len(data))


def record_size(data: Bytes) -> int:
    """The whole length of the record that `data` starts with, or -1 if its header is short or damaged."""
    size: Size = payload_size(span(data, 0, HEADER_SIZE)) if data.shape[0] >= HEADER_SIZE else BAD_HEADER
    return -1 if size == BAD_HEADER else size + HEADER_SIZE + FOOTER_SIZE


def find_header(data: Bytes) -> int:
    """Where the first intact header starts, or -1."""
    start: Size
    found: Size = -1
    with cython.nogil:
        for start in range(data.shape[0] - HEADER_SIZE + 1):
            if payload_size(span(data, start, start + HEADER_SIZE)) != BAD_HEADER:
                found = start
                break
    return found
