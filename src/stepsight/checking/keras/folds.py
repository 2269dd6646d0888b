"""`validation-leak` across calls of `fit`: a model that is never reset validates on what it has already learned."""

import functools
import weakref
from dataclasses import dataclass
from typing import Any

import numpy as np

from stepsight.checking import leak_rule
from stepsight.checking.checker import Checker
from stepsight.checking.compiled import leaks
from stepsight.checking.devices.read_queue import ReadQueue
from stepsight.checking.keras.variables import Snapshot, own_values
from stepsight.checking.leak_rule import Overlap

COMPARED_WEIGHTS = 4


@dataclass
class _Fold:
    model: "weakref.ref[Any]"
    line: str | None
    split: leaks.SplitHashes
    """The arrays themselves may be large copies, which the script means to drop."""
    last_weights: Snapshot | None = None


class Folds:
    def __init__(self, checker: Checker) -> None:
        self._checker = checker
        self._latest: _Fold | None = None

    def fit_begins(self, model: Any, split: leaks.SplitHashes | None, line: str | None, queue: ReadQueue) -> None:
        earlier, self._latest = self._latest, split and _Fold(weakref.ref(model), line, split)
        # Folds come from a loop. Pretraining and fine-tuning, each with its own split, come from different lines.
        if not (split and earlier and earlier.last_weights and earlier.model() is model and earlier.line == line):
            return
        if (overlap := split.validates_on(earlier.split)) and earlier.split.validates_on(split):
            before, now = earlier.last_weights, _weights_of(model)
            queue.then(lambda: None, after=before)
            queue.then(functools.partial(self._compare, before, now, overlap, line), after=now)

    def fit_ended(self, model: Any) -> None:
        if self._latest and self._latest.model() is model:
            self._latest.last_weights = _weights_of(model)

    def _compare(self, before: Snapshot, now: Snapshot, overlap: Overlap, line: str | None) -> None:
        old, new = before.read(), now.read()
        if old and old.keys() == new.keys() and all(np.array_equal(old[key], new[key]) for key in old):
            leak_rule.report_folds(self._checker, overlap, line)


def _weights_of(model: Any) -> Snapshot:
    return Snapshot(model.trainable_weights[-COMPARED_WEIGHTS:], own_values)
