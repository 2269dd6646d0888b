"""Notices when a term joins the loss, or its weight is raised. The loss then rises, and nothing is wrong."""

import math
from typing import Any

from stepsight.checking import curves
from stepsight.checking.pytorch.graph import operator_of, saved_tensors
from stepsight.checking.pytorch.readings import Readings, is_plain

# A sum that goes up and down within the first passes differs from batch to batch, or is a GAN's.
FIRST_PASSES, MAX_FALLS = 8, 3
# The graph is read again when an epoch begins, and when the loss has risen by this factor.
RISE, FEWEST_STEPS, MAX_NODES = 1.5, 10, 64
_SUMS = ("Add", "Sub", "Stack")
_WRAPPERS = ("Mul", "Div", "Neg", "Mean", "Sum", "ToCopy", "Squeeze", "View", "Clone")


class LossTerms:
    """Those of one training. Their curve has points only on either side of a change."""

    def __init__(self, all_curves: curves.Curves, readings: Readings) -> None:
        self._curves, self._readings = all_curves, readings
        self.is_due = True
        """The next loss is to be inspected."""
        self._passes = self._falls = self._step = self._logged_step = self._pass_step = self._rested_at = 0
        self._weight, self._lowest, self._latest = 0.0, math.inf, math.inf

    def pass_ended(self, step: int) -> None:
        if step >= self._pass_step + FEWEST_STEPS and self._falls < MAX_FALLS:
            self.is_due, self._pass_step = True, step

    def note_loss(self, step: int, loss: float) -> None:
        self._latest = loss
        if loss < self._lowest:
            self._lowest = loss
        elif step >= self._rested_at and loss > RISE * self._lowest and self._falls < MAX_FALLS:
            self.is_due = True

    def inspect(self, step: int, root: Any) -> None:
        weight, before = _total_weight(root, [MAX_NODES], is_term=False), (self._step, self._weight)
        self._passes, self._step, self._weight = self._passes + 1, step, weight
        self._lowest, self._rested_at = self._latest, step + FEWEST_STEPS + step // 50
        if self._passes > 1 and not math.isclose(weight, before[1], rel_tol=1e-4):
            if weight < before[1]:
                self._falls += MAX_FALLS if self._passes <= FIRST_PASSES else 1
            if self._passes > FIRST_PASSES:
                self._log(*before)
                self._log(step, weight)
        self.is_due = self._passes < FIRST_PASSES and self._falls < MAX_FALLS

    def _log(self, step: int, weight: float) -> None:
        if step > self._logged_step:
            self._logged_step = step
            self._readings.then(lambda: self._curves.add(step, {curves.TERMS: weight}))


def _total_weight(node: Any, nodes_left: list[int], *, is_term: bool) -> float:
    """1.1 for `a + 0.1 * b`. A factor around the whole sum, as in accumulation or loss scaling, does not count."""
    nodes_left[0] -= 1
    operator = operator_of(node)
    inputs = [one for one, _ in node.next_functions if one is not None] if operator and nodes_left[0] > 0 else []
    if inputs and operator in _SUMS:
        return sum(_total_weight(one, nodes_left, is_term=is_term or len(inputs) > 1) for one in inputs)
    if len(inputs) == 1 and operator in _WRAPPERS:
        factor = _factor(node) if is_term and operator == "Mul" else 1
        return factor * _total_weight(inputs[0], nodes_left, is_term=is_term)
    return 1


def _factor(node: Any) -> float:
    saved = (saved_tensors(node, has_no_hooks=False) or {}).values()
    factors = [one for one in saved if is_plain(one) and one.is_cpu and not one.dim() and not one.requires_grad]
    factor = float(abs(factors[0].item())) if factors else 1
    return factor if math.isfinite(factor) else 1
