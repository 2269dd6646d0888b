"""Reads a file forwards in large chunks, so that inspecting a damaged record costs no extra requests."""

from stepsight.storage.store import Store

DISK_CHUNK = 1 << 20
REMOTE_CHUNK = 16 << 20


class ReadWindow:
    def __init__(self, store: Store, path: str, size: int) -> None:
        self.size = size
        self.fetches = 0
        self._store, self._path = store, path
        self._chunk = REMOTE_CHUNK if store.remote else DISK_CHUNK
        self._start, self._data = 0, memoryview(b"")

    def at(self, offset: int, least: int) -> memoryview:
        """The bytes from `offset` on: at least `least` of them, unless the file ends first."""
        end = min(offset + least, self.size)
        if offset >= self.size:
            return memoryview(b"")
        if offset < self._start or end > self._start + len(self._data):
            length = min(max(least, self._chunk), self.size - offset)
            self._start, self._data = offset, self._store.read(self._path, offset, length)
            self.fetches += 1
            if len(self._data) < length:
                self.size = offset + len(self._data)
        return self._data[offset - self._start :]
