"""Finds where the loss moved to a higher level within one step, as it does when a script changes the task."""

import math
import statistics
from collections import deque
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from stepsight.model.finding import Finding
from stepsight.model.series import Series

# These are judgements. An unstable optimiser takes some steps to climb, and an outlier towers over the next losses.
BEFORE, AFTER = 10, 3
LEAST_SHARE, CLIMB = 0.3, (0.03, 0.15)
# A model that is sure of the old task's answers can do this many times worse on the next than an untrained one.
WORST_NEW_TASK = 20
# A loss that is back at the untrained model's for this many steps has not learned from whatever changed.
LONGEST_RELEARNING = 200
MAX_SHIFTS = 1000


class Shift(NamedTuple):
    step: int
    level: float


class Shifts:
    """It needs every step's loss, which a curve that was averaged down no longer has."""

    def __init__(self) -> None:
        self.found: deque[Shift] = deque(maxlen=MAX_SHIFTS)
        self._steps: deque[int] = deque(maxlen=AFTER)
        self._losses: deque[float] = deque(maxlen=BEFORE + AFTER)

    def add(self, step: int, loss: float) -> None:
        self._steps.append(step)
        self._losses.append(loss)
        if len(self._losses) == BEFORE + AFTER and self._losses[BEFORE] > self._losses[BEFORE - 1]:
            losses = list(self._losses)
            if all(map(math.isfinite, losses)) and _is_shift(losses[:BEFORE], losses[BEFORE:]):
                self.found.append(Shift(self._steps[0], max(losses[BEFORE:])))


def _is_shift(before: list[float], after: list[float]) -> bool:
    usual = statistics.median(before)
    noise = statistics.median(abs(one - usual) for one in before)
    height = max(after) - usual
    if min(after) - usual <= max(LEAST_SHARE * height, 4 * noise):
        return False
    earlier, latest = (one - usual for one in before[-2:])
    return not (latest > earlier > CLIMB[0] * height and latest > CLIMB[1] * height)


def follows_shift(finding: Finding, scalars: dict[str, Series], shifts: Iterable[Shift]) -> bool:
    """Whether the loss is high only because it shifted, at a rate that it had borne before."""
    curve, rates = scalars.get(finding.tag or ""), scalars.get("train/learning_rate")
    if finding.rule not in ("loss-spike", "diverging") or not curve or not finding.step_range:
        return False
    first, last = finding.step_range
    # A point stands for the steps since the one before. And a shift may hide in the noise for a while.
    since = int(curve.steps[max(int(curve.steps.searchsorted(first)) - 3, 0)])
    own = [one for one in shifts if since <= one.step <= last]
    if not own or (finding.rule == "loss-spike" and own[0].step > first + 2):
        return False
    values = curve.values[curve.steps.searchsorted(first) : curve.steps.searchsorted(last) + 1]
    level, untrained, now = max(one.level for one in own), curve.values[0], np.median(values[-20:])
    if not np.max(values) < 3 * abs(level) < 3 * WORST_NEW_TASK * abs(untrained):
        return False
    if rates:
        before, onset = rates.steps.searchsorted([since, first])
        if rates.values[: onset + 1].max() > 1.5 * rates.values[: before or 1].max():
            return False
    has_forgotten = last - own[0].step > LONGEST_RELEARNING and abs(now - untrained) < 0.2 * abs(untrained)
    return finding.rule == "loss-spike" or bool(now < 1.5 * abs(level) and not has_forgotten)


def as_change_of_task(finding: Finding) -> Finding:
    return replace(
        finding,
        severity="info",
        evidence=f"{finding.evidence} It jumped within one step, as when a script changes its data, loss or weights.",
        advice="Nothing, if the script does that on purpose. Otherwise, look at the batches from that step on.",
    )
