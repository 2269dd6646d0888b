"""Fetches media and other large values, which the loader leaves in their files, with as few reads as possible."""

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from stepsight.runs.points import LENGTH, OFFSET, WALL_TIME, Rows
from stepsight.runs.run import Run
from stepsight.storage.store import PARALLEL_REQUESTS, Store
from stepsight.wire.messages import UnreadableValueError

if TYPE_CHECKING:
    from cachetools import LRUCache

FILE = -1
# Values this close together are fetched in one request.
MAX_GAP_ON_DISK = 16 << 10
MAX_GAP_IN_BUCKET = 1 << 20
MAX_READ_BYTES = 8 << 20
# The cache counts a rough allowance for each entry's key, so that tiny values are bounded too.
CACHE_BYTES = 64 << 20
BYTES_PER_ENTRY = 300

_cache_lock = threading.Lock()


class _Location(NamedTuple):
    store: Store
    path: str
    offset: int
    length: int
    wall_time: int
    """Distinguishes this value from one at the same offset in a rewritten file."""


def _cost(value: bytes) -> int:
    return len(value) + BYTES_PER_ENTRY


@cache
def _bucket_cache() -> "LRUCache[_Location, bytes]":
    """Hold `_cache_lock` to use it. A live page asks for all of a tag's values again each time the tag gains one."""
    from cachetools import LRUCache

    return LRUCache(CACHE_BYTES, getsizeof=_cost)


def fetch(run: Run, rows: Rows) -> Iterator[memoryview]:
    """The bytes of each point, in order."""
    located = rows[[FILE, OFFSET, LENGTH, WALL_TIME]].T.tolist()
    locations = [_Location(run.store, run.files[number].path, *rest) for number, *rest in located]
    if not run.store.remote:
        for batch in _batches(locations, MAX_GAP_ON_DISK):
            yield from _read(batch)
        return
    with _cache_lock:
        recent = _bucket_cache()
        values = {location: recent[location] for location in locations if location in recent}
    batches = _batches([location for location in locations if location not in values], MAX_GAP_IN_BUCKET)
    with ThreadPoolExecutor(PARALLEL_REQUESTS) as pool:
        # Copy the values, so that the bytes between them can be freed.
        copied = pool.map(lambda batch: [bytes(value) for value in _read(batch)], batches)
        for batch, copies in zip(batches, copied, strict=True):
            for location, value in zip(batch, copies, strict=True):
                values[location] = value
                if _cost(value) <= recent.maxsize:
                    with _cache_lock:
                        recent[location] = value
    yield from (memoryview(values[location]) for location in locations)


def _batches(locations: list[_Location], max_gap: int) -> list[list[_Location]]:
    batches: list[list[_Location]] = []
    for location in locations:
        first, last = (batches[-1][0], batches[-1][-1]) if batches else (location, location)
        is_near = location.path == last.path and 0 <= location.offset - last.offset - last.length <= max_gap
        if batches and is_near and location.offset - first.offset < MAX_READ_BYTES:
            batches[-1].append(location)
        else:
            batches.append([location])
    return batches


def _read(batch: list[_Location]) -> list[memoryview]:
    store, path, start, *_ = batch[0]
    size = batch[-1].offset + batch[-1].length - start
    try:
        data = store.read(path, start, size)
    except FileNotFoundError:
        data = memoryview(b"")
    if len(data) < size:
        raise UnreadableValueError("The event file was deleted or cut short since it was read.")
    return [data[location.offset - start :][: location.length] for location in batch]
