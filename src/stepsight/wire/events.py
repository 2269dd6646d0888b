"""Sorts the events of one file into tracks (tensorflow/core/util/event.proto). Compiled; runs without the GIL.

A track is the points of one tag and plugin. Each point is a few 64-bit words:

    a scalar        step, wall time, value
    anything else   step, wall time, offset in the file, length, how many strings its tensor holds

Log messages and tagged run metadata are skipped.
"""

import cython
import numpy as np
from cython.cimports.libc.math import INFINITY, isfinite
from cython.cimports.libc.stdint import int64_t
from cython.cimports.libc.stdlib import calloc, free
from cython.cimports.libc.string import memcpy, memset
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
from cython.cimports.stepsight.wire.mould import Mould, fits_mould, read_stamp, take_mould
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
from cython.cimports.stepsight.wire.track import Name, Track, accepts, literal, new_point, resized, same

Bytes = cython.typedef(cython.const[cython.uchar][::1])
Text = cython.typedef(cython.pointer[cython.const[cython.uchar]])
Size = cython.typedef(cython.Py_ssize_t)

# Why a scan stopped.
NEEDS_BYTES, DAMAGED, RESTARTED = range(3)
MOST_TRACKS = 200_000

crc32c_prepare()


def checksum(data: Bytes, *, portable: bool) -> int:
    """CRC32C by either implementation, so that tests can hold both against a reference."""
    content: Text = span(data, 0, len(data))
    return crc32c_portable(content, len(data)) if portable else crc32c(content, len(data))


def record_size(data: Bytes) -> int:
    """The whole length of the record that `data` starts with, or -1 if its header is short or damaged."""
    size: Size = payload_size(data, 0) if data.shape[0] >= HEADER_SIZE else BAD_HEADER
    return -1 if size == BAD_HEADER else size + HEADER_SIZE + FOOTER_SIZE


def find_header(data: Bytes) -> int:
    """Where the first intact header starts, or -1."""
    start: Size
    found: Size = -1
    with cython.nogil:
        for start in range(data.shape[0] - HEADER_SIZE + 1):
            if payload_size(data, start) != BAD_HEADER:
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
class EventScanner:
    """For one thread at a time."""

    # (tag, plugin, display name, description) of each track. `_tracks` points into these bytes.
    tracks = cython.declare(list, visibility="readonly")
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
    _track_count: Size
    _most_tracks: Size
    # An open-addressed table of track numbers plus one, twice as long as `_tracks` has room for.
    _slots: cython.pointer[Size]
    _slot_count: Size
    _previous: Size
    # Of the event being read.
    _step: int64_t
    _wall_time: cython.double
    _file_offset: int64_t
    # Where its float32 lies, if its summary is that one scalar; otherwise -1.
    _lone_float_at: Size

    def __cinit__(self):
        self.tracks = []
        self.first_wall_time = self.first_data_wall_time = INFINITY
        self.last_wall_time = -INFINITY
        self._most_tracks = MOST_TRACKS
        self._grow_table()

    def __dealloc__(self):
        index: Size
        for index in range(self._track_count):
            free(self._tracks[index].words)
        free(self._tracks)
        free(self._slots)

    def scan(self, data: Bytes, file_offset: int64_t):
        """Read whole records, and return how many bytes they took and why the scan stopped there."""
        at: Size = 0
        size: Size
        damaged: cython.bint = False
        restarted: cython.bint = False
        self._file_offset = file_offset
        with cython.nogil:
            while data.shape[0] - at >= HEADER_SIZE and not restarted:
                size = payload_size(data, at)
                if size != BAD_HEADER and data.shape[0] - at - HEADER_SIZE - FOOTER_SIZE < size:
                    break
                if size == BAD_HEADER or not checksum_follows(data, at + HEADER_SIZE, size):
                    damaged = True
                    break
                restarted = self._read_record(data, at + HEADER_SIZE, at + HEADER_SIZE + size)
                at += HEADER_SIZE + size + FOOTER_SIZE
        return at, DAMAGED if damaged else RESTARTED if restarted else NEEDS_BYTES

    def drain(self):
        """Hand over the new points: (track number, a row per word, whether steps never fall, the highest step)."""
        index: Size
        point: Size
        word: Size
        rows: int64_t[:, ::1]
        drained = []
        for index in range(self._track_count):
            track: cython.pointer[Track] = cython.address(self._tracks[index])
            if track.count == 0:
                continue
            array = np.empty((track.width, track.count), np.int64)
            rows = array
            ascending: cython.bint = True
            top_step: int64_t = track.words[0]
            for point in range(track.count):
                for word in range(track.width):
                    rows[word, point] = track.words[point * track.width + word]
                ascending = ascending and rows[0, point] >= top_step
                top_step = max(top_step, rows[0, point])
            free(track.words)
            track.words = cython.NULL
            track.count = track.capacity = 0
            drained.append((index, array, ascending, top_step))
        return drained

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(-9, check=False)
    def _read_record(self, data: Bytes, start: Size, end: Size) -> cython.int:
        """Returns whether it marks a restart."""
        rest: Size = read_stamp(data, start, end, cython.address(self._wall_time), cython.address(self._step))
        if rest >= 0 and self._track_count:
            index: Size = self._tracks[self._previous].followed_by
            track: cython.pointer[Track] = cython.address(self._tracks[index])
            content: Text = span(data, rest, end)
            if fits_mould(cython.address(track.mould), content, end - rest):
                number: cython.double = as_float(word_at(content + track.mould.hole))
                memcpy(new_point(track, self._step, self._wall_time) + 2, cython.address(number), 8)
                self.held_bytes += 8 * track.width
                self._note_wall_time(True)
                self._previous = index
                return False
        return self._read_event(data, start, rest, end)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-9, check=False)
    def _read_event(self, data: Bytes, start: Size, after_stamp: Size, end: Size) -> cython.int:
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
            if self._lone_float_at >= 0 and after_stamp >= 0 and is_only_field(content, after_stamp, end):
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
                plugin = Name(span(data, value.plugin.start, value.plugin.end), value.plugin.end - value.plugin.start)
            tag: Name = Name(span(data, value.tag.start, value.tag.end), value.tag.end - value.tag.start)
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
        index: Size = self._tracks[self._previous].followed_by if self._track_count else -1
        if index < 0 or plugin.size == 0 or not accepts(cython.address(self._tracks[index]), tag, plugin):
            index = self._find_track(tag, plugin)
            if index < 0 and plugin.size == 0:
                plugin = literal(b"scalars") if value.is_number else literal(b"tensors")
                index = self._find_track(tag, plugin)
            if index < 0:
                if self._track_count >= self._most_tracks:
                    self.dropped_values += 1
                    return 0
                with cython.gil:
                    index = self._add_track(data, value, tag, plugin)
            self._tracks[self._previous].followed_by = index
        self._previous = index
        track: cython.pointer[Track] = cython.address(self._tracks[index])
        track.holds_tensors |= value.form == TENSOR
        if track.width == 3 and not value.is_number:
            self.unreadable_scalars += 1
            return 0
        point: cython.pointer[int64_t] = new_point(track, self._step, self._wall_time)
        self.held_bytes += 8 * track.width
        if track.width == 3:
            memcpy(point + 2, cython.address(value.number), 8)
        else:
            point[2] = self._file_offset + place.start
            point[3] = place.end - place.start
            point[4] = value.strings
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
    @cython.exceptval(-9, check=False)
    def _add_track(self, data: Bytes, value: cython.pointer[Value], tag: Name, plugin: Name) -> Size:
        if 2 * self._track_count >= self._slot_count:
            self._grow_table()
        kept_tag: bytes = tag.text[: tag.size]
        kept_plugin: bytes = plugin.text[: plugin.size]
        self.tracks.append((kept_tag, kept_plugin, copy(data, value.display_name), copy(data, value.description)))
        track: cython.pointer[Track] = cython.address(self._tracks[self._track_count])
        memset(track, 0, cython.sizeof(Track))
        track.tag = Name(kept_tag, tag.size)
        track.plugin = Name(kept_plugin, plugin.size)
        track.tag_hash = crc32c(tag.text, tag.size)
        track.width = 3 if same(plugin, literal(b"scalars")) else 5
        self._occupy_slot(self._track_count)
        self._track_count += 1
        return self._track_count - 1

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
        for index in range(self._track_count):
            self._occupy_slot(index)

    @cython.cfunc
    def _occupy_slot(self, index: Size):
        slot: Size = self._tracks[index].tag_hash % self._slot_count
        while self._slots[slot]:
            slot = (slot + 1) % self._slot_count
        self._slots[slot] = index + 1


@cython.cfunc
def copy(data: Bytes, place: Span) -> bytes:
    return span(data, place.start, place.end)[: place.end - place.start]
