"""`uncleared-gradients`: what one update used is still in the gradients at the next."""

import weakref
from typing import Any

from stepsight.checking.checker import Checker
from stepsight.checking.pytorch.models import ByIdentity, Models, gradient_of, parameters_of
from stepsight.checking.pytorch.readings import is_real
from stepsight.checking.user_code import user_line

# A loop does the same in every step, so only the first are watched. One carry may be the remainder of an accumulation.
WATCHED_UPDATES, CARRIES = 16, 3
MAX_OPTIMIZERS = 64


class _Cycle:
    """One optimiser's gradients, from an update to the next."""

    def __init__(self) -> None:
        self.updates = self.carries = 0
        self.version = -1
        self.untouched: list[tuple[weakref.ref[Any], weakref.ref[Any], int]] = []
        """Each parameter whose gradient only backward passes have changed, with that gradient and its version."""
        self.added_to: set[int] = set()


class UnclearedGradients:
    def __init__(self, checker: Checker, models: Models) -> None:
        self._checker, self._models = checker, models
        self._cycles: ByIdentity[_Cycle] = ByIdentity()
        self._watched: list[_Cycle] = []
        self._optimizers_left = MAX_OPTIMIZERS

    @property
    def is_watching(self) -> bool:
        return bool(self._watched)

    def before_backward(self) -> None:
        self._watched = [one for _, one in self._cycles.items() if one in self._watched] if self._watched else []
        for cycle in self._watched:
            cycle.untouched = [one for one in cycle.untouched if _is_untouched(*one)]
            # `grad.data.zero_()` shows only in the values. No script waits here but one with that, or with the bug.
            if cycle.untouched and not any(_has_values(gradient()) for _, gradient, _ in cycle.untouched[::-1][:8]):
                cycle.untouched, cycle.updates = [], WATCHED_UPDATES

    def after_backward(self) -> None:
        for cycle in self._watched:
            before, cycle.untouched = cycle.untouched, []
            for parameter, _, version in before:
                if (now := _entry(parameter())) is not None:
                    cycle.untouched.append(now)
                    if now[2] != version:
                        cycle.added_to.add(id(parameter()))

    def after_update(self, optimizer: Any, *, has_closure: bool) -> None:
        cycle = self._cycles.get(optimizer)
        if cycle is None and self._optimizers_left:
            self._optimizers_left -= 1
            cycle = self._cycles[optimizer] = _Cycle()
            self._watched.append(cycle)
        if cycle is None or cycle not in self._watched:
            return
        carried = [parameter() for parameter, _, _ in cycle.untouched if id(parameter()) in cycle.added_to]
        # A library's wrapper may do the accumulating itself, with steps that change nothing.
        version, cycle.version = cycle.version, sum(one._version for one in parameters_of(optimizer))
        if cycle.version == version and not type(optimizer).__module__.startswith("torch.optim."):
            carried, cycle.updates = [], WATCHED_UPDATES
        cycle.updates, cycle.carries = cycle.updates + 1, cycle.carries + bool(carried)
        if cycle.carries >= CARRIES:
            self._report(optimizer, carried, has_closure=has_closure)
        if cycle.carries >= CARRIES or cycle.updates >= WATCHED_UPDATES:
            self._watched.remove(cycle)
        cycle.untouched, cycle.added_to = list(filter(None, map(_entry, parameters_of(optimizer)))), set()

    def _report(self, optimizer: Any, carried: list[Any], *, has_closure: bool) -> None:
        trained = [one for one in parameters_of(optimizer) if gradient_of(one) is not None]
        is_plain = len(carried) == len(trained) and len(self._cycles.items()) == 1
        names = self._models.names(one for other, _ in self._cycles.items() for one in parameters_of(other))
        which = "" if is_plain else f" of {names.list_parameters(carried)}"
        self._checker.report(
            "uncleared-gradients",
            "error",
            f"The gradients{which} are not cleared between one `step` of {type(optimizer).__name__} and the next, so "
            "each update also applies the gradients of earlier ones.",
            "Call `optimizer.zero_grad()` at the start of the closure, which one step may run several times."
            if has_closure
            else "Call `optimizer.zero_grad()` after each `optimizer.step()`.",
            source=user_line(),
        )


def _entry(parameter: Any) -> tuple[weakref.ref[Any], weakref.ref[Any], int] | None:
    gradient = None if parameter is None else gradient_of(parameter)
    is_readable = is_real(getattr(gradient, "_local_tensor", gradient))
    return (weakref.ref(parameter), weakref.ref(gradient), gradient._version) if is_readable else None  # type: ignore[union-attr]


def _is_untouched(parameter: weakref.ref[Any], gradient: weakref.ref[Any], version: int) -> bool:
    now, owner = gradient(), parameter()
    return now is not None and owner is not None and owner.grad is now and now._version == version


def _has_values(gradient: Any) -> bool:
    return bool(getattr(gradient, "_local_tensor", gradient).any())
