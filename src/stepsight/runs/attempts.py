"""Joins a tag's tracks into one series, and sets aside what restarts superseded.

A job that resumes from a checkpoint writes again the steps since that checkpoint. From the step it resumes at:

- a marked restart supersedes all tags, in its own file and in files that had ended by then;
- an unmarked one supersedes a tag when a later file has at least two points of it, starting at or before the tag's
  last step and after the older file's last write. One point could be a lone evaluation, and files that were
  written side by side are several workers, not several attempts.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stepsight.runs.tracks import SCALARS, STEP, WALL_TIME, FileContent, Key, Rows, Track, floats


class Restart(NamedTuple):
    wall_time: float
    step: int
    file_number: int
    marked: bool
    reach: dict[int, int]
    """By file number, how many of the track's first points were written before the restart."""


class Attempts(NamedTuple):
    """Rows in step order. Those of media end with one more row: the number of the file that holds the point."""

    current: Rows
    superseded: list[Rows]


def find_restarts(files: Sequence[FileContent], key: Key) -> list[Restart]:
    """Those that reach back into the tag's points, oldest first."""
    tracks = {number: file.tracks[key] for number, file in enumerate(files) if key in file.tracks}
    restarts = []
    top_step = None
    for number, file in enumerate(files):
        for marker in file.markers:
            if key not in marker.written and len(tracks) == (number in tracks):
                continue
            reach = {
                other: track.size
                for other, track in tracks.items()
                if track.top_step >= marker.step and other != number and files[other].last_wall_time < marker.wall_time
            }
            if key in marker.written:
                reach[number] = marker.written[key]
            restarts.append(Restart(marker.wall_time, marker.step, number, True, reach))
        if (own := tracks.get(number)) is None:
            continue
        step = int(own.buffer[STEP, 0])
        if own.size >= 2 and top_step is not None and step <= top_step:
            began = float(floats(own.buffer[WALL_TIME])[0])
            reach = {
                other: track.size
                for other, track in tracks.items()
                if other < number and track.top_step >= step and files[other].last_wall_time < began
            }
            restarts.append(Restart(began, step, number, False, reach))
        top_step = own.top_step if top_step is None else max(top_step, own.top_step)
    return sorted((restart for restart in restarts if restart.reach), key=lambda restart: restart.wall_time)


def join(files: Sequence[FileContent], key: Key) -> Attempts:
    if len(files) == 1 and not files[0].markers and (only := files[0].tracks[key]).ascending:
        return Attempts(_rows(only, key, 0), [])
    tracks = {number: file.tracks[key] for number, file in enumerate(files) if key in file.tracks}
    rows = {number: _rows(track, key, number) for number, track in tracks.items()}
    restarts = find_restarts(files, key)
    if len(tracks) == 1 and not restarts and next(iter(tracks.values())).ascending:
        return Attempts(next(iter(rows.values())), [])

    alive = {number: np.ones(tracks[number].size, bool) for restart in restarts for number in restart.reach}
    superseded = []
    for restart in restarts:
        parts = []
        for number, count in sorted(restart.reach.items()):
            hit = np.flatnonzero(alive[number][:count] & (rows[number][STEP, :count] >= restart.step))
            if len(hit):
                alive[number][hit] = False
                parts.append(rows[number].take(hit, axis=1))
        if parts:
            superseded.append(_in_step_order(parts))
    kept = [part.compress(alive[number], axis=1) if number in alive else part for number, part in rows.items()]
    return Attempts(_in_step_order(kept), superseded)


def _rows(track: Track, key: Key, file_number: int) -> Rows:
    return track.rows if key.kind == SCALARS else np.vstack([track.rows, np.full(track.size, file_number, np.int64)])


def _in_step_order(parts: list[Rows]) -> Rows:
    rows = np.concatenate(parts, axis=1)
    if (rows[STEP, 1:] >= rows[STEP, :-1]).all():
        return rows
    return rows.take(np.argsort(rows[STEP], kind="stable"), axis=1)
