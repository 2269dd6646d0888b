"""Decompresses gzipped trace files, within the limits on size."""

import zlib
from collections.abc import Callable

from stepsight.storage.store import Entry, Store
from stepsight.traces import limits
from stepsight.traces.limits import UnreadableError
from stepsight.traces.trace_format import Progress

GZIP_MAGIC = b"\x1f\x8b"
PIECE = 2**16


def read_head(store: Store, entry: Entry, size: int) -> bytes:
    """Up to `size` bytes from the start of a file, decompressed. Empty if its gzip stream is damaged."""
    head = bytes(store.read(entry.path, 0, size))
    if not head.startswith(GZIP_MAGIC):
        return head
    try:
        return zlib.decompressobj(wbits=31).decompress(head, size)
    except zlib.error:
        return b""


def decompress(data: memoryview, progress: Progress, admit: Callable[[int], None]) -> memoryview:
    result = bytearray()
    stream = zlib.decompressobj(wbits=31)
    for at in range(0, len(data), PIECE):
        pending = bytes(data[at : at + PIECE])
        while pending and not (stream.eof and pending[0] != GZIP_MAGIC[0]):
            if stream.eof:
                stream = zlib.decompressobj(wbits=31)
            try:
                result += stream.decompress(pending, 128 * PIECE)
            except zlib.error as error:
                raise UnreadableError(f"is damaged: gzip says {str(error).rpartition(': ')[2]}.") from None
            pending = stream.unused_data if stream.eof else stream.unconsumed_tail
            limits.check_expansion(len(result), at + PIECE, len(data))
            admit(len(result))
        progress(at / len(data))
    result += stream.flush()
    if not stream.eof:
        raise UnreadableError("is cut off: its gzip stream ends early.")
    return memoryview(result)
