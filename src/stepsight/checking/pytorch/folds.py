"""`validation-leak` in cross-validation: a model that is never reset validates on what it has already learned."""

import sys
import weakref
from typing import Any, NamedTuple

from stepsight.checking import leak_rule
from stepsight.checking.checker import Checker
from stepsight.checking.leak_rule import Overlap
from stepsight.checking.pytorch import leaks
from stepsight.checking.pytorch.probe import user_stack

Samples = tuple[leaks.Rows, leaks.Selection]


class Fold(NamedTuple):
    training: list[Samples]
    validation: Samples
    weight: "weakref.ref[Any]"
    callers: object


class Folds:
    """A model may well go on to other data. It takes two sets that have swapped their roles to make a fold."""

    def __init__(self, checker: Checker) -> None:
        self._checker = checker
        self._is_trained = False
        self._current: Fold | None = None
        self._ended: Fold | None = None
        self._carried_over: Fold | None = None
        """The fold before this one, whose weights are known to have been kept."""

    def data_changed(self) -> None:
        self._current, self._ended, self._carried_over = None, self._current, None

    def take_ended(self) -> Fold | None:
        """Only the pause in which the data changed can show that the weights were kept."""
        ended, self._ended = self._ended, None
        return ended

    def first_updated(self, weight: Any) -> None:
        """A model may have a member for each fold, or a head for each stage. `weight` must take part in both."""
        self._is_trained = weight is not None and weight.grad is not None

    def weights_compared(self, ended: Fold | None, have_changed: bool) -> None:
        if have_changed:
            self._current = self._carried_over = None
        elif ended:
            self._carried_over = ended

    def validated(self, training: list[Samples], validation: Samples, weight: Any, line: str | None) -> None:
        """`weight` is one of the model that was both trained and scored."""
        if not self._is_trained:
            return
        callers = user_stack(sys._getframe())
        earlier, self._current = self._carried_over, Fold(training, validation, weakref.ref(weight), callers)
        # Folds come from a loop. Pretraining and fine-tuning, each with its own split, come from different lines.
        if earlier is None or earlier.weight() is not weight or earlier.callers != callers:
            return
        overlap = _most_of(validation, earlier.training)
        if overlap and _most_of(earlier.validation, training):
            self._carried_over = None
            leak_rule.report_folds(self._checker, overlap, line)


def _most_of(validation: Samples, training: list[Samples]) -> Overlap | None:
    overlap = leaks.overlap_of_rows([rows for rows, _ in training], validation[0])
    if not overlap or 2 * overlap.shared < overlap.compared:
        overlap = leaks.overlap_of_ids([selection for _, selection in training], validation[1])
    return overlap if overlap and 2 * overlap.shared >= overlap.compared else None
