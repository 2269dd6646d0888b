"""Sorts the events of one file by tag (tensorflow/core/util/event.proto). Compiled; runs without the GIL.

A TagBuffer holds the points of one tag and plugin. A point is a few 64-bit words, and each word has its own row:

    a scalar        step, wall time, value
    anything else   step, wall time, offset in the file, length, how many strings its tensor holds

Log messages and tagged run metadata are skipped.
"""

import cython
from cython.cimports.libc.math import INFINITY, isfinite
from cython.cimports.libc.stdint import int64_t
from cython.cimports.libc.string import memcpy
from cython.cimports.posix.unistd import pread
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
    crc32c_prepare,
    payload_size,
    span,
    word_at,
)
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
from cython.cimports.stepsight.wire.tag_buffer import Name, TagBuffer, accepts, add_scalar, literal, new_point, same
from cython.cimports.stepsight.wire.tag_table import TagTable
from cython.cimports.stepsight.wire.template import (
    STRIDE,
    Template,
    matches_template,
    read_time_and_step,
    save_template,
)

Bytes = cython.typedef(cython.const[cython.uchar][::1])
Text = cython.typedef(cython.pointer[cython.const[cython.uchar]])
Size = cython.typedef(cython.Py_ssize_t)

# Why a scan stopped.
NEEDS_BYTES, DAMAGED, RESTARTED = range(3)
LAST_BYTES = 32

crc32c_prepare()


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
    """One thread uses it at a time."""

    table = cython.declare(TagTable, visibility="readonly")
    first_wall_time = cython.declare(cython.double, visibility="readonly")
    first_data_wall_time = cython.declare(cython.double, visibility="readonly")
    last_wall_time = cython.declare(cython.double, visibility="readonly")
    restart_step = cython.declare(int64_t, visibility="readonly")
    restart_wall_time = cython.declare(cython.double, visibility="readonly")
    foreign_records = cython.declare(Size, visibility="readonly")
    unreadable_scalars = cython.declare(Size, visibility="readonly")
    dropped_values = cython.declare(Size, visibility="readonly")
    held_bytes = cython.declare(Size, visibility="readonly")

    _previous: Size
    _damaged: cython.bint
    _restarted: cython.bint
    _file_size: int64_t
    # The event that is being read.
    _step: int64_t
    _wall_time: cython.double
    _file_offset: int64_t
    _record_at: int64_t
    # The offset of its float32, if its summary is a single scalar. Otherwise -1.
    _lone_float_at: Size

    def __cinit__(self):
        self.first_wall_time = self.first_data_wall_time = INFINITY
        self.last_wall_time = -INFINITY
        self.table = TagTable()

    def scan(self, data: Bytes, file_offset: int64_t, file_size: int64_t = 0):
        """Read whole records, and return how many bytes they took and why it stopped. `file_size` is only a hint."""
        self._file_offset, self._file_size = file_offset, file_size
        with cython.nogil:
            used: Size = self._read_records(data)
        return used, self._why_stopped()

    def scan_file(self, descriptor: cython.int, start: int64_t, end: int64_t, file_size: int64_t, piece_size: Size):
        """Reads file[start:end] in pieces and scans each one. Also returns the last bytes that it consumed.

        It stops early at a record that is longer than a piece, and where the file ends or cannot be read.
        """
        piece: cython.uchar[::1] = bytearray(piece_size)
        last: cython.uchar[::1] = bytearray(LAST_BYTES)
        kept: Size = 0
        self._file_offset, self._file_size = start, file_size
        with cython.nogil:
            while True:
                wanted: Size = max(0, min(piece_size, end - self._file_offset))
                size: Size = pread(descriptor, cython.address(piece[0]), wanted, self._file_offset)
                used: Size = self._read_records(piece[: max(0, size)])
                if used:
                    kept = min(used, last.shape[0])
                    memcpy(cython.address(last[0]), span(piece, used - kept, used), kept)
                    self._file_offset += used
                if not used or self._damaged or self._restarted:
                    break
        return self._file_offset - start, self._why_stopped(), bytes(last)[:kept]

    @cython.cfunc
    def _why_stopped(self):
        return DAMAGED if self._damaged else RESTARTED if self._restarted else NEEDS_BYTES

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-9, check=False)
    def _read_records(self, data: Bytes) -> Size:
        """Returns the number of bytes consumed."""
        at: Size = 0
        end: Size = data.shape[0]
        self._damaged = self._restarted = False
        while not self._restarted:
            at += self._read_by_template(span(data, at, end), end - at)
            if end - at < HEADER_SIZE:
                break
            start: Size = at + HEADER_SIZE
            size: Size = payload_size(span(data, at, start))
            if size != BAD_HEADER and end - start - FOOTER_SIZE < size:
                break
            if size == BAD_HEADER or not checksum_follows(span(data, start, start + size + FOOTER_SIZE), size):
                self._damaged = True
                break
            self._record_at = self._file_offset + at
            self._restarted = self._read_event(data, start, start + size)
            at = start + size + FOOTER_SIZE
        return at

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _read_by_template(self, records: Text, room: Size) -> Size:
        """The fast path: reads records while each matches the template of the expected tag. Returns the bytes consumed.

        Nearly all of a large file passes through this loop, the only one that reads bytes without a memoryview's bounds
        checks. It keeps its state in locals, because reloading it from `self` after each point doubles the cost.
        """
        if not self.table.count or self.first_data_wall_time == INFINITY:
            return 0
        buffers: cython.pointer[TagBuffer] = self.table.buffers
        previous: cython.pointer[TagBuffer] = buffers + self._previous
        last_wall_time: cython.double = self.last_wall_time
        wall_time: cython.double = 0
        step: int64_t = 0
        at: Size = 0
        count: Size = 0
        while room - at >= HEADER_SIZE:
            buffer: cython.pointer[TagBuffer] = buffers + previous.followed_by
            size: Size = payload_size(records + at)
            event: Text = records + at + HEADER_SIZE
            if size == BAD_HEADER or room - at - HEADER_SIZE - STRIDE < size or buffer.count == buffer.capacity:
                break
            prefix: Size = read_time_and_step(event, size, cython.address(wall_time), cython.address(step))
            if prefix < 0 or not matches_template(cython.address(buffer.template), event + prefix, size - prefix):
                break
            if not checksum_follows(event, size):
                break
            add_scalar(buffer, step, wall_time, as_float(word_at(event + prefix + buffer.template.value_at)))
            if isfinite(wall_time):
                last_wall_time = max(last_wall_time, wall_time)
            previous = buffer
            count += 1
            at += HEADER_SIZE + size + FOOTER_SIZE
        self._previous, self.last_wall_time = previous - buffers, last_wall_time
        self.held_bytes += 24 * count
        return at

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-9, check=False)
    def _read_event(self, data: Bytes, start: Size, end: Size) -> cython.int:
        """Returns whether the event is a restart marker."""
        prefix: Size = read_time_and_step(
            span(data, start, end), end - start, cython.address(self._wall_time), cython.address(self._step)
        )
        after_prefix: Size = start + prefix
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
        # The version event always has the real time, even when the script supplies its own times for all other events.
        self._note_wall_time(content.number != 3)
        if content.number == 5:
            self._lone_float_at = -1
            self.foreign_records += self._read_summary(data, span_of(cython.address(content))) != DONE
            if self._lone_float_at >= 0 and prefix >= 0 and is_only_field(content, after_prefix, end):
                template: cython.pointer[Template] = cython.address(self.table.buffers[self._previous].template)
                save_template(
                    template, span(data, after_prefix, end), end - after_prefix, self._lone_float_at - after_prefix
                )
        elif content.number == 4 or content.number == 9:
            value: Value = empty_value()
            value.form = 0
            plugin: Name = literal(b"graph_def") if content.number == 4 else literal(b"meta_graph_def")
            self._add_point(
                data, cython.address(value), literal(b"__run_graph__"), plugin, span_of(cython.address(content))
            )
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
            added: cython.bint = self._add_point(
                data, cython.address(value), tag, plugin, span_of(cython.address(field))
            )
            if added and same(plugin, literal(b"scalars")) and is_only_field(field, summary.start, summary.end):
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
    def _add_point(self, data: Bytes, value: cython.pointer[Value], tag: Name, plugin: Name, place: Span) -> cython.int:
        """Appends one point to its tag's buffer. Returns 0 if the point had to be dropped."""
        index: Size = self.table.buffers[self._previous].followed_by if self.table.count else -1
        if index < 0 or plugin.size == 0 or not accepts(self.table.buffers + index, tag, plugin):
            index = self.table.find(tag, plugin)
            if index < 0 and plugin.size == 0:
                plugin = literal(b"scalars") if value.is_number else literal(b"tensors")
                index = self.table.find(tag, plugin)
            if index < 0:
                index = self.table.add(tag, plugin, name_at(data, value.display_name), name_at(data, value.description))
            if index < 0:
                self.dropped_values += 1
                return 0
            self.table.buffers[self._previous].followed_by = index
        self._previous = index
        buffer: cython.pointer[TagBuffer] = self.table.buffers + index
        buffer.holds_tensors |= value.form == TENSOR
        if buffer.width == 3 and not value.is_number:
            self.unreadable_scalars += 1
            return 0
        if buffer.count == buffer.capacity:
            self.table.make_room(buffer, self._record_at, self._file_size)
        self.held_bytes += 8 * buffer.width
        if buffer.width == 3:
            add_scalar(buffer, self._step, self._wall_time, value.number)
        else:
            point: cython.pointer[int64_t] = new_point(buffer, self._step, self._wall_time)
            point[2 * buffer.capacity] = self._file_offset + place.start
            point[3 * buffer.capacity] = place.end - place.start
            point[4 * buffer.capacity] = value.strings
        return 1


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def name_at(data: Bytes, place: Span) -> Name:
    return Name(span(data, place.start, place.end), place.end - place.start)
