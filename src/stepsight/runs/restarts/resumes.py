"""Finds the restarts that no marker announces, and the step from which each replaces each tag.

A segment *resumes* the training if it writes the run's clock after the earlier writers of it had ended. Tags may count
steps differently (batches, epochs, tokens), so each such *axis* has a clock of its own: its densest tag. Where that
begins again, the restart begins for every tag on the axis, whether or not it has been written since.

A segment without the run's clock is another job, such as an evaluation. It replaces only tags that it has twice.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from stepsight.runs.points import HPARAMS, SCALARS, STEP, WALL_TIME, TagKey, TagPoints, floats
from stepsight.runs.restarts import reference_tags
from stepsight.runs.restarts.segments import Segment

MOST_AXES = 8
# How far a tag's step may be behind and ahead of its clock's, as a share. Counting half as fast is another axis.
MOST_BEHIND, MOST_AHEAD = 0.45, 0.5
SESSION_END = TagKey(HPARAMS, "_hparams_/session_end_info")


class Resume(NamedTuple):
    segment: Segment
    wall_time: float
    step: int
    steps: Mapping[TagKey, int]
    """For each tag, the first step that is replaced."""
    starts_over: bool


class _Part(NamedTuple):
    """A tag's points in an earlier segment."""

    segment: Segment
    points: TagPoints


def find_resumes(segments: Sequence[Segment]) -> Iterator[Resume]:
    if len(segments) < 2:
        return
    alike = _alike(segments)
    past: dict[TagKey, list[_Part]] = defaultdict(list)
    densities: Counter[TagKey] = Counter()
    for whole in segments:
        segment = whole._replace(tags={key: points for key, points in whole.tags.items() if key in alike})
        if past and (resume := _Search(segment, past, densities).resume()):
            yield resume._replace(steps={other: step for key, step in resume.steps.items() for other in alike[key]})
        for key, points in segment.tags.items():
            if key.kind not in reference_tags.TIMELESS:
                past[key].append(_Part(segment, points))
                densities[key] += reference_tags.density(points)


def _alike(segments: Sequence[Segment]) -> dict[TagKey, list[TagKey]]:
    """The tags to examine, each with those that it stands for. Thousands may be logged at the same steps."""
    spans: dict[TagKey, list[tuple[int, ...]]] = defaultdict(list)
    for number, segment in enumerate(segments):
        for key, points in segment.tags.items():
            spans[key].append((number, points.size, points.buffer.item(STEP, 0), points.top_step))
    groups: dict[object, list[TagKey]] = defaultdict(list)
    for key, span in spans.items():
        groups[key if key.kind in reference_tags.TIMELESS else key.kind, reference_tags.role(key), *span].append(key)
    # Two of each, since a lone point means more if it has company.
    return {keys[0]: keys for first, *others in groups.values() for keys in ([first], others) if keys}


class _Axis:
    """A clock before the restart and after it."""

    def __init__(self, earlier: list[_Part], points: TagPoints, step: int) -> None:
        self.earlier, self.points, self.step = earlier, points, step
        self.began = _first_time(points)
        self.starts_over = step <= earlier[0].points.buffer[STEP, 0]
        # The attempt that had passed the step last: those before it were replaced from there on already.
        reached = (part for part in reversed(earlier) if _first_after_zero(part.points) <= step)
        self._passed = next(reached, earlier[0]).points
        kept = self._count_below(step)
        self._last_kept = int(self._passed.buffer[STEP, kept - 1]) if kept else step
        self._passed_at = self._time_of(kept)

    def counts(self, earlier: list[_Part], points: TagPoints | None) -> bool:
        """Whether a tag is on this axis: its last point has about the step that the clock had at that time."""
        last = next((part for part in reversed(earlier) if part.points.top_step > 0), earlier[-1]).points
        written = _last_time(last)
        clock = next((part for part in reversed(self.earlier) if _first_time(part.points) <= written), self.earlier[0])
        return _keeps_pace(last, clock.points) and (points is None or _keeps_pace(points, self.points))

    def step_for(self, earlier: list[_Part], points: TagPoints | None) -> int:
        """For a tag on this axis."""
        if points is not None:
            # The checkpoint lies somewhere between two of the clock's points.
            steps = points.rows[STEP]
            again = steps[(steps >= max(self._last_kept, min(self.step, 1))) & (steps <= self.step)]
            if len(again):
                return int(again.min())
        # Loops often count a step, validate, save, and log that same step number again with the next batch.
        rows = next((part for part in reversed(earlier) if _has(part.points, self.step)), earlier[-1]).points.rows
        times = floats(rows[WALL_TIME])[rows[STEP] == self.step]
        is_rare = self._last_kept == self.step or self._last_kept not in rows[STEP]
        saved = len(times) and times[-1] < self._passed_at
        return self.step + bool(saved and (is_rare or points is not None or self._passed_at == math.inf))

    def step_by_time(self, earlier: list[_Part]) -> int | None:
        """For a tag on another axis, which has no new point yet: its first step after the checkpoint was saved."""
        if self.starts_over:  # Keras counts batches from 1 in each `fit`, while its epochs go on.
            return None
        lost_from = self._time_of(self._count_below(self.step + 1))
        clock_times = {id(part.segment): _last_time(part.points) for part in self.earlier}
        tags = [(points, clock_times[id(segment)]) for segment, points in earlier if id(segment) in clock_times]
        # What was written only after the training says nothing by its times.
        if not any(_first_time(points) < clock_ended for points, clock_ended in tags):
            return None
        for points, _ in tags:
            if points.ascending and _last_time(points) >= lost_from:
                steps, kept = points.rows[STEP], int((floats(points.rows[WALL_TIME]) >= lost_from).argmax())
                return max(int(steps[kept]), int(steps[kept - 1]) + 1 if kept else 1)
        return None

    def _count_below(self, step: int) -> int:
        passed = self._passed
        if step > passed.top_step:
            return passed.size
        steps = passed.rows[STEP]
        return int(steps.searchsorted(step) if passed.ascending else (steps >= step).argmax())

    def _time_of(self, index: int) -> float:
        return float(floats(self._passed.rows[WALL_TIME])[index]) if index < self._passed.size else math.inf


class _Search:
    """What one segment does to those before it."""

    def __init__(self, segment: Segment, past: Mapping[TagKey, list[_Part]], densities: Mapping[TagKey, int]) -> None:
        self._segment, self._past, self._densities = segment, past, densities
        self._earlier: dict[TagKey, list[_Part]] = {}
        self._starts: dict[TagKey, int] = {}
        """Where each tag begins again. One with only a baseline has not."""
        for key, points in segment.tags.items():
            if key in past and (earlier := self._ended(key, _first_time(points))):
                self._earlier[key] = earlier
                steps = points.rows[STEP]
                if (skipped := reference_tags.baseline_size(steps, earlier[0].points.rows[STEP])) < points.size:
                    self._starts[key] = int(steps[skipped])

    def resume(self) -> Resume | None:
        tags = self._segment.tags
        # A tag that never leaves step 0 was logged without steps.
        steps = {
            key: int(tags[key].buffer[STEP, 0])
            for key, earlier in self._earlier.items()
            if key not in self._starts
            and tags[key].size > 1
            and earlier[-1].points.top_step <= 0
            and not self._rose(key)
        }
        if (clock := self._clock()) is not None:
            main = self._axis(clock)
            steps |= self._steps_on_axes(clock, main)
            return Resume(self._segment, main.began, main.step, steps, main.starts_over)
        steps |= {key: step for key, step in self._starts.items() if self._points_from(key) > 1}
        if not steps:
            return None
        return Resume(self._segment, max(_first_time(tags[key]) for key in steps), min(steps.values()), steps, False)

    def _clock(self) -> TagKey | None:
        """The run's clock, if this segment carries it on."""
        densest, loss = reference_tags.densest(self._densities), reference_tags.training_loss(self._densities)
        # Lightning and Hugging Face log `epoch` with every loss, and with every evaluation too.
        if densest and loss and 2 * self._densities[loss] >= self._densities[densest]:
            densest = loss
        return next((key for key in (densest, loss) if key and key in self._starts and self._has_trained(key)), None)

    def _has_trained(self, key: TagKey) -> bool:
        """One point may be one epoch of training, a lone evaluation, or a final metric given to `add_hparams`."""
        if self._points_from(key) > 1 or self._segment.written:
            return True
        if SESSION_END in self._segment.tags or self._starts[key] <= self._earlier[key][0].points.buffer[STEP, 0]:
            return False
        if reference_tags.is_only_from_training(key):
            return True
        peers = [other for other, density in self._densities.items() if density >= self._densities[key]]
        was_curve = any(part.points.size > 1 for part in self._earlier[key])
        return (
            reference_tags.is_training_loss(key) and was_curve and len(peers) > 1 and self._starts.keys() >= set(peers)
        )

    def _steps_on_axes(self, clock: TagKey, main: _Axis) -> dict[TagKey, int]:
        tags, axes, steps = self._segment.tags, [main], {clock: main.step}
        for key in sorted(self._starts, key=lambda key: (key.kind != SCALARS, -self._densities[key])):
            start, earlier = self._starts[key], self._earlier[key]
            if start == main.step:
                steps[key] = start
            elif axis := next((axis for axis in axes if axis.counts(earlier, tags[key])), None):
                steps[key] = axis.step_for(earlier, tags[key])
            else:
                steps[key] = start
                if len(axes) < MOST_AXES and not (axis := self._axis(key)).starts_over:
                    axes.append(axis)
        for key in self._past.keys() - self._starts.keys():
            if (step := self._step_for_silent(key, axes)) is not None:
                steps[key] = step
        return steps

    def _step_for_silent(self, key: TagKey, axes: list[_Axis]) -> int | None:
        main, baseline = axes[0], self._segment.tags.get(key)
        if not (earlier := self._ended(key, main.began)):
            return None
        if main.starts_over and baseline is not None and self._rose(key):
            return int(baseline.buffer[STEP, 0])
        if not main.starts_over and not self._rose(key):
            return None
        # Counters that used to agree part ways if only one is saved. The one that replaces less is believed.
        if steps := [axis.step_for(earlier, baseline) for axis in axes if axis.counts(earlier, None)]:
            return max(steps)
        return main.step_by_time(earlier)

    def _axis(self, key: TagKey) -> _Axis:
        return _Axis(self._earlier[key], self._segment.tags[key], self._starts[key])

    def _ended(self, key: TagKey, wall_time: float) -> list[_Part]:
        """Files that were written side by side are several workers, not several attempts."""
        number = self._segment.file_number
        return [
            part for part in self._past[key] if part.segment.ended < wall_time or part.segment.file_number == number
        ]

    def _rose(self, key: TagKey) -> bool:
        return any(part.points.top_step > 0 for part in self._past[key])

    def _points_from(self, key: TagKey) -> int:
        """Without the baseline."""
        points = self._segment.tags[key]
        return points.size - int(np.argmax(points.rows[STEP] == self._starts[key]))


def _keeps_pace(points: TagPoints, clock: TagPoints) -> bool:
    steps = clock.rows[STEP]
    written = int(floats(clock.rows[WALL_TIME]).searchsorted(_last_time(points), "right"))
    if not written:
        low, high = int(steps[0]), clock.top_step
    else:
        low = int(steps[written - 1])
        high = int(steps[written]) if written < clock.size else low + reference_tags.stride(steps)
    step = int(points.buffer[STEP, points.size - 1])
    return low - MOST_BEHIND * (abs(low) + 1) <= step <= high + MOST_AHEAD * (abs(high) + 1)


def _has(points: TagPoints, step: int) -> bool:
    return points.top_step >= step and step in points.rows[STEP]


def _first_after_zero(points: TagPoints) -> int:
    steps = points.rows[STEP]
    return int(steps[reference_tags.baseline_size(steps, steps[-1:]) % points.size])


def _first_time(points: TagPoints) -> float:
    return float(floats(points.buffer[WALL_TIME])[0])


def _last_time(points: TagPoints) -> float:
    return float(floats(points.buffer[WALL_TIME])[points.size - 1])
