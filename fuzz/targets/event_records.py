"""Event files as they grow, are damaged and are cut: the compiled scanner, and the reader around it."""

import contextlib
import os
import struct
import tempfile
import zlib
from unittest.mock import patch

from event_logs import EVENT, LOOK, NEW_FILE, Folder, actions_of, changed, record, scalar_seeds, value_seeds
from google.protobuf.message import DecodeError
from tensorboard.compat.proto.event_pb2 import Event

from stepsight.runs.formats.tfevents import window
from stepsight.runs.loading.catalog import Catalog
from stepsight.runs.loading.folder import LogFolder
from stepsight.runs.points import SCALARS
from stepsight.storage.store import Mount
from stepsight.wire import events

FILE = tempfile.TemporaryFile()  # noqa: SIM115 (it serves every input)

mutate = changed


def seeds():
    yield from scalar_seeds()
    yield from (seed for seed in value_seeds() if len(seed) < 1000)


def check(data):
    actions = actions_of(data)
    _check_scanner([value for action, value in actions if action == EVENT and isinstance(value, bytes)], len(data))
    # The reader takes ten times as long, so it gets a share of the inputs.
    if zlib.crc32(data) % 10 == 0:
        _check_reader(actions, chunk=16 + len(data) % 200)


def _check_scanner(payloads, size):
    """The scanner must read every record, whether or not the hint about the file's size is right."""
    content, scanner = b"".join(map(record, payloads)) * (1 + size % 3), events.EventScanner()
    at, guess = 0, len(content) * (size % 7) // 3
    os.ftruncate(FILE.fileno(), os.pwrite(FILE.fileno(), content, 0))
    while at < len(content):
        if size % 2:
            at += scanner.scan_file(FILE.fileno(), at, len(content) + size % 5, guess, 1 + size % 301)[0]
        used, stop = scanner.scan(memoryview(content)[at:], at, guess)
        assert (used or at == len(content)) and stop != events.DAMAGED
        at += used
    scalars = [(scanner.table.names(number)[0], rows) for number, rows, _, _ in scanner.table.drain() if len(rows) == 3]
    _check_against_protobuf(set(payloads), {(tag, *point) for tag, rows in scalars for point in rows.T.tolist()})


def _check_reader(actions, chunk):
    folder = Folder()
    live, at_once = Catalog([""]), Catalog([""])
    following = LogFolder(Mount("", folder), live)
    # Small pieces put their edges inside records.
    with patch.object(window, "DISK_CHUNK", chunk):
        for action, value in actions:
            following.refresh() if action == LOOK else folder.apply(action, value)
        following.refresh()
    LogFolder(Mount("", folder), at_once).refresh()
    followed, run = (catalog.snapshot.runs["."].run for catalog in (live, at_once))
    for key in run.keys:
        current, superseded = run.attempts(key)
        assert (current[0, 1:] >= current[0, :-1]).all()
        written = sum(file.tags[key].size for file in run.files if key in file.tags)
        assert sum(rows.shape[1] for rows in (current, *superseded.values())) == written
    if all(action in (EVENT, LOOK, NEW_FILE) for action, _ in actions):
        assert _scalars(followed) == _scalars(run)


def _scalars(run):
    files = sorted(run.files, key=lambda file: int(file.path.partition(".")[2]))
    scalars = [(key, points) for file in files for key, points in file.tags.items() if key.kind == SCALARS]
    return {(key, *point) for key, points in scalars for point in points.rows.T.tolist()}


def _check_against_protobuf(payloads, points):
    """Each simple value must be read bit for bit, if its event is encoded as protobuf would encode it."""
    for payload in payloads:
        with contextlib.suppress(DecodeError):
            event = Event.FromString(payload)
            event.DiscardUnknownFields()
            values = event.summary.value if event.SerializeToString() == payload else []
            for value in (value for value in values if value.HasField("simple_value") and value.tag):
                bits = struct.unpack("<2q", struct.pack("<2d", event.wall_time, value.simple_value))
                assert (value.tag.encode(), event.step, *bits) in points
