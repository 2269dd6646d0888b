"""Keeps the curves of the script's training: logs them as standard scalars, and runs the health rules on them."""

import math
from collections import defaultdict
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import numpy as np

from stepsight.capture.gradients.event_writer import EventWriter
from stepsight.capture.monitor.blow_up import blow_up
from stepsight.capture.monitor.doubts import weighed
from stepsight.capture.monitor.shifts import Shifts
from stepsight.capture.monitor.stages import stages_of
from stepsight.capture.steps.messages import CurvePoint
from stepsight.health import names
from stepsight.health.training import RunLogs
from stepsight.model.finding import Finding
from stepsight.model.report import HealthCheck
from stepsight.model.series import Series
from stepsight.wire.messages import message_class

# A full curve is halved, by averaging its neighbours. The points stay evenly spaced, which the health rules assume.
MAX_POINTS, MAX_LAYER_POINTS = 4096, 512
MAX_TAGS = 200
Point = tuple[float, int, float]
"""A wall time, a step and a value."""
Role = tuple[str, bool]


def import_libraries() -> None:
    """Those that writing and judging the curves will need."""
    import_module("stepsight.health.examination").health_rules()
    # NumPy loads this for its first median.
    import_module("numpy.ma")
    message_class("Event")


def role_of(tag: str) -> Role:
    """Two curves of one role show the same thing. The flag marks a single layer's curve."""
    meaning = names.recognise(tag)
    if tag == "train/objective":
        return names.LOSS, False
    is_of_layer = meaning.role in (names.UPDATE_RATIO, names.DEAD_SHARE) or (
        meaning.role == names.GRADIENT_NORM and bool(meaning.subject)
    )
    return meaning.role, is_of_layer


class _Curve:
    def __init__(self, limit: int) -> None:
        self.points: list[Point] = []
        self.written = 0
        """How many of the points are in the event file. -1 once they have been halved."""
        self._limit, self._width = limit, 1
        self._waiting: list[Point] = []

    def add(self, point: Point) -> None:
        latest = (self._waiting or self.points or [point])[-1]
        # The first NaN keeps its own step.
        is_change = math.isfinite(point[2]) != math.isfinite(latest[2])
        if is_change:
            self.close_point()
        self._waiting.append(point)
        if is_change or len(self._waiting) >= self._width:
            self.close_point()

    def close_point(self) -> None:
        if self._waiting:
            self.points.append(_merged(self._waiting))
            self._waiting = []
        if len(self.points) >= self._limit:
            self.points = [_merged(self.points[start : start + 2]) for start in range(0, len(self.points), 2)]
            self._width, self.written = 2 * self._width, -1

    def series(self) -> Series:
        wall_times, steps, values = zip(*self.points, strict=True)
        with np.errstate(over="ignore"):
            stored = np.array(values, np.float32).astype(np.float64)
        return Series(steps=np.array(steps, np.int64), values=stored, wall_times=np.array(wall_times))


def _merged(points: list[Point]) -> Point:
    spoilt = next((one for one in points if not math.isfinite(one[2])), None)
    return spoilt or (*points[-1][:2], sum(one[2] / len(points) for one in points))


def _first_step(scalars: dict[str, Series]) -> int:
    return min(int(one.steps[0]) for one in scalars.values())


class TrainingCurves:
    """Those of one model."""

    def __init__(self, logdir: Path, run: str) -> None:
        self.run, self._folder = run, logdir / run
        self._writer = EventWriter(self._folder)
        self._curves: dict[str, _Curve] = {}
        self._withheld: set[str] = set()
        self._shifts = Shifts()
        self._is_changed = False
        self.findings: list[Finding] = []
        self.check: HealthCheck | None = None

    def add(self, points: list[CurvePoint]) -> None:
        self._is_changed = True
        for wall_time, step, values in points:
            for tag, text in values.items():
                if tag not in self._curves and len(self._curves) < MAX_TAGS:
                    self._curves[tag] = _Curve(MAX_LAYER_POINTS if role_of(tag)[1] else MAX_POINTS)
                if curve := self._curves.get(tag):
                    curve.add((wall_time, step, float(text)))
                if tag in ("train/loss", "train/denoising_loss"):
                    self._shifts.add(step, float(text))

    def placed(self, mistake: Finding) -> Finding:
        """With the run that it belongs to, and for a NaN the curve that shows it."""
        has_curve = mistake.rule == "non-finite" and "train/loss" in self._curves.keys() - self._withheld
        return replace(mistake, run=self.run, tag="train/loss" if has_curve else None)

    def write(self, script_roles: set[Role], *, is_last: bool) -> None:
        """Curves of the roles that the script logs itself are judged, but not written."""
        for curve in self._curves.values() if is_last else ():
            curve.close_point()
        withheld = {tag for tag in self._curves if role_of(tag) in script_roles}
        logged = {tag: curve for tag, curve in self._curves.items() if tag not in withheld}
        must_leave = any(self._curves[tag].written for tag in withheld - self._withheld)
        if must_leave or any(curve.written < 0 for curve in logged.values()):
            self._writer.path.unlink(missing_ok=True)
            self._writer = EventWriter(self._folder)
            for curve in self._curves.values():
                curve.written = 0
        self._withheld = withheld
        by_step: dict[tuple[int, float], dict[str, float]] = defaultdict(dict)
        for tag, curve in logged.items():
            for wall_time, step, value in curve.points[curve.written :]:
                by_step[step, wall_time][tag] = value
        self._writer.write_all([(wall_time, step, values) for (step, wall_time), values in sorted(by_step.items())])
        for curve in logged.values():
            curve.written = len(curve.points)

    def judge(self, *, is_last: bool) -> None:
        from stepsight.health.examination import examine

        if not self._is_changed and not is_last:
            return
        self._is_changed = False
        scalars = {tag: curve.series() for tag, curve in self._curves.items() if curve.points}
        self.findings = []
        for stage in stages_of(scalars):
            found, _, self.check = examine([RunLogs(run=self.run, scalars=stage)], {})
            is_first_stage = _first_step(stage) == _first_step(scalars)
            kept = weighed(found, stage, self._shifts.found, is_first_stage=is_first_stage)
            if all(one.severity == "info" for one in kept) and (blown := blow_up(self.run, stage)):
                kept = [blown]
            if not self.run.endswith("/training"):
                kept = [replace(one, evidence=f"In {self.run.rpartition('/')[2]}: {one.evidence}") for one in kept]
            # A fault that outlasts a stage is told once.
            earlier = [one for one in self.findings if one.severity != "info"]
            kept = [one for one in kept if all(one.rule != other.rule for other in earlier)]
            self.findings = earlier + [replace(one, tag=None) if one.tag in self._withheld else one for one in kept]
