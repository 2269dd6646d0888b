"""Writes scalars and histograms as a standard event file, without TensorFlow or the TensorBoard package.

The field numbers are those of TensorFlow's event.proto, summary.proto and histogram.proto.
"""

import os
import socket
import struct
import time
import uuid
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from stepsight.wire.records import checksum

BINS = 30


class FileTakenError(Exception):
    """This process is a fork of the one that made the writer, and a relative has begun the file."""


class EventWriter:
    def __init__(self, folder: Path) -> None:
        self._path = folder / _new_name()
        self._made_in = os.getpid()
        self._written_by: int | None = None

    def write(self, step: int, scalars: Mapping[str, float], samples: Mapping[str, NDArray[np.float64]]) -> None:
        """Each of `samples` becomes a histogram. The file is closed again, so nothing is lost in a crash."""
        with np.errstate(over="ignore"):
            values = [_field(1, tag.encode()) + b"\x15" + np.array(x, "<f4").tobytes() for tag, x in scalars.items()]
        for tag, sample in samples.items():
            if len(finite := sample[np.isfinite(sample)]):
                values.append(_field(1, tag.encode()) + _field(5, _histogram(finite)))
        summary = b"".join(_field(1, value) for value in values)
        wall_time = b"\x09" + struct.pack("<d", time.time())
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._claim()
        with self._path.open("ab", buffering=0) as file:
            size = file.tell()
            opening = b"" if size else _record(wall_time + _field(3, b"brain.Event:2"))
            rest = memoryview(opening + _record(wall_time + b"\x10" + _varint(step) + _field(5, summary)))
            try:
                while rest:
                    rest = rest[file.write(rest) :]
            except BaseException:
                # Half a record, as a full disk leaves, would hide from readers all that is written after it.
                file.truncate(size)
                raise

    def _claim(self) -> None:
        """Forked children inherit the writer. Were all to write, each step would be logged several times."""
        if self._written_by == os.getpid():
            return
        try:
            self._path.touch(exist_ok=False)
        except FileExistsError:
            if os.getpid() != self._made_in:
                raise FileTakenError from None
            self._path = self._path.with_name(_new_name())
        self._written_by = os.getpid()


def _new_name() -> str:
    return f"events.out.tfevents.{int(time.time())}.{socket.gethostname()}.{os.getpid()}.{uuid.uuid4().hex[:6]}"


def _histogram(values: NDArray[np.float64]) -> bytes:
    low, high = values.min(), values.max()
    if high > low:
        counts = np.bincount(((values - low) / (high - low) * BINS).astype(int).clip(0, BINS - 1), minlength=BINS)
    else:
        counts = np.array([len(values)])
    right_edges = low + (high - low) * np.arange(1, len(counts) + 1) / len(counts)
    totals = (low, high, len(values), values.sum(), np.square(values).sum())
    return (
        b"".join(struct.pack("<Bd", number << 3 | 1, total) for number, total in enumerate(totals, 1))
        + _field(6, right_edges.astype("<f8").tobytes())
        + _field(7, counts.astype("<f8").tobytes())
    )


def _varint(number: int) -> bytes:
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*encoded, number])


def _field(number: int, content: bytes) -> bytes:
    return bytes([number << 3 | 2]) + _varint(len(content)) + content


def _record(payload: bytes) -> bytes:
    length = struct.pack("<Q", len(payload))
    return length + _masked_checksum(length) + payload + _masked_checksum(payload)


def _masked_checksum(data: bytes) -> bytes:
    crc = checksum(data, portable=False)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)
