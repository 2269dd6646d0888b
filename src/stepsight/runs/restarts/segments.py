"""Splits a run's files where the training rolled back to a checkpoint without opening a new file.

Steps also fall for other reasons, and then every point counts: a counter that starts over in each epoch or fold,
threads that write out of turn, two counters under one tag.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from stepsight.runs.points import SCALARS, STEP, VALUE, WALL_TIME, FileContent, TagKey, TagPoints, floats
from stepsight.runs.restarts import reference_tags

MOST_FALLS_TIMES_TAGS = 100_000
MOST_FALLS = 1000
# Past a few, falls that come more often than this are disorder.
FEW_FALLS, FEWEST_POINTS_PER_FALL = 3, 5
# Steps that come again sooner were not trained twice: a script is writing out numbers that it already has.
QUICKEST_ROLLBACK_S = 0.01
LEAP_IN_STRIDES = 5


class Segment(NamedTuple):
    """What one attempt wrote to one file."""

    file_number: int
    tags: Mapping[TagKey, TagPoints]
    written: Mapping[TagKey, int]
    """How many points of each tag the file held before. Empty for a file's first segment."""
    ended: float


def segments_of(files: Sequence[FileContent]) -> list[Segment]:
    return [segment for number in range(len(files)) for segment in _split(files, number)]


def _split(files: Sequence[FileContent], number: int) -> Iterator[Segment]:
    file = files[number]
    if not (moments := _rollback_times(files, file)):
        yield Segment(number, file.tags, {}, file.last_wall_time)
        return
    bounds = {key: _bounds(points, moments) for key, points in file.tags.items()}
    for index, ended in enumerate([*(before for before, _ in moments), file.last_wall_time]):
        tags = {
            key: _slice(file.tags[key], at[index], at[index + 1])
            for key, at in bounds.items()
            if at[index] < at[index + 1]
        }
        yield Segment(number, tags, {key: at[index] for key, at in bounds.items()} if index else {}, ended)


def _rollback_times(files: Sequence[FileContent], file: FileContent) -> list[tuple[float, float]]:
    """For each rollback, when the clock was last written before it and first after it."""
    if all(points.ascending for points in file.tags.values()) or any(marker.written for marker in file.markers):
        return []
    densities = {key: reference_tags.density(points) for key, points in file.tags.items() if key.kind == SCALARS}
    key = reference_tags.training_loss(densities) or reference_tags.densest(densities)
    if key is None or (clock := file.tags[key]).ascending:
        return []
    steps, times = clock.rows[STEP], floats(clock.rows[WALL_TIME])
    falls = np.flatnonzero(steps[1:] < steps[:-1]) + 1
    affordable = min(MOST_FALLS, MOST_FALLS_TIMES_TAGS // len(file.tags))
    if len(falls) > min(affordable, max(FEW_FALLS, clock.size // FEWEST_POINTS_PER_FALL)):
        return []
    # Falls at even intervals come from a formula such as `epoch * 10 + batch`.
    if len(falls) >= FEW_FALLS and (np.diff(falls) == falls[0]).all():
        return []
    origin = next(int(other.tags[key].buffer[STEP, 0]) for other in files if key in other.tags)
    return [(float(times[at - 1]), float(times[at])) for at in _rollbacks(key, clock, falls.tolist(), origin)]


def _rollbacks(key: TagKey, clock: TagPoints, falls: list[int], origin: int) -> list[int]:
    steps, times, values = clock.rows[STEP], floats(clock.rows[WALL_TIME]), floats(clock.rows[VALUE])
    found = []
    for start, (fall, stop) in zip([0, *falls], pairwise([*falls, clock.size]), strict=False):
        before, top, usual = steps[start:fall], int(steps[fall - 1]), reference_tags.stride(steps[start:fall])
        after = steps[fall + reference_tags.baseline_size(steps[fall:stop], before) : stop]
        if not (again := int(after.searchsorted(top, "right"))):
            continue
        blew_up = not math.isfinite(values[fall - 1])
        at_the_start = int(after[0]) <= origin + usual
        leaps_on = again < len(after) and int(after[again]) - int(after[again - 1]) > LEAP_IN_STRIDES * usual
        if again > 1 and (leaps_on or (at_the_start and not blew_up)):
            return []
        # One point that is followed by the old count came out of turn. As the last, it may be an epoch done again.
        is_last = len(after) == 1
        goes_on = again > 1 or (
            is_last and (blew_up or (not at_the_start and reference_tags.is_only_from_training(key)))
        )
        took_s = float(times[fall]) - float(times[start + before.searchsorted(after[0])])
        if goes_on and (blew_up or took_s >= QUICKEST_ROLLBACK_S):
            found.append(fall)
    return found if 2 * len(found) >= len(falls) else []


def _bounds(points: TagPoints, moments: list[tuple[float, float]]) -> list[int]:
    """Where each segment begins in the track, and its size."""
    steps, times = points.rows[STEP], floats(points.rows[WALL_TIME])
    bounds = [0]
    for before, after in moments:
        # What was written between the clock's two points may be of either attempt. Its own steps tell.
        first = max(int(times.searchsorted(before)), bounds[-1] + 1)
        near = steps[first - 1 : int(times.searchsorted(after, "right")) + 1]
        turns = near[1:] < near[:-1]
        if len(turns) and times[first - 1] < before:
            turns[0] = near[1] <= near[0]
        bounds.append(first + int(turns.argmax()) if turns.any() else max(int(times.searchsorted(after)), bounds[-1]))
    return [*bounds, points.size]


def _slice(points: TagPoints, start: int, stop: int) -> TagPoints:
    rows = points.buffer[:, start:stop]
    steps = rows[STEP]
    ascending = points.ascending or bool((steps[1:] >= steps[:-1]).all())
    return TagPoints(points.metadata, rows, stop - start, ascending, int(steps[-1] if ascending else steps.max()))
