"""Sorts a loop's updates into trainings, counts their steps, and says when to sample their gradients."""

import functools
import math
import time
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from stepsight.checking import curves
from stepsight.checking.budget import LONGEST_GAP, Budget
from stepsight.checking.checker import Checker
from stepsight.checking.history import History
from stepsight.checking.pytorch.gradient_curves import GradientSampler
from stepsight.checking.pytorch.loss_terms import LossTerms
from stepsight.checking.pytorch.models import ByIdentity, Models, parameters_of
from stepsight.checking.pytorch.readings import Readings
from stepsight.checking.pytorch.resets import Resets
from stepsight.checking.pytorch.update_curves import SETTLING_UPDATES, UpdateCurves

SAMPLE_EVERY, SAMPLING_SHARE = 10, 0.0005
MAX_TRAININGS = 100
Update = tuple[float, int, list[float], Any]
"""A wall time, the optimiser's number, the losses that led to it, and the learning rate."""


@dataclass
class _Optimizer:
    number: int
    """Within its training, from 0. The first one counts the steps."""
    sampler: GradientSampler | None = None
    is_sampling: bool = False
    is_reloaded: bool = False
    """Its state was loaded after its latest update."""


class TrainingLog:
    def __init__(
        self, checker: Checker, models: Models, readings: Readings, on_new_curves: Callable[[float | None], None]
    ) -> None:
        self._curves, self._models, self._readings = checker.curves, models, readings
        self.budget = Budget(SAMPLING_SHARE)
        self.trainings = 0
        self.has_optimizer = False
        self._losses: list[float] = []
        self._are_parts = False
        self.resets = Resets(readings)
        # These follow the losses, which come some steps late from a GPU.
        self._update_curves, self.history = UpdateCurves(self._curves), History()
        self._on_new_curves, self._restarts_left = on_new_curves, MAX_TRAININGS
        self._begin()

    def _begin(self) -> None:
        self.step = 0
        """Of the latest update. The first is 1."""
        self._updates = 0
        self._optimizers: ByIdentity[_Optimizer] = ByIdentity()
        self._optimizers_seen = self._optimizers_made = 0
        self.terms = LossTerms(self._curves, self._readings)
        self.last_weight: Callable[[], Any] = lambda: None
        self.last_version = 0
        """One of the weights, and its version after the latest update."""
        self._sampled_at = -SAMPLE_EVERY
        self._sample_by = 0
        """In updates."""

    @property
    def is_settled(self) -> bool:
        return self._updates > SETTLING_UPDATES

    @property
    def updates_until_sample(self) -> int:
        """At most."""
        return self._sample_by - self._updates

    def numbers(self) -> dict[int, int]:
        """By the optimisers' ids."""
        return {id(optimizer): state.number for optimizer, state in self._optimizers.items()}

    def add_updates(self, updates: list[Update], losses: list[float]) -> None:
        for wall_time, number, earlier, rate in updates:
            self._updates, self.step, self._losses = self._updates + 1, self.step + (number == 0), earlier
            self._log_step(self.step, number, _as_number(rate), wall_time)
        self._losses = losses

    @property
    def has_several_optimizers(self) -> bool:
        return self._optimizers_seen > 1

    def latest_weight(self) -> Any:
        """One of the weights of the latest update. None if it has changed since, as when a checkpoint is loaded."""
        weight = self.last_weight()
        return weight if weight is not None and weight._version == self.last_version else None

    def state_loaded(self, optimizer: Any) -> None:
        if state := self._optimizers.get(optimizer):
            state.is_reloaded = True

    def is_new_training(self, optimizer: Any, *, has_new_data: bool) -> bool:
        """Ask before an update. A new optimiser that goes on with the same weights and data is no new training.

        An old one that was reset together with its weights is, as for the next fold.
        """
        if not self._updates or self.trainings >= MAX_TRAININGS:
            return False
        if state := self._optimizers.get(optimizer):
            is_reloaded, state.is_reloaded = state.is_reloaded, False
            return is_reloaded and self.latest_weight() is None
        made = self._models.optimizers.get(optimizer)
        if self._updates < SETTLING_UPDATES and (self._updates < 3 or not made or made.order < self._optimizers_made):
            return False
        # Weights that were drawn anew through `.data` look unchanged.
        weight = None if has_new_data else self.latest_weight()
        if weight is not None and any(one is weight for one in parameters_of(optimizer)):
            self._optimizers[optimizer] = _Optimizer(0)
            return False
        return True

    def begin_training(self) -> None:
        self._readings.then(lambda: self._begin_curves(0, next(iter(self._losses), None)))
        self._begin()

    def may_start_over(self, step: int) -> None:
        """The weights, the optimiser or the data were replaced. This step's loss will show whether all begins anew."""
        if self._update_curves.must_fall and self._restarts_left > 0:
            self.history.suspect(step)

    def add_loss(self, value: float, *, is_part: bool) -> None:
        """`is_part` says that it was divided, so that the losses of an accumulation add up to the step's."""
        self._losses.append(value)
        self._are_parts = is_part

    def drop_losses(self) -> None:
        self._losses = []

    def before_update(self, optimizer: Any) -> None:
        state = self._optimizers.get(optimizer) or self._add(optimizer)
        is_due = state.number == 0 and self.step >= max(1, self._sampled_at + SAMPLE_EVERY)
        is_due = is_due and (self.budget.is_due or self._updates >= self._sample_by)
        # Our operators would show in a trace as the script's.
        state.is_sampling = is_due and not torch.autograd._profiler_enabled()
        if state.is_sampling:
            self._sampled_at, self._sample_by = self.step, int(self._updates * (1 + LONGEST_GAP))
            self._inspect_weights(state, optimizer)

    def gradients_ready(self, optimizer: Any) -> None:
        if (state := self._optimizers.get(optimizer)) and state.is_sampling and state.sampler:
            with self.budget:
                state.sampler.gradients_ready(optimizer)

    def after_update(self, optimizer: Any, *, is_scaled: bool) -> None:
        if not (state := self._optimizers.get(optimizer)):
            return
        group = optimizer.param_groups[0] if optimizer.param_groups else {}
        if state.number == 0 and group["params"]:
            self.last_weight = weakref.ref(group["params"][-1])
        if (weight := self.last_weight()) is not None:
            self.last_version = weight._version
        self.end_step(state.number, _as_number(group.get("lr")))
        if state.is_sampling and state.sampler:
            state.is_sampling = False
            with self.budget:
                state.sampler.after_update(functools.partial(self._add_gradients, self.step, is_scaled))

    def end_step(self, number: int = 0, rate: float | None = None) -> None:
        if not self._updates:
            self.trainings += 1
            self._optimizers_made = self._models.optimizers_made
            if self.trainings == 1:
                self._curves.begin_training()
        self._updates += 1
        self.step += number == 0
        self._readings.then(functools.partial(self._log_step, self.step, number, rate, time.time()))

    def finish(self) -> None:
        self._readings.then(lambda: self._update_curves.release())

    def _begin_curves(self, earlier_steps: int, first_loss: float | None) -> None:
        self._update_curves.release()
        self._on_new_curves(first_loss)
        self._curves.begin_training(earlier_steps)
        self._update_curves, self.history = UpdateCurves(self._curves), History()

    def _add(self, optimizer: Any) -> _Optimizer:
        self._models.optimizer_stepped(optimizer)
        state = self._optimizers[optimizer] = _Optimizer(self._optimizers_seen)
        # One that is made anew in each step takes its predecessor's place.
        if not any(other.number == 0 for _, other in self._optimizers.items()):
            state.number = 0
        if state.number == 0:
            self.resets.watch(optimizer)
        self._optimizers_seen, self.has_optimizer = self._optimizers_seen + 1, True
        if not self._updates:
            self.step = _steps_taken(optimizer)
        return state

    def _inspect_weights(self, state: _Optimizer, optimizer: Any) -> None:
        state.sampler = state.sampler or GradientSampler(self._models, self._readings, optimizer)
        state.is_sampling = state.sampler.is_usable
        if state.is_sampling:
            with self.budget:
                state.sampler.before_update()

    def _log_step(self, step: int, number: int, rate: float | None, wall_time: float) -> None:
        losses, self._losses = self._losses, []
        loss = (sum(losses) if self._are_parts else sum(losses) / len(losses)) if losses else None
        if not number and self.history.add(step, loss, rate):
            self._restarts_left -= 1
            self._begin_curves(step - 1, loss)
            self.history.add(step, loss, rate)
        self._update_curves.add(step, number, loss, rate, wall_time)

    def _add_gradients(self, step: int, is_scaled: bool, values: dict[str, float]) -> None:
        # Loss scaling overflows on purpose, and skips that step.
        if not is_scaled or math.isfinite(values[curves.TOTAL_NORM]):
            self._curves.add(step, values)


def _as_number(rate: Any) -> float | None:
    is_at_hand = isinstance(rate, float | int) or (isinstance(rate, torch.Tensor) and rate.is_cpu)
    return float(rate) if is_at_hand else None


def _steps_taken(optimizer: Any) -> int:
    """Optimisers such as Adam count their steps, which tells where a resumed run continues."""
    state = next(iter(optimizer.state.values()), None)
    count: Any = state.get("step") if isinstance(state, dict) else None
    return int(count) if isinstance(count, int | float) or (type(count) is torch.Tensor and count.is_cpu) else 0
