"""Sorts the losses of JAX steps into trainings. A step is a pure function, and does not say whose parameters it has."""

import math
import time
from collections import deque
from typing import Any, NamedTuple

import numpy as np

from stepsight.checking import curves
from stepsight.checking.checker import Checker
from stepsight.checking.compiled.late_scalars import LateScalars
from stepsight.checking.compiled.leftovers import leftovers_of
from stepsight.checking.compiled.model_curves import UNDECIDED_STEPS, ModelCurves
from stepsight.checking.compiled.non_finite import NonFinite
from stepsight.checking.devices.read_queue import ReadQueue
from stepsight.checking.loss_kinds import diffusion_is_named
from stepsight.checking.search_names import is_in_search

# These are judgements. A loss that is back near its first value, after a pause, is that of new parameters.
_RECENT_STEPS, _PAUSE_IN_STEPS, _NEAR_FIRST, _BLOWN_UP = 10, 3, 3, 10
# The stack's names are read again after a pause of this length.
_PAUSE_S = 0.02


class StepCall(NamedTuple):
    loss: Any
    rate: Any = None
    batch: object = None
    is_continued: bool = False
    """Its parameters are known to be those that the step before returned."""


class _Training:
    def __init__(
        self, checker: Checker, queue: ReadQueue, line: str | None, *, first_step: int, is_search: bool
    ) -> None:
        self.others: set[object] = set()
        self.log, self.non_finite = ModelCurves(checker), NonFinite(checker, queue, line)
        self.log.on_restart, self.non_finite.is_searching = self.non_finite.start_over, self.log.is_searching
        self.log.note_search(0, is_search)
        if diffusion_is_named():
            self.log.loss_tag = curves.DENOISING_LOSS
        self.first_step = first_step
        self.first_loss: float | None = None
        self.recent: deque[float] = deque(maxlen=_RECENT_STEPS)

    def leaps_to(self, loss: float) -> bool:
        return len(self.recent) == _RECENT_STEPS and 0 < _NEAR_FIRST * max(self.recent) < loss < math.inf

    def starts_over(self, loss: float) -> bool:
        if self.first_loss is None or len(self.recent) < _RECENT_STEPS:
            return False
        scale = abs(self.first_loss)
        if all(not math.isfinite(one) or one > _BLOWN_UP * scale for one in list(self.recent)[-2:]):
            return abs(loss) < _NEAR_FIRST * scale
        halfway = (self.first_loss + sum(self.recent) / _RECENT_STEPS) / 2
        return max(self.recent) < halfway < loss < _NEAR_FIRST * self.first_loss


class _Model:
    """The steps of one shape of parameters. Only their losses show where the parameters were drawn anew."""

    def __init__(self, checker: Checker, model: object, line: str | None, *, is_search: bool) -> None:
        self._checker, self.model, self._line, self.is_search = checker, model, line, is_search
        self._queue = ReadQueue()
        self._losses = LateScalars(self._queue, self._receive)
        self._steps = self._continued_steps = 0
        self._rate: float | None = None
        self._usual_gap = 0.0
        self.training = _Training(checker, self._queue, line, first_step=0, is_search=is_search)
        leftovers_of(checker).then(self._queue, self.training.log.begin)

    @property
    def is_undecided(self) -> bool:
        return self._steps - self.training.first_step <= UNDECIDED_STEPS

    def add(self, call: StepCall, gap: float) -> None:
        loss, rate, batch, is_continued = call
        self._steps += 1
        if batch:
            self.training.non_finite.data.note_batch(self._steps - self.training.first_step, batch)
        if rate is not None:
            self._losses.add(
                (self._steps, None, is_continued), np.asarray(rate) if isinstance(rate, float | np.floating) else rate
            )
        self._losses.add((self._steps, gap, is_continued), loss)

    def end(self) -> None:
        self._losses.flush()
        self._queue.poll()
        leftovers_of(self._checker).add(self._queue)

    def _receive(self, call: tuple[int, float | None, bool], value: float) -> None:
        """A step's rate comes just before its loss, which comes with the seconds since the step before."""
        if call[1] is None:
            self._rate = value
        else:
            rate, self._rate = self._rate, None
            self._add_step(call[0], call[1], value, rate, is_continued=call[2])

    def _add_step(self, number: int, gap: float, loss: float, rate: float | None, *, is_continued: bool) -> None:
        training = self.training
        is_after_pause = not is_continued and gap > _PAUSE_IN_STEPS * self._usual_gap
        # The median, roughly: compiling and evaluating do not move it.
        self._usual_gap = min(gap, 1.1 * self._usual_gap or gap)
        is_rising = rate is not None and rate > training.log.history.rate and training.log.history.sweep()
        # Parameters that are known to be other ones may be fitted to targets of any size.
        is_replaced = not is_continued and self._continued_steps >= _RECENT_STEPS and training.leaps_to(loss)
        self._continued_steps = self._continued_steps + 1 if is_continued else 0
        is_new = is_replaced or (is_after_pause and training.starts_over(loss))
        if is_new and not is_rising and training.log.loss_tag == curves.LOSS:
            training = self.training = _Training(
                self._checker, self._queue, self._line, first_step=number - 1, is_search=self.is_search
            )
            training.log.begin()
        training.first_loss = loss if training.first_loss is None else training.first_loss
        training.recent.append(loss)
        if rate is not None:
            training.log.add_rate(number - training.first_step, rate)
        training.log.add_loss(number - training.first_step, loss)
        training.non_finite.note_loss(number - training.first_step, loss)


class Trainings:
    def __init__(self, checker: Checker) -> None:
        self._checker = checker
        self._current: _Model | None = None
        self._left_at = time.monotonic()
        checker.at_exit(self._finish)

    def add(
        self, model: object, line: str | None, call: StepCall, *, is_objective: bool = False, is_search: bool = False
    ) -> None:
        current, gap = self._current, time.monotonic() - self._left_at
        is_search = is_search or ((not current or current.is_search or gap > _PAUSE_S) and is_in_search())
        if current and is_search != current.is_search:
            current.end()
            current = None
        if current is None or (model != current.model and model not in current.training.others):
            if current and current.is_undecided:
                current.training.others.add(model)
                is_objective = True
            else:
                if current:
                    current.end()
                current = self._current = _Model(self._checker, model, line, is_search=is_search)
        if is_objective:
            current.training.log.loss_tag = curves.OBJECTIVE
        if model == current.model:
            current.add(call, gap)
            # Our own work is no pause of the script's.
            self._left_at = time.monotonic()

    def _finish(self) -> None:
        if self._current:
            self._current.end()
        leftovers_of(self._checker).finish()
        if self._current:
            self._current.training.log.release()
        self._checker.curves.flush()
