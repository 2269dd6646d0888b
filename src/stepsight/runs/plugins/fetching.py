"""Fetches the values that were left in their files, in few requests."""

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from cachetools import LRUCache

from stepsight.runs.points import LENGTH, OFFSET, WALL_TIME, Rows
from stepsight.runs.run import Run
from stepsight.storage.store import PARALLEL_REQUESTS, Store
from stepsight.wire.messages import UnreadableValueError

FILE = -1
# Values this close together are fetched in one request.
NEAR_ON_DISK = 16 << 10
NEAR_IN_BUCKET = 1 << 20
LONGEST_READ = 8 << 20
CACHE_BYTES = 64 << 20
BYTES_PER_ENTRY = 300


class _Place(NamedTuple):
    store: Store
    path: str
    offset: int
    length: int
    wall_time: int
    """Tells the value from one that a rewritten file has at the same offset."""


def _cost(value: bytes) -> int:
    return len(value) + BYTES_PER_ENTRY


# Values fetched from buckets. A live page asks for all of a tag's values again each time the tag gains one.
_cache: LRUCache[_Place, bytes] = LRUCache(CACHE_BYTES, getsizeof=_cost)
_cache_lock = threading.Lock()


def fetch(run: Run, rows: Rows) -> Iterator[memoryview]:
    """The bytes of each point, in order."""
    located = rows[[FILE, OFFSET, LENGTH, WALL_TIME]].T.tolist()
    places = [_Place(run.store, run.files[number].path, *rest) for number, *rest in located]
    if not run.store.remote:
        for stretch in _stretches(places, NEAR_ON_DISK):
            yield from _read(stretch)
        return
    with _cache_lock:
        values = {place: _cache[place] for place in places if place in _cache}
    stretches = _stretches([place for place in places if place not in values], NEAR_IN_BUCKET)
    with ThreadPoolExecutor(PARALLEL_REQUESTS) as pool:
        # A copy lets go of the bytes that lay between the values.
        copied = pool.map(lambda stretch: [bytes(value) for value in _read(stretch)], stretches)
        for stretch, copies in zip(stretches, copied, strict=True):
            for place, value in zip(stretch, copies, strict=True):
                values[place] = value
                if _cost(value) <= _cache.maxsize:
                    with _cache_lock:
                        _cache[place] = value
    yield from (memoryview(values[place]) for place in places)


def _stretches(places: list[_Place], near: int) -> list[list[_Place]]:
    stretches: list[list[_Place]] = []
    for place in places:
        first, last = (stretches[-1][0], stretches[-1][-1]) if stretches else (place, place)
        is_near = place.path == last.path and 0 <= place.offset - last.offset - last.length <= near
        if stretches and is_near and place.offset - first.offset < LONGEST_READ:
            stretches[-1].append(place)
        else:
            stretches.append([place])
    return stretches


def _read(stretch: list[_Place]) -> list[memoryview]:
    store, path, start, *_ = stretch[0]
    size = stretch[-1].offset + stretch[-1].length - start
    try:
        data = store.read(path, start, size)
    except FileNotFoundError:
        data = memoryview(b"")
    if len(data) < size:
        raise UnreadableValueError("The event file was deleted or cut short since it was read.")
    return [data[place.offset - start :][: place.length] for place in stretch]
