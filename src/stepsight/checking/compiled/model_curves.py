"""The curves of one model's training, among them that of its loss."""

import math
from collections.abc import Callable

from stepsight.checking import curves
from stepsight.checking.checker import Checker
from stepsight.checking.compiled.leftovers import leftovers_of
from stepsight.checking.history import History
from stepsight.checking.loss_curve import LossCurve
from stepsight.checking.loss_kinds import uses_agent_library

# By then each of a GAN's models has been updated, even if its critic gets ten steps for each of the generator's.
UNDECIDED_STEPS = 16


class ModelCurves:
    """It speaks from `begin` until another model's training begins."""

    _latest: "ModelCurves | None" = None

    def __init__(self, checker: Checker) -> None:
        self._checker, self._curves = checker, checker.curves
        self._loss = LossCurve(checker.curves)
        self.loss_tag = curves.OBJECTIVE if uses_agent_library() else curves.LOSS
        """It may be changed during the first steps, whose losses are held back until then."""
        self.history = History()
        self.on_restart: Callable[[int], None] = lambda _: None
        """Hears how many steps came before, when the script starts over with the same model."""
        self._earlier_steps = self._rate_step = 0
        self._is_named_search = False

    def may_start_over(self, last_step: int) -> None:
        if self.loss_tag == curves.LOSS:
            self.history.suspect(last_step)

    def is_searching(self) -> bool:
        """Whether the rate is being raised until the loss blows up."""
        sweep = self.history.sweep()
        return self._is_named_search or (sweep is not None and sweep.is_sure)

    def note_search(self, step: int, is_named: bool) -> None:
        """Whether the steps after this one are a search by the script's own names. It has curves of its own."""
        if is_named != self._is_named_search:
            if step > self._earlier_steps and ModelCurves._latest is self:
                self._start_over(step)
                self._loss = LossCurve(self._curves)
            self._is_named_search = is_named

    def begin(self) -> None:
        if ModelCurves._latest:
            ModelCurves._latest.release()
        else:
            self._checker.at_exit(self._finish)
        ModelCurves._latest = self
        self._curves.begin_training()

    def add(self, step: int, values: dict[str, float]) -> None:
        if values and ModelCurves._latest is self and not self._is_named_search:
            self._curves.add(step, values)

    def add_rate(self, step: int, rate: float) -> None:
        if ModelCurves._latest is self and step > self._rate_step:
            self._rate_step = step
            self._note(step, None, rate)
            self._curves.add(step, {curves.LEARNING_RATE: rate})

    def add_loss(self, step: int, value: float) -> None:
        if ModelCurves._latest is self and step > self._earlier_steps:
            self._note(step, value, None)
            if math.isfinite(value) or not self._is_named_search:
                self._loss.add(step, value, {})
            if step >= UNDECIDED_STEPS:
                self.release()

    def release(self) -> None:
        if self._loss.held_count:
            self._loss.release(curves.OBJECTIVE if self._is_named_search else self.loss_tag)
            self._curves.flush()

    def _note(self, step: int, loss: float | None, rate: float | None) -> None:
        if self.history.add(step, loss, rate):
            self._start_over(step - 1)
            self.history.add(step, loss, rate)

    def _start_over(self, earlier_steps: int) -> None:
        self.release()
        self.history, self._earlier_steps = History(), earlier_steps
        self._curves.begin_training(earlier_steps)
        self.on_restart(earlier_steps)

    def _finish(self) -> None:
        leftovers_of(self._checker).finish()
        (ModelCurves._latest or self).release()
