"""Finds where the loss moved to a higher level within one step, as it does when a script changes the task."""

import math
import statistics
from collections import deque
from typing import NamedTuple

# These are judgements. An unstable optimiser takes some steps to climb, and an outlier towers over the next losses.
BEFORE, AFTER = 10, 3
LEAST_SHARE, CLIMB = 0.3, (0.03, 0.15)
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
