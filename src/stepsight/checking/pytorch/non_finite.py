"""`non-finite`: the first loss that is NaN or infinite, and whether the run recovers from it."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

from stepsight.checking.checker import Checker
from stepsight.checking.history import History
from stepsight.checking.pytorch.origins import LOWER_THE_RATE, Origin, Origins, Scene
from stepsight.checking.search_names import is_in_search
from stepsight.mistakes.rate_search import Sweep
from stepsight.model.finding import Severity

# Loss scaling skips a step that has overflowed, and needs a few to find its scale.
LASTING, LASTING_WITH_SCALING = 3, 20
# A linear search for the rate looks like a warm-up, until the script starts over. It gets this long to do so.
DOUBT_S = 3.0
_NOT_RESTORED = Origin(
    "A search for the learning rate spoilt the weights or the optimiser's state, and the training went on with them.",
    "Before the search, make a `copy.deepcopy` of the model's and the optimiser's `state_dict()`. Load both after it.",
    None,
)


@dataclass
class _Onset:
    step: int
    value: float
    origin: Origin
    line: str | None
    losses: int = 1
    sweep: Sweep | None = None
    """The rise of the rate that led to it, while that may be on purpose."""
    rate: float = 0
    began_at: float = 0


class NonFinite:
    def __init__(self, checker: Checker, origins: Origins, history: Callable[[], History]) -> None:
        self._checker, self._origins, self._history = checker, origins, history
        self.onset: _Onset | None = None
        self._has_lasted = False
        self._onsets_left = 3
        self._after_search = 0
        """The number of the training that follows a search which ended in NaN."""

    def begin_training(self, loss: float | None) -> None:
        """`loss` is its first, if that has come already."""
        self._end_search()
        self.settle()
        first = loss if loss is not None and math.isfinite(loss) else None
        self._has_lasted, self._origins.first_loss = False, first
        self._origins.last_loss = math.nan if first is None else first

    def finish(self) -> None:
        """A script may do nothing but search. It may also have stopped in an exponential warm-up, so it is told."""
        if (onset := self.onset) and onset.sweep and onset.sweep.is_sure:
            self._report(onset, "info", " The script seems to be searching for a learning rate.")
        self.settle()

    def recovered(self, *, is_scaled: bool) -> None:
        self._end_search()
        if onset := self.onset:
            is_routine = is_scaled and not onset.origin.is_in_data
            self._report(onset, "info" if is_routine else "warning", " Later losses were finite again.")

    def not_finite(self, value: float, step: int, scene: Scene, line: str | None, *, is_scaled: bool) -> None:
        step -= self._checker.curves.earlier_steps
        if self.onset:
            self.onset.losses += 1
            self._review_search(self.onset)
        elif not self._has_lasted and self._onsets_left:
            self._onsets_left -= 1
            self.onset = _Onset(step, value, self._origins.inspect_origin(scene), line)
            self._suspect_search(self.onset)
        elif not self._has_lasted:
            self.onset = _Onset(step, value, Origin("", LOWER_THE_RATE, None), line)
        if (
            self.onset
            and not self.onset.sweep
            and self.onset.losses >= (LASTING_WITH_SCALING if is_scaled else LASTING)
        ):
            self.settle()

    def after_update(self) -> None:
        if self.onset and not self.onset.sweep and self._origins.spoilt_weights():
            self.settle(" The weights are now NaN too, so nothing more is learned.")

    def settle(self, outcome: str = "") -> None:
        if self.onset:
            self._has_lasted = True
            self._report(self.onset, "error", outcome)

    def _suspect_search(self, onset: _Onset) -> None:
        follows_search = self._after_search == self._checker.curves.training and onset.step <= 2
        # With sound weights, a NaN has a cause of its own.
        if follows_search and not onset.origin.is_in_data and self._origins.spoilt_weights():
            onset.origin = _NOT_RESTORED
        history = self._history()
        sweep = None if onset.origin.is_in_data else history.sweep()
        if not onset.origin.is_in_data and (sweep or onset.origin.is_blow_up) and is_in_search():
            sweep = Sweep(onset.step, is_sure=True)
        if sweep and (sweep.is_sure or onset.origin.is_blow_up):
            onset.sweep, onset.rate, onset.began_at = sweep, history.rate, time.monotonic()

    def _review_search(self, onset: _Onset) -> None:
        """The loss is still not finite, which is fine only as long as the search goes on."""
        if sweep := onset.sweep:
            history = self._history()
            if sweep.is_sure and history.rate < onset.rate / 2:
                onset.origin = _NOT_RESTORED
            if not (history.sweep() or is_in_search()) or (
                not sweep.is_sure and time.monotonic() > onset.began_at + DOUBT_S
            ):
                onset.sweep = None

    def _end_search(self) -> None:
        if (onset := self.onset) and onset.sweep:
            self.onset, self._onsets_left = None, self._onsets_left + 1
            self._after_search = self._checker.curves.training + 1
            if not onset.sweep.is_sure:
                self._report(onset, "info", " The rate was rising, as in a search, and the script started over.")

    def _report(self, onset: _Onset, severity: Severity, outcome: str) -> None:
        self.onset, origin = None, onset.origin
        what = "NaN" if math.isnan(onset.value) else "infinite"
        evidence = f"The loss is first {what} at step {onset.step:,}. {origin.sentence}".strip() + outcome
        self._checker.report(
            "non-finite", severity, evidence, origin.advice, source=origin.line or onset.line, step=onset.step
        )
