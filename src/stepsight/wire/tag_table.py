"""The tracks of one event file: finds each by its names, and owns its memory until NumPy takes it. Compiled.

`tag_table.pxd` declares the fields, and the methods that the scanner calls without the GIL.
"""

import cython
import numpy as np
from cython.cimports.cpython.buffer import Py_buffer, PyBUF_WRITABLE, PyBuffer_Release, PyObject_GetBuffer
from cython.cimports.libc.stdint import INT64_MIN, int64_t
from cython.cimports.libc.stdlib import calloc, free
from cython.cimports.stepsight.wire.framing import crc32c, crc32c_prepare
from cython.cimports.stepsight.wire.tag_buffer import Name, Track, accepts, begin_track, copy_rows, grow, resized

Size = cython.typedef(cython.Py_ssize_t)

MOST_TRACKS = 200_000
# From this many points on, a track's share of the file says how many more are to come.
ENOUGH_TO_PROJECT = cython.declare(Size, 200)

crc32c_prepare()


class TrackTable:
    def __cinit__(self):
        self._most_tracks = MOST_TRACKS
        self._grow_slots()

    def __dealloc__(self):
        number: Size
        for number in range(self.count):
            free(self.tracks[number].words)
            free(self.tracks[number].names)
        free(self.tracks)
        free(self._slots)

    def names(self, number: Size):
        """A track's tag, plugin, display name and description."""
        if not 0 <= number < self.count:
            raise IndexError(number)
        track: cython.pointer[Track] = self.tracks + number
        return as_bytes(track.tag), as_bytes(track.plugin), as_bytes(track.display_name), as_bytes(track.description)

    def drain(self):
        """Hand over the new points: (track number, a row per word, whether steps never fall, the highest step)."""
        self._projected_bytes = 0
        return [
            (number, take_rows(self.tracks + number), self.tracks[number].ascending, self.tracks[number].top_step)
            for number in range(self.count)
            if self.tracks[number].count
        ]

    def find(self, tag, plugin):
        """The track's number, or -1."""
        slot: Size = crc32c(tag.text, tag.size) % self._slot_count
        while self._slots[slot]:
            if accepts(self.tracks + self._slots[slot] - 1, tag, plugin):
                return self._slots[slot] - 1
            slot = (slot + 1) % self._slot_count
        return -1

    def add(self, tag, plugin, display_name, description):
        """The new track's number, or -1 if there are too many."""
        if self.count >= self._most_tracks:
            return -1
        if 2 * self.count >= self._slot_count:
            with cython.gil:
                self._grow_slots()
        track: cython.pointer[Track] = self.tracks + self.count
        begin_track(track, tag, plugin, display_name, description)
        track.tag_hash = crc32c(tag.text, tag.size)
        self._occupy_slot(self.count)
        self.count += 1
        return self.count - 1

    def make_room(self, track, record_at, file_size):
        """For the rest of the file if possible, so that points are written once, where they stay."""
        capacity: Size = 2 * track.capacity + 1
        if track.count == 0:
            track.began_at, track.ascending, track.top_step = record_at, True, INT64_MIN
        elif track.count >= ENOUGH_TO_PROJECT and track.began_at < record_at < file_size:
            rate: cython.double = cython.cast(cython.double, track.count) / (record_at - track.began_at)
            projected: cython.double = max(1.01 * rate * (file_size - track.began_at), 1.125 * track.count)
            # Tags that are written one after another would each lay claim to all the rest.
            if self._projected_bytes + 8 * track.width * projected < file_size:
                capacity = cython.cast(Size, projected) + 1
                self._projected_bytes += 8 * track.width * capacity
        return grow(track, capacity)

    def _grow_slots(self):
        number: Size
        slot_count: Size = max(32, 2 * self._slot_count)
        self.tracks = cython.cast(cython.pointer[Track], resized(self.tracks, slot_count // 2 * cython.sizeof(Track)))
        slots = cython.cast(cython.pointer[Size], calloc(slot_count, cython.sizeof(Size)))
        if slots == cython.NULL:
            raise MemoryError
        free(self._slots)
        self._slots, self._slot_count = slots, slot_count
        for number in range(self.count):
            self._occupy_slot(number)

    def _occupy_slot(self, number):
        slot: Size = self.tracks[number].tag_hash % self._slot_count
        while self._slots[slot]:
            slot = (slot + 1) % self._slot_count
        self._slots[slot] = number + 1


@cython.final
@cython.cclass
class Block:
    """Owns a track's words, and lends them to NumPy."""

    words: cython.pointer[int64_t]
    shape: tuple

    def __dealloc__(self):
        free(self.words)

    @property
    def __array_interface__(self):
        address = cython.cast(cython.size_t, self.words)
        return {"version": 3, "shape": self.shape, "typestr": np.dtype(np.int64).str, "data": (address, False)}


@cython.cfunc
def take_rows(track: cython.pointer[Track]):
    """A block that is nearly full changes hands, and any other is copied."""
    view = cython.declare(Py_buffer)
    if track.count > ENOUGH_TO_PROJECT and track.capacity - track.count <= track.count // 8:
        block: Block = Block()
        block.shape = (track.width, track.capacity)
        block.words, track.words = track.words, cython.NULL
        array = np.asarray(block)[:, : track.count]
    else:
        array = np.empty((track.width, track.count), np.int64)
        PyObject_GetBuffer(array, cython.address(view), PyBUF_WRITABLE)
        copy_rows(track, cython.cast(cython.pointer[int64_t], view.buf), track.count)
        PyBuffer_Release(cython.address(view))
        free(track.words)
    track.words = cython.NULL
    track.count = track.capacity = 0
    return array


@cython.cfunc
def as_bytes(name: Name) -> bytes:
    return name.text[: name.size]
