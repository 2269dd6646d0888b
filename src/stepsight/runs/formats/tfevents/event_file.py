"""Follows one event file as it grows, is replaced, or has its gaps filled in."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from stepsight.runs.formats.tfevents.window import Window
from stepsight.runs.log_format import LogReader, Reserve
from stepsight.runs.points import GRAPH_PLUGINS, GRAPHS, FileContent, Marker, Notice, TagKey, TagMetadata, TagPoints
from stepsight.storage.disk import DiskStore
from stepsight.storage.store import Entry, Store, StoreError, readable
from stepsight.wire import events
from stepsight.wire.records import find_header, record_size
from stepsight.wire.tag_table import MAX_TAGS

HEADER_SIZE = 12
WITNESS_SIZE = events.LAST_BYTES
# Of a file on disk, the scanner itself reads this much between two looks at the memory budget,
DIRECT_STRETCH = 16 << 20
# in pieces that stay in the CPU's cache.
DIRECT_PIECE = 128 << 10
WATCHED_GAPS = 16
MOST_TRIES = 3
# Each marker notes where every tag stood.
MOST_MARKERS_TIMES_TAGS = 2_000_000
# A header that is doubted has had its payload checksummed in vain. This many times the file's size may go on that.
DOUBTED_SHARE = 8
# A live writer is often caught in mid-record. That is worth a word only once it has gone quiet.
UNFINISHED_AFTER_S = 5.0


class Witness(NamedTuple):
    """Bytes that were at an offset. If they no longer are, what was concluded from them does not hold."""

    offset: int
    content: bytes

    @property
    def is_blank(self) -> bool:
        return not any(self.content[-4:])


class EventFile(LogReader):
    def __init__(self, store: Store, path: str, reserve: Reserve) -> None:
        self._store, self._path, self._reserve = store, path, reserve
        self._reserved = 0
        self._entry: Entry | None = None
        self._start_over()
        self.runs = {"": self._snapshot()}

    def _start_over(self) -> None:
        self.release()
        self._scanner = events.EventScanner()
        self._keys: list[tuple[TagKey, TagMetadata]] = []
        self._tags: dict[TagKey, TagPoints] = {}
        self._markers: list[Marker] = []
        self._offset = 0
        self._last_read = self._earliest = Witness(0, b"")
        self._gaps: list[Witness] = []
        self._gap_count = self._gap_bytes = self._first_gap = self._doubted_bytes = 0
        self._marker_cost = self._ignored_markers = 0
        self._tail: Notice | None = None
        self._tail_witnesses: list[Witness] = []
        self._failure: Notice | None = None
        self._awaits_quiet = self._has_blanks = False

    def is_stale(self, entries: Sequence[Entry]) -> bool:
        if entries[0] != self._entry or self._failure:
            return True
        # Zeros can be filled in without any change in size or, through a memory map, in modification time.
        return self._awaits_quiet or (self._has_blanks and not self._store.remote)

    def update(self, entries: Sequence[Entry]) -> bool:
        try:
            return self._update(entries[0])
        except MemoryError:
            # The scanner may have stopped within a piece, whose points it would then take in twice.
            self._start_over()
            self._entry, self.runs = None, {"": self._snapshot()}
            raise

    def release(self) -> None:
        self._reserve(-self._reserved)
        self._reserved = 0

    def _update(self, entry: Entry) -> bool:
        before = self.runs[""]
        try:
            if entry != self._entry or self._failure or (self._has_blanks and self._gaps_changed()):
                self._failure = None
                self._read(entry)
        except FileNotFoundError:
            # A board's next listing will not have it, but a script must learn that it got only a part.
            self._failure = Notice("warning", f"{self._name} was deleted while it was being read.")
        except StoreError as error:
            self._failure = Notice("error", str(error))
        self._awaits_quiet = self._tail is not None and 0 <= time.time() - entry.modified < UNFINISHED_AFTER_S
        self._drain()
        after = self._snapshot()
        if after.tags is before.tags and (after.markers, after.notices) == (before.markers, before.notices):
            return False
        self.runs = {"": after}
        return True

    def _read(self, entry: Entry) -> None:
        for _ in range(MOST_TRIES):
            if self._read_one_version(entry):
                self._has_blanks = any(witness.is_blank for witness in self._gaps + self._tail_witnesses)
                self._entry = entry
                return
            self._start_over()
        raise StoreError(f"{self._name} was replaced each time that it was being read.")

    def _read_one_version(self, entry: Entry) -> bool:
        """False if the file was replaced between two pieces: a rerun's records line up with the old ones."""
        window = Window(self._store, self._path, entry.size)
        if self._offset and self._was_rewritten(entry, window):
            self._start_over()
        self._tail, self._tail_witnesses = None, []
        self._earliest = self._last_read
        while self._offset < window.size and self._read_chunk(window):
            pass
        return window.fetches < 2 or not self._earliest.content or self._holds(self._earliest)

    def _was_rewritten(self, entry: Entry, window: Window) -> bool:
        """A longer copy of the same file, as rsync and bucket uploads make, is no rewrite."""
        if entry.size < self._offset:
            return True
        old = self._entry
        swapped = old is not None and old.identity != entry.identity and not self._store.remote
        if swapped and old is not None and (entry.size <= old.size or self._gap_count):
            return True
        offset, content = self._last_read
        return window.at(offset, len(content))[: len(content)] != content or not all(map(self._holds, self._gaps))

    def _gaps_changed(self) -> bool:
        return not self._store.remote and not all(map(self._holds, self._gaps + self._tail_witnesses))

    def _holds(self, witness: Witness) -> bool:
        return self._store.read(self._path, witness.offset, len(witness.content)) == witness.content

    def _read_chunk(self, window: Window) -> bool:
        """Returns whether there may be more to read."""
        if not self._reserve(0):
            self._failure = Notice("error", f"{self._name} was not read to its end: the memory budget is used up.")
            return False
        size = record_size(window.at(self._offset, HEADER_SIZE))
        if self._offset + max(size, HEADER_SIZE) > window.size:
            # If records follow, this one will never be finished: a new writer has appended to a killed one's file.
            abandoned = _next_header(window, self._offset + 1) is not None
            return self._skip_damage(window) if abandoned else self._stop_at_tail(window, damaged=False)
        data = window.at(self._offset, max(size, HEADER_SIZE))
        used, stop = self._scanner.scan(data, self._offset, window.size)
        self._advance(used, bytes(data[:used][-WITNESS_SIZE:]))
        if stop == events.NEEDS_BYTES and window.size - self._offset > DIRECT_PIECE:
            stop = self._scan_directly(window)
        if stop == events.RESTARTED:
            self._mark_restart()
        return stop != events.DAMAGED or self._skip_damage(window)

    def _scan_directly(self, window: Window) -> int:
        """A short cut without the GIL. Whatever it stops short at, such as a read error, the next chunk meets again."""
        if not isinstance(self._store, DiskStore):
            return events.NEEDS_BYTES
        end = min(self._offset + DIRECT_STRETCH, window.size)
        with self._store.opened(self._path) as descriptor:
            used, stop, last = self._scanner.scan_file(descriptor, self._offset, end, window.size, DIRECT_PIECE)
        window.fetches += 1
        self._advance(used, last)
        return stop

    def _advance(self, used: int, last_bytes: bytes) -> None:
        if not used:
            return
        self._offset += used
        self._last_read = Witness(self._offset - len(last_bytes), last_bytes)
        self._earliest = self._earliest if self._earliest.content else self._last_read
        self._reserve(self._scanner.held_bytes - self._reserved)
        self._reserved = self._scanner.held_bytes

    def _skip_damage(self, window: Window) -> bool:
        start = self._offset
        size = record_size(window.at(start, HEADER_SIZE))
        # An intact header is believed only if another follows: a killed writer leaves one that promises too much.
        believed = size > 0 and record_size(window.at(start + size, HEADER_SIZE)) > 0
        if not believed and 0 < size <= window.size - start:
            self._doubted_bytes += size
            believed = self._doubted_bytes > DOUBTED_SHARE * window.size and start + size < window.size
        resume = start + size if believed else _next_header(window, start + 1)
        if resume is None:
            last_byte = start + (size if size > 0 else HEADER_SIZE) - 1
            return self._stop_at_tail(window, damaged=not _is_blank_from(window, last_byte))
        if len(self._gaps) < 2 * WATCHED_GAPS:
            self._gaps += _witnesses(window, start, resume)
        self._first_gap = self._first_gap if self._gap_count else start
        self._gap_count += 1
        self._gap_bytes += resume - start
        self._offset = resume
        return True

    def _stop_at_tail(self, window: Window, *, damaged: bool) -> bool:
        """The offset stays where it is, so the tail is tried again when the file changes."""
        size = window.size - self._offset
        if size <= 0:
            return False
        record_end = self._offset + record_size(window.at(self._offset, HEADER_SIZE))
        if not self._store.remote and record_end <= window.size:
            self._tail_witnesses = _witnesses(window, self._offset, max(record_end, self._offset + HEADER_SIZE))
        if damaged:
            self._tail = Notice("warning", f"{self._name}: the last {size:,} bytes are damaged and were skipped.")
        else:
            self._tail = Notice(
                "info", f"{self._name} ends in {size:,} unfinished bytes: its writer has not flushed, or was killed."
            )
        return False

    def _mark_restart(self) -> None:
        self._marker_cost += self._scanner.table.count
        if self._marker_cost > MOST_MARKERS_TIMES_TAGS:
            self._ignored_markers += 1
            return
        self._drain()
        step = self._scanner.restart_step
        written = {key: points.size for key, points in self._tags.items() if points.top_step >= step}
        self._markers.append(Marker(step, self._scanner.restart_wall_time, written))

    def _drain(self) -> None:
        table = self._scanner.table
        drained = table.drain()
        if not drained:
            return
        self._keys += map(_describe, map(table.names, range(len(self._keys), table.count)))
        tags = dict(self._tags)
        for number, rows, ascending, top_step in drained:
            key, metadata = self._keys[number]
            more = TagPoints(metadata, rows, rows.shape[1], ascending, top_step)
            # A graph is kept whole in one event, so the latest replaces those before it.
            tags[key] = tags[key].extended(more) if key in tags and key.kind != GRAPHS else more
        self._tags = tags

    def _snapshot(self) -> FileContent:
        scanner, name = self._scanner, self._name
        counted = {
            f"{self._gap_count:,} damaged place(s), {self._gap_bytes:,} bytes in all, were skipped; "
            f"the first is at byte {self._first_gap:,}": self._gap_count,
            f"{scanner.foreign_records:,} record(s) are not events": scanner.foreign_records,
            f"{scanner.unreadable_scalars:,} scalar(s) do not hold one real number": scanner.unreadable_scalars,
            f"only its first {MAX_TAGS:,} tags were read": scanner.dropped_values,
            f"only its first {len(self._markers):,} restart markers were followed": self._ignored_markers,
        }
        notices = [Notice("warning", f"{name}: {text}.") for text, count in counted.items() if count]
        if self._tail and not (self._awaits_quiet and self._tail.level == "info"):
            notices.append(self._tail)
        if self._failure:
            notices.append(self._failure)
        times = (scanner.first_wall_time, scanner.first_data_wall_time, scanner.last_wall_time)
        return FileContent(self._path, self._tags, tuple(self._markers), *times, tuple(notices))

    @property
    def _name(self) -> str:
        return readable(self._path.rpartition("/")[2])


def _describe(points: tuple[bytes, ...]) -> tuple[TagKey, TagMetadata]:
    tag, plugin, display_name, description = (text.decode(errors="backslashreplace") for text in points)
    return TagKey(GRAPHS if plugin in GRAPH_PLUGINS else plugin, tag), TagMetadata(plugin, display_name, description)


def _next_header(window: Window, start: int) -> int | None:
    while len(data := window.at(start, HEADER_SIZE)) >= HEADER_SIZE:
        if (found := find_header(data)) >= 0:
            return start + found
        start += len(data) - HEADER_SIZE + 1
    return None


def _is_blank_from(window: Window, start: int) -> bool:
    while data := window.at(start, 1):
        if bytes(data).count(0) < len(data):
            return False
        start += len(data)
    return True


def _witnesses(window: Window, start: int, end: int) -> list[Witness]:
    """Both ends of a stretch that could not be read."""
    size = min(end - start, WITNESS_SIZE)
    return [Witness(at, bytes(window.at(at, size)[:size])) for at in sorted({start, end - size})]
