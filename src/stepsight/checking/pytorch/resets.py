"""Finds out whether the script put other values into its weights between two steps, as for another trial or fold."""

import weakref
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import torch

from stepsight.checking.curves import spread
from stepsight.checking.pytorch.models import parameters_of
from stepsight.checking.pytorch.readings import Readings, is_real

WATCHED_WEIGHTS, VALUES_AN_AXIS = 4, 8
# What comes again within this many steps is part of the step, as a moving average is.
SHORTEST_TRIAL = 10


class _Copy(NamedTuple):
    weight: "weakref.ref[Any]"
    version: int
    values: Any
    """Weights that were drawn anew through `.data` keep their version."""


class Resets:
    def __init__(self, readings: Readings) -> None:
        self._readings = readings
        self._weights: list[weakref.ref[Any]] = []
        self._copies: list[_Copy] = []
        self._occasions: set[Hashable] = set()
        self._last_steps: dict[Hashable, int] = {}
        self._frequent: set[Hashable] = set()

    def watch(self, optimizer: Any) -> None:
        trained = [one for one in parameters_of(optimizer) if one.requires_grad]
        matrices = [one for one in trained if one.dim() > 1] or trained
        self._weights = [weakref.ref(matrices[place]) for place in spread(len(matrices), WATCHED_WEIGHTS)]

    def may_come(self, occasion: Hashable = None) -> bool:
        """Call it between steps, where a reset could follow. Returns whether it wants the next backward pass."""
        if occasion in self._frequent:
            return False
        if occasion is not None:
            self._occasions.add(occasion)
        if not self._copies and not _is_recorded():
            weights: list[Any] = [one for reference in self._weights if is_real(one := reference())]
            self._copies = [_Copy(weakref.ref(one), one._version, _sample(one).clone()) for one in weights]
        return True

    def forget(self) -> None:
        self._copies = []

    def before_backward(self, step: int, use: Callable[[bool], None]) -> None:
        """`use` hears whether the weights have changed since `may_come`, if that can be told."""
        while self._occasions:
            occasion = self._occasions.pop()
            if 0 <= step - self._last_steps.get(occasion, -SHORTEST_TRIAL) < SHORTEST_TRIAL:
                self._frequent.add(occasion)
            self._last_steps[occasion] = step
        self.compare(use)
        self.forget()

    @property
    def can_compare(self) -> bool:
        return bool(self._copies)

    def compare(self, use: Callable[[bool], None]) -> None:
        pairs: list[tuple[Any, _Copy]] = [(weight, copy) for copy in self._copies if is_real(weight := copy.weight())]
        if any(weight._version != copy.version for weight, copy in pairs):
            self._readings.then(lambda: use(True))
            return
        samples = [(_sample(weight), copy.values) for weight, copy in pairs]
        if not samples or any(_kind(now) != _kind(before) for now, before in samples):
            return
        if all(self._readings.is_at_hand(now) for now, _ in samples):
            use(not all(torch.equal(now, before) for now, before in samples))
        else:
            changes = sum((now != before).sum().to(samples[0][0].device) for now, before in samples)
            self._readings.read(changes, lambda count: use(bool(count)))


def _is_recorded() -> bool:
    """A model's own `no_grad` may lie in a region that is traced, or checkpointed by its operators."""
    has_modes = torch._C._len_torch_dispatch_stack() or torch._C._len_torch_function_stack()
    return bool(has_modes or torch._C._get_tracing_state() or torch._C._are_functorch_transforms_active())


def _sample(weight: Any) -> Any:
    """Flattening would copy the whole of a channels-last weight."""
    return weight.detach()[tuple(slice(None, None, max(1, size // VALUES_AN_AXIS)) for size in weight.shape)]


def _kind(values: Any) -> object:
    return values.shape, values.device, values.dtype
