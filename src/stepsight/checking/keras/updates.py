"""Gradient norms and update ratios, from samples of the weights and the optimisers' state around one step."""

import math
from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from stepsight.checking import curves
from stepsight.checking.keras.optimizers import OptimizerState
from stepsight.checking.keras.variables import Snapshot, Values, ValuesOf, key_of, name_of, size_of


class Weight(NamedTuple):
    name: str
    size: int
    is_matrix: bool


class StepSample:
    def __init__(self, began_after: int, weights: list[Any], optimizers: list[Any], values_of: ValuesOf) -> None:
        """Make it before the step, and call `finish` after it."""
        self.began_after, self.step = began_after, began_after + 1
        self.weights = {
            key_of(one): Weight(name, size_of(one), len(one.shape) > 1)
            for one, name in zip(weights, _names(weights), strict=True)
        }
        self._sampled = list(weights)
        self.optimizers = [OptimizerState(one, weights, self._sampled) for one in optimizers]
        self.before = Snapshot(self._sampled, values_of)

    def finish(self, values_of: ValuesOf) -> Snapshot:
        sampled, self._sampled = self._sampled, []
        return Snapshot(sampled, values_of)

    def spoilt(self, values: Values) -> list[str]:
        return [one.name for key, one in self.weights.items() if key in values and not np.isfinite(values[key]).all()]

    def measure(self, before: Values, after: Values) -> dict[str, float]:
        """Norms are exact for weights that the sample holds whole, and estimates for larger ones."""
        measured: dict[str, float] = {}
        matrices = [key for key, weight in self.weights.items() if weight.is_matrix]
        shown = {matrices[place] for place in curves.spread(len(matrices))}
        updated = [one for one in self.optimizers if one.updated_once(before, after)]
        norms: list[float | None] = []
        for key, weight in self.weights.items():
            holders = [one for one in self.optimizers if key in one.weights]
            if len(holders) != 1 or holders[0] not in updated or key not in before or key not in after:
                norms += [None] * len(holders)
                continue
            gradient = holders[0].gradient(key, before, after)
            norm = None if gradient is None else math.sqrt(gradient @ gradient * weight.size / len(gradient))
            norms.append(norm)
            # A sample of a large embedding may hold none of the rows that a batch uses.
            if key in shown and (len(before[key]) == weight.size or "embedding" not in weight.name):
                if norm is not None:
                    measured[curves.LAYER_NORM + weight.name] = norm
                if size := np.linalg.norm(before[key]):
                    measured[curves.UPDATE_RATIO + weight.name] = float(np.linalg.norm(after[key] - before[key]) / size)
        if norms and None not in norms:
            measured[curves.TOTAL_NORM] = math.hypot(*filter(None, norms))
        return measured


def _names(weights: list[Any]) -> list[str]:
    """Without the model's name, which Keras numbers anew for each model. Plain variables may share a name."""
    paths = [name_of(one) for one in weights]
    if len({path.partition("/")[0] for path in paths}) == 1 and all(path.count("/") > 1 for path in paths):
        paths = [path.partition("/")[2] for path in paths]
    counts = Counter(paths)
    return [path if counts[path] == 1 else f"{place}/{path}" for place, path in enumerate(paths)]
