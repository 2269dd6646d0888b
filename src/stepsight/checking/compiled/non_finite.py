"""The `non-finite` rule, from what can be seen between compiled steps: their batches, losses and weights."""

import functools
import math
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from stepsight.checking.checker import Checker
from stepsight.checking.compiled.kept_data import KEPT_BATCHES, KeptData, Verdict
from stepsight.checking.devices.read_queue import ReadQueue
from stepsight.health.wording import listed

# A loss that has grown this much since the start has diverged.
DIVERGED = 100
_OPERATIONS = "a log, root, power or division that can get zero or a negative number"
_DATA_ADVICE = (
    "Drop or fill those values, and check the step that made them, such as a division by a deviation of zero."
)
_UNSEEN_ADVICE = f"Check the inputs for NaN and infinity. If they are finite, look for {_OPERATIONS}."


class _Step(NamedTuple):
    number: int
    loss: float


class NonFinite:
    def __init__(self, checker: Checker, queue: ReadQueue, source: str | None) -> None:
        self._checker, self.source = checker, source
        self.data = KeptData(queue)
        self._first: _Step | None = None
        self._latest: _Step | None = None
        self._finite_after: deque[int] = deque(maxlen=KEPT_BATCHES)
        self._all_finite_after = 0
        """The latest of those steps at which more than the sentinel was sampled."""
        self._sentinel: str | None = None
        self._spoilt: tuple[int, list[str]] | None = None
        self._layer: tuple[int, str] | None = None
        self.is_found = self.sees_losses = False
        self.is_searching: Callable[[], bool] = lambda: False
        self._earlier_steps, self._was_search_spoilt = 0, False

    def start_over(self, earlier_steps: int) -> None:
        self._earlier_steps, self._first, self._latest, self._spoilt = earlier_steps, None, None, None

    def note_layer(self, step: int, layer: str) -> None:
        """This layer made NaN or infinity out of finite inputs."""
        self._layer = self._layer or (step, layer)

    def note_weights(self, step: int, spoilt: list[str], *, sentinel: str | None = None) -> None:
        """After this step, these of the sampled weights were not finite. `sentinel` is given if only it was sampled."""
        self._sentinel = sentinel or self._sentinel
        if self.is_found or (spoilt and self._is_excused(step)):
            return
        if not spoilt:
            self._finite_after.append(step)
            self._all_finite_after = self._all_finite_after if sentinel else step
        elif self._spoilt is None or (step == self._spoilt[0] and len(spoilt) > len(self._spoilt[1])):
            self._spoilt = step, spoilt

    def note_loss(self, step: int, loss: float) -> None:
        """Note the weights from before this step first."""
        if self.is_found or (not math.isfinite(loss) and self._is_excused(step)) or step <= self._earlier_steps:
            return
        if self._spoilt and self._spoilt[0] < step:
            self.inspect_weights(next_loss=loss)
        elif not math.isfinite(loss):
            # A finite loss does not yet show that its own step's update was finite.
            sound_step = self._latest.number - 1 if self._latest else 0
            self._search_data(step, sound_step, functools.partial(self._explain_loss, _Step(step, loss)))
        else:
            self._latest = _Step(step, loss)
            self._first, self.sees_losses = self._first or self._latest, True

    def inspect_weights(self, next_loss: float | None = None) -> None:
        """Reports weights that are not finite, although no loss has shown it."""
        if self.is_found or not self._spoilt:
            return
        step, names = self._spoilt
        is_contained = self._sentinel is not None and self._sentinel not in names
        # A ReLU may turn NaN into zero. Finite losses, and a finite sentinel, then say nothing about these weights.
        is_hidden = is_contained if next_loss is None else math.isfinite(next_loss)
        sound_steps = [self._all_finite_after] if is_hidden and is_contained else self._finite_after
        sound_step = max((one for one in sound_steps if one < step), default=0)
        self._search_data(
            step, sound_step, functools.partial(self._explain_weights, step, names, sound_step, is_hidden)
        )

    def _search_data(self, step: int, sound_step: int, explain: Callable[[Verdict], None]) -> None:
        self.is_found = True
        if self._was_search_spoilt and 0 < step - self._earlier_steps <= 2:
            self._report(
                step,
                "The training went on with weights, or an optimiser's state, that a search for the learning rate had "
                "made NaN or infinite.",
                "After the search, load the weights from before it, and make a new optimiser.",
            )
        else:
            self.data.search(step, sound_step, explain)

    def _is_excused(self, step: int) -> bool:
        """A search for the learning rate spoils the weights on purpose."""
        is_excused = step <= self._earlier_steps or self.is_searching()
        self._was_search_spoilt |= is_excused
        return is_excused

    def _explain_weights(self, step: int, names: list[str], sound_step: int, is_hidden: bool, data: Verdict) -> None:
        is_first = sound_step == step - 1
        when = f"{'at' if is_first else 'by'} step {step - self._earlier_steps:,}"
        weights = f"NaN or infinity reached the weights {when}, among them {listed(names[::-1])}."
        if data.bad_values:
            self._report(step, f"{weights} {data.bad_values}", _DATA_ADVICE)
        elif is_hidden and not is_first and not self._has_diverged():
            self._report(step, f"{weights} The loss stayed finite: a ReLU may turn NaN into zero.", _UNSEEN_ADVICE)
        elif self._latest and self._latest.number == step and not self._has_diverged():
            self._report(
                step,
                f"A gradient became NaN or infinite at step {step - self._earlier_steps:,}, while the loss was "
                f"still {self._latest.loss:.4g}. It spoilt the weights, among them {listed(names[::-1])}.",
                "Look for an operation whose slope is infinite at zero, such as a root, a norm or a power, and add a "
                "small epsilon inside it. The branch of a `where` that is not taken must be finite too.",
            )
        else:
            self._report(step, weights + self._growth(), self._advice())

    def _explain_loss(self, bad: _Step, data: Verdict) -> None:
        step, follows = bad.number, self._latest is not None and self._latest.number == bad.number - 1
        when = f"{'at' if follows or step == 1 else 'by'} step {step - self._earlier_steps:,}"
        evidence = f"The loss became {'NaN' if math.isnan(bad.loss) else 'infinite'} {when}."
        if data.bad_values:
            self._report(step, f"{evidence} {data.bad_values}", _DATA_ADVICE)
        elif self._layer and self._layer[0] == step and not self._has_diverged():
            evidence += f" It arose in {self._layer[1]}, whose input was finite."
            self._report(step, evidence, f"Look in that layer for {_OPERATIONS}.")
        else:
            if data.was_searched:
                is_forward = step == 1 or step - 1 in self._finite_after
                evidence += " Its batch was finite"
                evidence += (
                    " and no update had spoilt the weights, so it arose in the forward pass." if is_forward else "."
                )
            self._report(step, evidence + self._growth(), self._advice())

    def _has_diverged(self) -> bool:
        return bool(self._first and self._latest and abs(self._latest.loss) > DIVERGED * abs(self._first.loss) > 0)

    def _growth(self) -> str:
        if not (self._first and self._latest and self._has_diverged()):
            return ""
        return f" The loss had grown from {self._first.loss:.4g} to {self._latest.loss:.4g} before that."

    def _advice(self) -> str:
        if self._has_diverged():
            return "Lower the learning rate, or clip the gradients, and check the scale of the inputs and targets."
        return (
            f"Look for {_OPERATIONS}, and for labels outside the classes. `tf.debugging.enable_check_numerics()`, "
            "JAX's `jax_debug_nans` or PyTorch's anomaly detection names the operation."
        )

    def _report(self, step: int, evidence: str, advice: str) -> None:
        self.data.forget()
        self._checker.report(
            "non-finite", "error", evidence, advice, source=self.source, step=step - self._earlier_steps
        )
