"""Joins a tag's tracks into one series, and sets aside what restarts superseded.

A job that resumes from a checkpoint writes again the steps since that checkpoint. From the step it resumes at, a
restart supersedes what came before it in its own file, and in files that had ended by then. A marker gives that step
for all tags; `resumes` finds it where there is none.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from stepsight.runs.points import SCALARS, STEP, FileContent, Rows, TagKey, TagPoints
from stepsight.runs.restarts.resumes import find_resumes
from stepsight.runs.restarts.segments import segments_of


class Attempts(NamedTuple):
    """Rows in step order. Those of media end with one more row: the number of the file that holds the point."""

    current: Rows
    superseded: dict[int, Rows]
    """By attempt, the oldest first. -1 is what the run's last restart replaced."""


class _Restart(NamedTuple):
    wall_time: float
    file_number: int
    step: int
    steps: Mapping[TagKey, int] | None
    """The first step that it replaces of each tag. None for a marker, whose `step` holds for all."""
    written: Mapping[TagKey, int]
    """How many points its own file held."""


class _Cut(NamedTuple):
    """What a restart does to one tag."""

    restart: int
    step: int
    reach: dict[int, int]
    """By file number, how many of the track's first points were written before the restart."""


class History:
    """The restarts of one run."""

    def __init__(self, files: Sequence[FileContent]) -> None:
        self._files = files
        self.segments = segments_of(files)
        self.resumes = list(find_resumes(self.segments))
        restarts = [
            _Restart(marker.wall_time, number, marker.step, None, marker.written)
            for number, file in enumerate(files)
            for marker in file.markers
        ]
        restarts += [
            _Restart(wall_time, segment.file_number, step, steps, segment.written)
            for segment, wall_time, step, steps, _ in self.resumes
        ]
        self._restarts = sorted(restarts, key=lambda restart: restart.wall_time)
        self.steps: list[int] = []
        """Of the restarts that replaced anything, the oldest first."""
        self._places: dict[int, int] = {}
        for index in self._effective():
            if not (self._places and self._is_same(next(reversed(self._places)), index)):
                self.steps.append(self._restarts[index].step)
            self._places[index] = len(self.steps) - 1

    def join(self, key: TagKey) -> Attempts:
        if len(self._files) == 1 and not self.steps and (only := self._files[0].tags[key]).ascending:
            return Attempts(_rows(only, key, 0), {})
        by_file = self._points_by_file(key)
        rows = {number: _rows(points, key, number) for number, points in by_file.items()}
        cuts = list(self._cuts(key, by_file)) if self.steps else []
        if len(by_file) == 1 and not cuts and next(iter(by_file.values())).ascending:
            return Attempts(next(iter(rows.values())), {})

        alive = {number: np.ones(by_file[number].size, bool) for cut in cuts for number in cut.reach}
        lost: dict[int, list[Rows]] = defaultdict(list)
        for cut in cuts:
            for number, count in cut.reach.items():
                hit = np.flatnonzero(alive[number][:count] & (rows[number][STEP, :count] >= cut.step))
                if len(hit):
                    alive[number][hit] = False
                    lost[self._places[cut.restart] - len(self.steps)].append(rows[number].take(hit, axis=1))
        kept = [part.compress(alive[number], axis=1) if number in alive else part for number, part in rows.items()]
        return Attempts(_in_step_order(kept), {attempt: _in_step_order(parts) for attempt, parts in lost.items()})

    def _effective(self) -> list[int]:
        found: set[int] = set()
        for key in dict.fromkeys(key for file in self._files for key in file.tags) if self._restarts else ():
            found.update(cut.restart for cut in self._cuts(key, self._points_by_file(key)))
            if len(found) == len(self._restarts):
                break
        return sorted(found)

    def _is_same(self, earlier: int, later: int) -> bool:
        """A file's marker and its first points show one restart, as do the new files of a job's workers."""
        first, second = self._restarts[earlier], self._restarts[later]
        if first.file_number == second.file_number:
            return first.steps is None and second.steps is not None and not second.written
        return not second.written and self._files[first.file_number].last_wall_time >= second.wall_time

    def _points_by_file(self, key: TagKey) -> dict[int, TagPoints]:
        return {number: file.tags[key] for number, file in enumerate(self._files) if key in file.tags}

    def _cuts(self, key: TagKey, by_file: Mapping[int, TagPoints]) -> Iterator[_Cut]:
        """Those that reach points which no earlier one has replaced."""
        files = self._files
        tops = {number: points.top_step for number, points in by_file.items()}
        for index, (wall_time, own, step, steps, written) in enumerate(self._restarts):
            if steps is not None:
                if key not in steps:
                    continue
                step = steps[key]
            reach = {
                number: by_file[number].size
                for number, top in tops.items()
                if top >= step and number != own and files[number].last_wall_time < wall_time
            }
            tops.update(dict.fromkeys(reach, step - 1))
            if written.get(key) and by_file[own].top_step >= step:
                reach[own] = written[key]
            if reach:
                yield _Cut(index, step, reach)


def _rows(points: TagPoints, key: TagKey, file_number: int) -> Rows:
    return points.rows if key.kind == SCALARS else np.vstack([points.rows, np.full(points.size, file_number, np.int64)])


def _in_step_order(parts: list[Rows]) -> Rows:
    rows = np.concatenate(parts, axis=1)
    if (rows[STEP, 1:] >= rows[STEP, :-1]).all():
        return rows
    return rows.take(np.argsort(rows[STEP], kind="stable"), axis=1)
