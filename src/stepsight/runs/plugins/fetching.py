"""Fetches the values that were left in their files, in few requests."""

import threading
from collections import OrderedDict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from stepsight.runs.loading.folder import PARALLEL_REQUESTS
from stepsight.runs.points import LENGTH, OFFSET, WALL_TIME, Rows
from stepsight.runs.run import Run
from stepsight.storage.store import Store
from stepsight.wire.messages import UnreadableValueError

FILE = -1
# Values this close together are fetched in one request.
NEAR_ON_DISK = 16 << 10
NEAR_IN_BUCKET = 1 << 20
LONGEST_READ = 8 << 20
REMEMBERED_BYTES = 64 << 20
BYTES_PER_PLACE = 300


class _Place(NamedTuple):
    store: Store
    path: str
    offset: int
    length: int
    wall_time: int
    """Tells the value from one that a rewritten file has at the same offset."""


class _Remembered:
    """What came from buckets lately. A live page asks for all of a tag's values each time that it gains one."""

    def __init__(self) -> None:
        self._values: OrderedDict[_Place, bytes] = OrderedDict()
        self._size = 0
        self._lock = threading.Lock()

    def recall(self, places: list[_Place]) -> dict[_Place, bytes]:
        with self._lock:
            found = {place: self._values[place] for place in places if place in self._values}
            for place in found:
                self._values.move_to_end(place)
        return found

    def keep(self, place: _Place, value: bytes) -> None:
        with self._lock:
            self._size += 0 if place in self._values else len(value) + BYTES_PER_PLACE
            self._values[place] = value
            while self._size > REMEMBERED_BYTES:
                self._size -= len(self._values.popitem(last=False)[1]) + BYTES_PER_PLACE


_remembered = _Remembered()


def fetch(run: Run, rows: Rows) -> Iterator[memoryview]:
    """The bytes of each point, in order."""
    located = rows[[FILE, OFFSET, LENGTH, WALL_TIME]].T.tolist()
    places = [_Place(run.store, run.files[number].path, *rest) for number, *rest in located]
    if not run.store.remote:
        for stretch in _stretches(places, NEAR_ON_DISK):
            yield from _read(stretch)
        return
    values = _remembered.recall(places)
    stretches = _stretches([place for place in places if place not in values], NEAR_IN_BUCKET)
    with ThreadPoolExecutor(PARALLEL_REQUESTS) as pool:
        # A copy lets go of the bytes that lay between the values.
        copied = pool.map(lambda stretch: [bytes(value) for value in _read(stretch)], stretches)
        for stretch, copies in zip(stretches, copied, strict=True):
            for place, value in zip(stretch, copies, strict=True):
                values[place] = value
                _remembered.keep(place, value)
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
