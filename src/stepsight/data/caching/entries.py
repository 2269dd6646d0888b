"""The file format of the disk cache, and the functions that list and prune its entries.

An entry is one file, `FINGERPRINT-FILES.rows`: a header line, then records of (length, CRC-32, bytes). The first record
is a JSON description, the others hold elements, and an empty one marks the end. A writer uses a unique, locked
`.partial` file, and renames it only when it is complete. So a reader never sees half an entry, and two writers at worst
do the same work.
"""

from __future__ import annotations

import json
import os
import re
import struct
import sys
import time
import uuid
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, BinaryIO

from stepsight.data.support.arguments import check_amount, check_folder
from stepsight.model.errors import StepsightError

_HEADER = b"stepsight cache 1\n"
_FRAME = struct.Struct("<QI")
_NAME = re.compile(r"[0-9a-f]{24}-[0-9a-f]{24}\.rows|[0-9a-f]{24}-[0-9a-f]{32}\.partial")
_SECONDS_TO_LOCK = 5
"""A new `.partial` file is briefly unlocked, so an empty one counts as abandoned only after this long."""


class DamagedError(Exception):
    pass


@dataclass(frozen=True, kw_only=True)
class CacheEntry:
    path: Path
    bytes: int
    last_used: datetime
    complete: bool
    """False for one that is being written, or whose writer was killed."""
    source: str | None
    """The `file:line` that made it."""


class EntryReader:
    """Reads one entry. It keeps the file open, so the entry may be pruned or replaced meanwhile."""

    def __init__(self, path: Path) -> None:
        self.path, self._file = path, path.open("rb")
        self._size = os.fstat(self._file.fileno()).st_size
        try:
            if self._file.read(len(_HEADER)) != _HEADER:
                raise DamagedError("its header is wrong")
            self.description: dict[str, Any] = json.loads(self._record())
        except BaseException:
            self.close()
            raise

    def records(self) -> Iterator[bytes]:
        with suppress(OSError):
            os.utime(self.path)
        while record := self._record():
            yield record

    def close(self) -> None:
        self._file.close()

    def _record(self) -> bytes:
        frame = self._file.read(_FRAME.size)
        if len(frame) < _FRAME.size or (length := _FRAME.unpack(frame)[0]) > self._size - self._file.tell():
            raise DamagedError("it is cut short")
        record = self._file.read(length)
        # The checksum covers the length too, so that a run of zeros is not mistaken for the end.
        if _checksum(record) != _FRAME.unpack(frame)[1]:
            raise DamagedError("a checksum is wrong")
        return record


class EntryWriter:
    """Every method but `discard` may raise OSError."""

    def __init__(self, folder: Path, fingerprint: str, description: dict[str, Any]) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        remove_abandoned(folder)
        self._fingerprint, self._path = fingerprint, folder / f"{fingerprint}-{uuid.uuid4().hex}.partial"
        self._file = self._path.open("xb")
        try:
            _try_lock(self._file)
            self._file.write(_HEADER)
            self.add(json.dumps(description).encode())
            self._file.flush()
        except OSError:
            self.discard()
            raise

    def add(self, record: bytes) -> None:
        self._file.write(_FRAME.pack(len(record), _checksum(record)))
        self._file.write(record)

    def publish(self, files_state: str) -> None:
        self.add(b"")
        self._file.flush()
        os.fsync(self._file.fileno())
        if sys.platform == "win32":
            self._file.close()
        self._path.replace(self._path.with_name(f"{self._fingerprint}-{files_state}.rows"))
        self._file.close()

    def discard(self) -> None:
        with suppress(OSError):
            self._file.close()
        with suppress(OSError):
            self._path.unlink()


def cache_entries(folder: str | os.PathLike[str]) -> list[CacheEntry]:
    """The entries in a cache folder, the most recently used first."""
    entries = []
    for path in _files(check_folder(folder, "folder")):
        with suppress(FileNotFoundError):
            status = path.stat()
            used = datetime.fromtimestamp(status.st_mtime, UTC)
            complete = path.suffix == ".rows"
            entries.append(CacheEntry(path=path, bytes=status.st_size, last_used=used, complete=complete,
                                      source=_source(path)))  # fmt: skip
    return sorted(entries, key=lambda entry: entry.last_used, reverse=True)


def prune_cache(
    folder: str | os.PathLike[str], *, older_than_days: float | None = None, max_bytes: float | None = None
) -> list[CacheEntry]:
    """Remove what killed writers left, entries not used for so long, and the least recently used beyond a size.

    Returns what was removed. Other files in the folder, and entries that are being written, are never touched.
    """
    for value, name in ((older_than_days, "older_than_days"), (max_bytes, "max_bytes")):
        if value is not None:
            check_amount(value, name)
    removed, kept_bytes = [], 0
    for entry in cache_entries(folder):
        days = (datetime.now(UTC) - entry.last_used).total_seconds() / 86400
        is_old = older_than_days is not None and days >= older_than_days
        kept_bytes += entry.bytes if entry.complete and not is_old else 0
        is_surplus = max_bytes is not None and kept_bytes > max_bytes
        if (is_old or is_surplus) if entry.complete else _is_abandoned(entry.path):
            try:
                entry.path.unlink(missing_ok=True)
            except OSError as error:
                raise StepsightError(f"cannot remove {entry.path}: {error.strerror}") from None
            removed.append(entry)
    return removed


def remove_abandoned(folder: Path) -> None:
    for path in _files(folder):
        if path.suffix == ".partial" and _is_abandoned(path):
            with suppress(OSError):
                path.unlink()


def _files(folder: Path) -> list[Path]:
    return [path for path in folder.glob("*-*.*") if _NAME.fullmatch(path.name)]


def _source(path: Path) -> str | None:
    with suppress(OSError, DamagedError):
        reader = EntryReader(path)
        reader.close()
        return reader.description.get("source")
    return None


def _is_abandoned(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        status = os.fstat(file.fileno())
        return (status.st_size > 0 or time.time() - status.st_mtime > _SECONDS_TO_LOCK) and _try_lock(file)
    return False


def _try_lock(file: BinaryIO) -> bool:
    """The system releases the lock when its holder dies. Windows needs none, as it never removes an open file."""
    if sys.platform == "win32":
        return True
    import fcntl

    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        return False
    return True


def _checksum(record: bytes) -> int:
    return zlib.crc32(record, zlib.crc32(len(record).to_bytes(8, "little")))
