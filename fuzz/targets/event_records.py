"""Event files as they grow, are damaged and are cut: the compiled scanner, and the reader around it."""

import contextlib
import struct
from unittest.mock import patch

from event_logs import EVENT, LOOK, NEW_FILE, Folder, actions_of, changed, scalar_seeds, value_seeds
from google.protobuf.message import DecodeError
from tensorboard.compat.proto.event_pb2 import Event

from stepsight.runs import window
from stepsight.runs.catalog import Catalog
from stepsight.runs.folder import LogFolder
from stepsight.runs.tracks import SCALARS, Key
from stepsight.storage.store import Mount

mutate = changed


def seeds():
    yield from scalar_seeds()
    yield from (seed for seed in value_seeds() if len(seed) < 1000)


def check(data):
    actions = actions_of(data)
    folder = Folder()
    live, at_once = Catalog([""]), Catalog([""])
    following = LogFolder(Mount("", folder), live)
    # Small pieces put their edges inside records.
    with patch.object(window, "DISK_CHUNK", 16 + len(data) % 200):
        for action, value in actions:
            following.refresh() if action == LOOK else folder.apply(action, value)
        following.refresh()
    LogFolder(Mount("", folder), at_once).refresh()
    followed, run = (catalog.snapshot.runs["."].run for catalog in (live, at_once))
    for key in run.keys:
        current, superseded = run.attempts(key)
        assert (current[0, 1:] >= current[0, :-1]).all()
        written = sum(file.tracks[key].size for file in run.files if key in file.tracks)
        assert sum(rows.shape[1] for rows in (current, *superseded)) == written
    if all(action in (EVENT, LOOK, NEW_FILE) for action, _ in actions):
        assert _scalars(followed) == _scalars(run)
        _check_against_protobuf([value for action, value in actions if action == EVENT], _scalars(run))


def _scalars(run):
    files = sorted(run.files, key=lambda file: int(file.path.partition(".")[2]))
    tracks = [(key, track) for file in files for key, track in file.tracks.items() if key.kind == SCALARS]
    return {(key, *point) for key, track in tracks for point in track.rows.T.tolist()}


def _check_against_protobuf(payloads, points):
    """Each plain value is there, bit for bit, if its event is just as protobuf itself would write it."""
    for payload in (payload for payload in payloads if isinstance(payload, bytes)):
        with contextlib.suppress(DecodeError):
            event = Event.FromString(payload)
            event.DiscardUnknownFields()
            values = event.summary.value if event.SerializeToString() == payload else []
            for value in (value for value in values if value.HasField("simple_value") and value.tag):
                bits = struct.unpack("<2q", struct.pack("<2d", event.wall_time, value.simple_value))
                assert (Key(SCALARS, value.tag), event.step, *bits) in points
