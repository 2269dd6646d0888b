"""Sorts the events of one file into tracks (tensorflow/core/util/event.proto). Compiled; runs without the GIL.

A track is the points of one tag and plugin. Each point is a few 64-bit words, kept in a row for each:

    a scalar        step, wall time, value
    anything else   step, wall time, offset in the file, length, how many strings its tensor holds

Log messages and tagged run metadata are skipped.
"""

import cython
import numpy as np
from cython.cimports.libc.math import INFINITY, isfinite
from cython.cimports.libc.stdint import INT64_MIN, int64_t
from cython.cimports.libc.stdlib import calloc, free
from cython.cimports.stepsight.wire.cursor import (
    DONE,
    FIXED64,
    FOUND,
    SIZED,
    VARINT,
    Cursor,
    as_double,
    as_float,
    cursor_over,
    next_field,
)
from cython.cimports.stepsight.wire.framing import (
    BAD_HEADER,
    FOOTER_SIZE,
    HEADER_SIZE,
    checksum_follows,
    crc32c,
    crc32c_portable,
    crc32c_prepare,
    payload_size,
    span,
    word_at,
)
from cython.cimports.stepsight.wire.mould import STRIDE, Mould, fits_mould, read_stamp, take_mould
from cython.cimports.stepsight.wire.summary import (
    AUDIO,
    HISTOGRAM,
    IMAGE,
    SIMPLE_VALUE,
    TENSOR,
    Span,
    Value,
    empty_value,
    read_value,
    span_of,
)
from cython.cimports.stepsight.wire.track import (
    Name,
    Track,
    accepts,
    add_scalar,
    begin_track,
    copy_rows,
    grow,
    literal,
    new_point,
    resized,
    same,
)

Bytes = cython.typedef(cython.const[cython.uchar][::1])
Text = cython.typedef(cython.pointer[cython.const[cython.uchar]])
Size = cython.typedef(cython.Py_ssize_t)

# Why a scan stopped.
NEEDS_BYTES, DAMAGED, RESTARTED = range(3)
MOST_TRACKS = 200_000
# From this many points on, a track's share of the file says how many more are to come.
ENOUGH_TO_PROJECT = cython.declare(Size, 200)

crc32c_prepare()


def checksum(data: Bytes, *, portable: bool) -> int:
    """CRC32C by either implementation, so that tests can hold both against a reference."""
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


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def is_only_field(sized: Cursor, start: Size, end: Size) -> cython.bint:
    # Its own key and length take two bytes at least, and so would any field before it.
    return sized.start - start < 4 and sized.at == end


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
    rows: int64_t[:, ::1]
    if track.count > ENOUGH_TO_PROJECT and track.capacity - track.count <= track.count // 8:
        block: Block = Block()
        block.shape = (track.width, track.capacity)
        block.words, track.words = track.words, cython.NULL
        array = np.asarray(block)[:, : track.count]
    else:
        array = np.empty((track.width, track.count), np.int64)
        rows = array
        copy_rows(track, cython.address(rows[0, 0]), track.count)
        free(track.words)
    track.words = cython.NULL
    track.count = track.capacity = 0
    return array


@cython.final
@cython.cclass
class EventScanner:
    """For one thread at a time."""

    track_count = cython.declare(Size, visibility="readonly")
    first_wall_time = cython.declare(cython.double, visibility="readonly")
    first_data_wall_time = cython.declare(cython.double, visibility="readonly")
    last_wall_time = cython.declare(cython.double, visibility="readonly")
    restart_step = cython.declare(int64_t, visibility="readonly")
    restart_wall_time = cython.declare(cython.double, visibility="readonly")
    foreign_records = cython.declare(Size, visibility="readonly")
    unreadable_scalars = cython.declare(Size, visibility="readonly")
    dropped_values = cython.declare(Size, visibility="readonly")
    held_bytes = cython.declare(Size, visibility="readonly")

    _tracks: cython.pointer[Track]
    _most_tracks: Size
    # An open-addressed table of track numbers plus one, twice as long as `_tracks` has room for.
    _slots: cython.pointer[Size]
    _slot_count: Size
    _previous: Size
    _file_size: int64_t
    _projected_bytes: Size
    # Of the event being read.
    _step: int64_t
    _wall_time: cython.double
    _file_offset: int64_t
    _record_at: int64_t
    # Where its float32 lies, if its summary is that one scalar; otherwise -1.
    _lone_float_at: Size

    def __cinit__(self):
        self.first_wall_time = self.first_data_wall_time = INFINITY
        self.last_wall_time = -INFINITY
        self._most_tracks = MOST_TRACKS
        self._grow_table()

    def __dealloc__(self):
        index: Size
        for index in range(self.track_count):
            free(self._tracks[index].words)
            free(self._tracks[index].names)
        free(self._tracks)
        free(self._slots)

    def scan(self, data: Bytes, file_offset: int64_t, file_size: int64_t = 0):
        """Read whole records, and return how many bytes they took and why it stopped. `file_size` is only a hint."""
        at: Size = 0
        size: Size
        damaged: cython.bint = False
        restarted: cython.bint = False
        self._file_offset, self._file_size = file_offset, file_size
        end: Size = data.shape[0]
        with cython.nogil:
            while not restarted:
                at += self._read_moulded(span(data, at, end), end - at)
                if end - at < HEADER_SIZE:
                    break
                start: Size = at + HEADER_SIZE
                size = payload_size(span(data, at, start))
                if size != BAD_HEADER and end - start - FOOTER_SIZE < size:
                    break
                if size == BAD_HEADER or not checksum_follows(span(data, start, start + size + FOOTER_SIZE), size):
                    damaged = True
                    break
                self._record_at = file_offset + at
                restarted = self._read_event(data, start, start + size)
                at = start + size + FOOTER_SIZE
        return at, DAMAGED if damaged else RESTARTED if restarted else NEEDS_BYTES

    def names(self, number: Size):
        """A track's tag, plugin, display name and description."""
        if not 0 <= number < self.track_count:
            raise IndexError(number)
        track: cython.pointer[Track] = cython.address(self._tracks[number])
        return as_bytes(track.tag), as_bytes(track.plugin), as_bytes(track.display_name), as_bytes(track.description)

    def drain(self):
        """Hand over the new points: (track number, a row per word, whether steps never fall, the highest step)."""
        self._projected_bytes = 0
        return [
            (index, take_rows(self._tracks + index), self._tracks[index].ascending, self._tracks[index].top_step)
            for index in range(self.track_count)
            if self._tracks[index].count
        ]

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-9, check=False)
    def _make_room(self, track: cython.pointer[Track]) -> cython.int:
        """For the rest of the file if possible, so that points are written once, where they stay."""
        capacity: Size = 2 * track.capacity + 1
        if track.count == 0:
            track.began_at, track.ascending, track.top_step = self._record_at, True, INT64_MIN
        elif track.count >= ENOUGH_TO_PROJECT and track.began_at < self._record_at < self._file_size:
            rate: cython.double = cython.cast(cython.double, track.count) / (self._record_at - track.began_at)
            projected: cython.double = max(1.01 * rate * (self._file_size - track.began_at), 1.125 * track.count)
            # Tags that are written one after another would each lay claim to all the rest.
            if self._projected_bytes + 8 * track.width * projected < self._file_size:
                capacity = cython.cast(Size, projected) + 1
                self._projected_bytes += 8 * track.width * capacity
        return grow(track, capacity)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _read_moulded(self, records: Text, room: Size) -> Size:
        """Takes in records while each fits the mould of the track that is expected next. Returns their bytes.

        Nearly all of a large file passes through this loop, which alone reads bytes without a memoryview's checks.
        It keeps its state in locals, since reloading it from `self` after each point costs as much as all the rest.
        """
        if not self.track_count or self.first_data_wall_time == INFINITY:
            return 0
        tracks: cython.pointer[Track] = self._tracks
        previous: cython.pointer[Track] = tracks + self._previous
        last_wall_time: cython.double = self.last_wall_time
        wall_time: cython.double = 0
        step: int64_t = 0
        at: Size = 0
        points: Size = 0
        while room - at >= HEADER_SIZE:
            track: cython.pointer[Track] = tracks + previous.followed_by
            size: Size = payload_size(records + at)
            event: Text = records + at + HEADER_SIZE
            if size == BAD_HEADER or room - at - HEADER_SIZE - STRIDE < size or track.count == track.capacity:
                break
            stamp: Size = read_stamp(event, size, cython.address(wall_time), cython.address(step))
            if stamp < 0 or not fits_mould(cython.address(track.mould), event + stamp, size - stamp):
                break
            if not checksum_follows(event, size):
                break
            add_scalar(track, step, wall_time, as_float(word_at(event + stamp + track.mould.hole)))
            if isfinite(wall_time):
                last_wall_time = max(last_wall_time, wall_time)
            previous = track
            points += 1
            at += HEADER_SIZE + size + FOOTER_SIZE
        self._previous, self.last_wall_time = previous - tracks, last_wall_time
        self.held_bytes += 24 * points
        return at

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-9, check=False)
    def _read_event(self, data: Bytes, start: Size, end: Size) -> cython.int:
        """Returns whether it marks a restart."""
        stamp: Size = read_stamp(
            span(data, start, end), end - start, cython.address(self._wall_time), cython.address(self._step)
        )
        after_stamp: Size = start + stamp
        field: Cursor = cursor_over(start, end)
        content: Cursor = cursor_over(start, start)
        self._step = 0
        self._wall_time = 0
        while (status := next_field(data, cython.address(field))) == FOUND:
            if field.number == 1 and field.kind == FIXED64:
                self._wall_time = as_double(field.value)
            elif field.number == 2 and field.kind == VARINT:
                self._step = cython.cast(int64_t, field.value)
            elif 3 <= field.number <= 9 and field.kind == SIZED:
                content = field
        if status != DONE or content.number == 0:
            self.foreign_records += status != DONE or (self._wall_time == 0 and end > start)
            return False
        # The version event is stamped by the clock even where the caller supplies all other times.
        self._note_wall_time(content.number != 3)
        if content.number == 5:
            self._lone_float_at = -1
            self.foreign_records += self._read_summary(data, span_of(cython.address(content))) != DONE
            if self._lone_float_at >= 0 and stamp >= 0 and is_only_field(content, after_stamp, end):
                mould: cython.pointer[Mould] = cython.address(self._tracks[self._previous].mould)
                take_mould(mould, span(data, after_stamp, end), end - after_stamp, self._lone_float_at - after_stamp)
        elif content.number == 4 or content.number == 9:
            value: Value = empty_value()
            value.form = 0
            plugin: Name = literal(b"graph_def") if content.number == 4 else literal(b"meta_graph_def")
            self._file(data, cython.address(value), literal(b"__run_graph__"), plugin, span_of(cython.address(content)))
        elif content.number == 7:
            field = cursor_over(content.start, content.at)
            while next_field(data, cython.address(field)) == FOUND:
                if field.number == 1 and field.kind == VARINT and field.value == 1:  # SessionLog.START
                    self.restart_step = self._step
                    self.restart_wall_time = self._wall_time
                    return True
        return False

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(-9, check=False)
    def _read_summary(self, data: Bytes, summary: Span) -> cython.int:
        field: Cursor = cursor_over(summary.start, summary.end)
        value = cython.declare(Value)
        plugin: Name
        while (status := next_field(data, cython.address(field))) == FOUND:
            if field.number != 1 or field.kind != SIZED:
                continue
            if (status := read_value(data, span_of(cython.address(field)), cython.address(value))) != DONE:
                break
            if value.form == SIMPLE_VALUE:
                plugin = literal(b"scalars")
            elif value.form == HISTOGRAM:
                plugin = literal(b"histograms")
            elif value.form == IMAGE:
                plugin = literal(b"images")
            elif value.form == AUDIO:
                plugin = literal(b"audio")
            else:
                plugin = name_at(data, value.plugin)
            tag: Name = name_at(data, value.tag)
            filed: cython.bint = self._file(data, cython.address(value), tag, plugin, span_of(cython.address(field)))
            if filed and same(plugin, literal(b"scalars")) and is_only_field(field, summary.start, summary.end):
                self._lone_float_at = value.float_at
        return status

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def _note_wall_time(self, of_data: cython.bint) -> cython.void:
        if not isfinite(self._wall_time):
            return
        if self.first_wall_time == INFINITY:
            self.first_wall_time = self._wall_time
        if of_data:
            if self.first_data_wall_time == INFINITY:
                self.first_data_wall_time = self._wall_time
            self.last_wall_time = max(self.last_wall_time, self._wall_time)

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(-9, check=False)
    def _file(self, data: Bytes, value: cython.pointer[Value], tag: Name, plugin: Name, place: Span) -> cython.int:
        """Append one point to its track, and say whether that could be done."""
        index: Size = self._tracks[self._previous].followed_by if self.track_count else -1
        if index < 0 or plugin.size == 0 or not accepts(cython.address(self._tracks[index]), tag, plugin):
            index = self._find_track(tag, plugin)
            if index < 0 and plugin.size == 0:
                plugin = literal(b"scalars") if value.is_number else literal(b"tensors")
                index = self._find_track(tag, plugin)
            if index < 0:
                if self.track_count >= self._most_tracks:
                    self.dropped_values += 1
                    return 0
                index = self._add_track(data, value, tag, plugin)
            self._tracks[self._previous].followed_by = index
        self._previous = index
        track: cython.pointer[Track] = cython.address(self._tracks[index])
        track.holds_tensors |= value.form == TENSOR
        if track.width == 3 and not value.is_number:
            self.unreadable_scalars += 1
            return 0
        if track.count == track.capacity:
            self._make_room(track)
        self.held_bytes += 8 * track.width
        if track.width == 3:
            add_scalar(track, self._step, self._wall_time, value.number)
        else:
            point: cython.pointer[int64_t] = new_point(track, self._step, self._wall_time)
            point[2 * track.capacity] = self._file_offset + place.start
            point[3 * track.capacity] = place.end - place.start
            point[4 * track.capacity] = value.strings
        return 1

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _find_track(self, tag: Name, plugin: Name) -> Size:
        slot: Size = crc32c(tag.text, tag.size) % self._slot_count
        while self._slots[slot]:
            if accepts(cython.address(self._tracks[self._slots[slot] - 1]), tag, plugin):
                return self._slots[slot] - 1
            slot = (slot + 1) % self._slot_count
        return -1

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-9, check=False)
    def _add_track(self, data: Bytes, value: cython.pointer[Value], tag: Name, plugin: Name) -> Size:
        if 2 * self.track_count >= self._slot_count:
            with cython.gil:
                self._grow_table()
        track: cython.pointer[Track] = cython.address(self._tracks[self.track_count])
        begin_track(track, tag, plugin, name_at(data, value.display_name), name_at(data, value.description))
        track.tag_hash = crc32c(tag.text, tag.size)
        self._occupy_slot(self.track_count)
        self.track_count += 1
        return self.track_count - 1

    @cython.cfunc
    def _grow_table(self):
        index: Size
        slot_count: Size = max(32, 2 * self._slot_count)
        self._tracks = cython.cast(cython.pointer[Track], resized(self._tracks, slot_count // 2 * cython.sizeof(Track)))
        slots = cython.cast(cython.pointer[Size], calloc(slot_count, cython.sizeof(Size)))
        if slots == cython.NULL:
            raise MemoryError
        free(self._slots)
        self._slots, self._slot_count = slots, slot_count
        for index in range(self.track_count):
            self._occupy_slot(index)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _occupy_slot(self, index: Size) -> cython.void:
        slot: Size = self._tracks[index].tag_hash % self._slot_count
        while self._slots[slot]:
            slot = (slot + 1) % self._slot_count
        self._slots[slot] = index + 1


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def name_at(data: Bytes, place: Span) -> Name:
    return Name(span(data, place.start, place.end), place.end - place.start)


@cython.cfunc
def as_bytes(name: Name) -> bytes:
    return name.text[: name.size]
