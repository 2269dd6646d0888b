"""Sorts the losses of JAX steps into trainings. A step is a pure function, and does not say whose parameters it has."""

import time
from collections import deque
from typing import Any

from stepsight.checking import curves
from stepsight.checking.checker import Checker
from stepsight.checking.compiled.late_scalars import LateScalars
from stepsight.checking.compiled.leftovers import leftovers_of
from stepsight.checking.compiled.model_curves import UNDECIDED_STEPS, ModelCurves
from stepsight.checking.compiled.non_finite import NonFinite
from stepsight.checking.devices.read_queue import ReadQueue
from stepsight.checking.loss_kinds import diffusion_is_named

# These are judgements. A loss that is back near its first value, after a pause, is that of new parameters.
_RECENT_STEPS, _PAUSE_IN_STEPS, _NEAR_FIRST = 10, 3, 3


class _Training:
    def __init__(self, checker: Checker, queue: ReadQueue, line: str | None, *, first_step: int) -> None:
        self.others: set[object] = set()
        self.log, self.non_finite = ModelCurves(checker), NonFinite(checker, queue, line)
        if diffusion_is_named():
            self.log.loss_tag = curves.DENOISING_LOSS
        self.first_step = first_step
        self.first_loss: float | None = None
        self.recent: deque[float] = deque(maxlen=_RECENT_STEPS)

    def starts_over(self, loss: float) -> bool:
        if self.first_loss is None or len(self.recent) < _RECENT_STEPS:
            return False
        halfway = (self.first_loss + sum(self.recent) / _RECENT_STEPS) / 2
        return max(self.recent) < halfway < loss < _NEAR_FIRST * self.first_loss


class _Model:
    """The steps of one shape of parameters. Only their losses show where the parameters were drawn anew."""

    def __init__(self, checker: Checker, model: object, line: str | None) -> None:
        self._checker, self.model, self._line = checker, model, line
        self._queue = ReadQueue()
        self._losses = LateScalars(self._queue, self._receive)
        self._steps = 0
        self._called_at = self._usual_gap = 0.0
        self.training = _Training(checker, self._queue, line, first_step=0)
        leftovers_of(checker).then(self._queue, self.training.log.begin)

    @property
    def is_undecided(self) -> bool:
        return self._steps - self.training.first_step <= UNDECIDED_STEPS

    def add(self, loss: Any, batch: object) -> None:
        self._steps += 1
        if batch:
            self.training.non_finite.data.note_batch(self._steps - self.training.first_step, batch)
        self._losses.add((self._steps, time.monotonic()), loss)

    def end(self) -> None:
        self._losses.flush()
        self._queue.poll()
        leftovers_of(self._checker).add(self._queue)

    def _receive(self, call: tuple[int, float], loss: float) -> None:
        training = self.training
        number, gap, self._called_at = call[0], call[1] - self._called_at, call[1]
        is_after_pause = gap > _PAUSE_IN_STEPS * self._usual_gap
        # The median, roughly: compiling and evaluating do not move it.
        self._usual_gap = min(gap, 1.1 * self._usual_gap or gap)
        if is_after_pause and training.log.loss_tag == curves.LOSS and training.starts_over(loss):
            training = self.training = _Training(self._checker, self._queue, self._line, first_step=number - 1)
            training.log.begin()
        training.first_loss = loss if training.first_loss is None else training.first_loss
        training.recent.append(loss)
        training.log.add_loss(number - training.first_step, loss)
        training.non_finite.note_loss(number - training.first_step, loss)


class Trainings:
    def __init__(self, checker: Checker) -> None:
        self._checker = checker
        self._current: _Model | None = None
        checker.at_exit(self._finish)

    def add(self, model: object, line: str | None, loss: Any, batch: object, *, is_objective: bool = False) -> None:
        current = self._current
        if current is None or (model != current.model and model not in current.training.others):
            if current and current.is_undecided:
                current.training.others.add(model)
                is_objective = True
            else:
                if current:
                    current.end()
                current = self._current = _Model(self._checker, model, line)
        if is_objective:
            current.training.log.loss_tag = curves.OBJECTIVE
        if model == current.model:
            current.add(loss, batch)

    def _finish(self) -> None:
        if self._current:
            self._current.end()
        leftovers_of(self._checker).finish()
        if self._current:
            self._current.training.log.release()
        self._checker.curves.flush()
