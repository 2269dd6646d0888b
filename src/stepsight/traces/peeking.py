"""Who wrote a profile file and when, from a few of its bytes. Damage is left for the full reading to report."""

import re
import zlib
from dataclasses import dataclass

from stepsight.model.notes import XPLANE
from stepsight.storage.store import Entry, Store
from stepsight.traces.columns import Names
from stepsight.traces.files import GZIP_MAGIC, worker_of
from stepsight.traces.formats.xplane import xspace
from stepsight.traces.limits import UnreadableError
from stepsight.wire import xplane

HEAD_BYTES = 2**18
SMALL_PLANE_BYTES = 2**14
MAX_FIELDS = 200
RANK_IN_NAME = re.compile(r"(?i)rank[-_]?(\d{1,9})")


@dataclass
class Peek:
    worker: str
    is_trace: bool = True
    rank: int | None = None
    world_size: int | None = None
    machine: str | None = None
    """Files from one machine share its clock."""
    began: float | None = None
    """Seconds from the epoch."""
    ended: float | None = None


def peek(store: Store, entry: Entry) -> Peek:
    found = _peek_xplane(store, entry) if entry.path.endswith(XPLANE) else _peek_json(store, entry)
    if found.rank is None and (named := RANK_IN_NAME.search(worker_of(entry.path))):
        found.rank, found.world_size = int(named[1]), None
    return found


def _peek_json(store: Store, entry: Entry) -> Peek:
    head = bytes(store.read(entry.path, 0, HEAD_BYTES))
    if head.startswith(GZIP_MAGIC):
        try:
            head = zlib.decompressobj(wbits=31).decompress(head, HEAD_BYTES)
        except zlib.error:
            head = b""

    def number(key: bytes) -> float | None:
        match = re.search(rb'"%b"\s*:\s*(\d{1,20}(?:\.\d+)?)' % key, head)
        return float(match[1]) if match else None

    found = Peek(worker_of(entry.path), bool(re.search(rb'"(traceEvents|deviceProperties|cpu_op|Operator)"', head)))
    if rank := re.search(rb'"distributedInfo"\s*:\s*\{[^{}]*?"rank"\s*:\s*(\d{1,9})', head):
        found.world_size = int(number(b"world_size") or 0) or None
        found.rank = int(rank[1]) if found.world_size != 1 else None
    if machine := re.search(rb'"host_name"\s*:\s*"([^"]{1,255})"', head):
        found.machine = machine[1].decode(errors="replace")
    if (stamp := number(b"ts")) is not None:
        found.began = stamp / 1e6 + ((number(b"baseTimeNanoseconds") or 0) / 1e9 if stamp < 1e15 else 0)
    return found


def _peek_xplane(store: Store, entry: Entry) -> Peek:
    """Hops over the large planes, and reads the small fields between them."""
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
        facts = {key: value for plane in xspace.planes(data, Names()) for key, value in plane.own_stats().items()}
        began, ended = (int(facts.get(f"profile_{edge}_time", 0)) / 1e9 or None for edge in ("start", "stop"))
        machine = xspace.hostname(data) or None
        return Peek(machine or worker_of(entry.path), machine=machine, began=began, ended=ended)
    except (xplane.WireError, UnreadableError, ValueError, OverflowError):
        return Peek(worker_of(entry.path))
