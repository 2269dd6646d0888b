"""Finds the host and the times of an XSpace file without reading its events."""

import re

from stepsight.storage.store import Entry, Store
from stepsight.traces.columns import StringTable
from stepsight.traces.formats.xplane import xspace
from stepsight.traces.limits import UnreadableError
from stepsight.traces.trace_format import Peek
from stepsight.wire import xplane

SMALL_PLANE_BYTES = 2**14
MAX_FIELDS = 200


def peek_xplane(store: Store, entry: Entry, host: str) -> Peek:
    """Skips the large planes, and reads the small fields between them."""
    small, at = b"", 0
    for _ in range(MAX_FIELDS):
        header = re.match(rb"(?s)[\n\x12\x1a\x22]([\x80-\xff]{0,5}[\x00-\x7f])", bytes(store.read(entry.path, at, 8)))
        if not header:
            break
        size = header.end() + sum((byte & 0x7F) << 7 * place for place, byte in enumerate(header[1]))
        if size <= SMALL_PLANE_BYTES:
            small += store.read(entry.path, at, size)
        at += size
        if at >= entry.size:
            break
    try:
        data = memoryview(small)
        metadata = {
            key: value for plane in xspace.planes(data, StringTable()) for key, value in plane.own_stats().items()
        }
        began, ended = (int(metadata.get(f"profile_{edge}_time", 0)) / 1e9 or None for edge in ("start", "stop"))
        machine = xspace.hostname(data) or None
        return Peek(machine or host, machine=machine, began=began, ended=ended)
    except (xplane.WireError, UnreadableError, ValueError, OverflowError):
        return Peek(host)
