"""Turns the updates of one training into curves: the learning rate, and each optimiser's loss."""

from stepsight.checking import curves, loss_kinds
from stepsight.checking.loss_curve import LossCurve

# By then, all optimisers of a GAN have had a turn. One that first appears later trains another model.
SETTLING_UPDATES = 24
MAX_OPTIMIZERS = 8


class UpdateCurves:
    def __init__(self, all_curves: curves.Curves) -> None:
        self._curve = LossCurve(all_curves)
        self._with_loss: set[int] = set()
        self.must_fall = True
        """Otherwise the loss is that of a GAN or an agent."""

    def add(self, step: int, number: int, loss: float | None, rate: float | None, wall_time: float) -> None:
        """`number` is the optimiser's, from 0."""
        if loss is not None:
            self._with_loss.add(number)
        if not number:
            self._curve.add(step, loss, {} if rate is None else {curves.LEARNING_RATE: rate}, wall_time)
        else:
            others = {} if loss is None or number >= MAX_OPTIMIZERS else {f"{curves.OBJECTIVE}_{number + 1}": loss}
            self._curve.add(step, None, others, wall_time)
        if self._curve.held_count >= SETTLING_UPDATES:
            self.release()

    def release(self) -> None:
        """The loss gets its name once it is clear whether several optimisers take turns, each with its own loss."""
        if self._curve.held_count:
            tag = curves.OBJECTIVE if len(self._with_loss) > 1 else loss_kinds.inspect_script()
            self.must_fall = tag != curves.OBJECTIVE
            self._curve.release(tag)
