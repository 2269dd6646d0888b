"""Parameters that seem to be left untrained, with samples of their values that will show whether they change."""

import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from stepsight.checking.pytorch.models import gradient_of
from stepsight.checking.pytorch.readings import Readings, is_real
from stepsight.model.finding import Severity

COMPARED_PARAMETERS, COMPARED_VALUES = 4, 256


@dataclass
class Suspicion:
    parameters: "list[weakref.ref[Any]]"
    severity: Severity
    evidence: str
    advice: str
    line: str | None
    samples: list[Any] = field(default_factory=list)
    is_outside_optimizer: bool = False
    """Otherwise they are in one, and lack gradients."""
    may_be_temporary: bool = False
    """They may be made anew in each forward pass."""
    may_join_later: bool = False

    @property
    def has_gradient(self) -> bool:
        return any(one() is None or gradient_of(one()) is not None for one in self.parameters)

    def if_unchanged(self, readings: Readings, then: Callable[[], None]) -> None:
        """A script may update some weights by hand, as a moving average or from a copy in full precision."""
        live = [one() for one in self.parameters[:COMPARED_PARAMETERS]]
        pairs = [(_sample(one), before) for one, before in zip(live, self.samples, strict=True) if is_real(one)]
        if pairs and all(now is not None and before is not None and _are_alike(now, before) for now, before in pairs):
            changes = sum((now != before).sum().to(pairs[0][0].device) for now, before in pairs)
            readings.read(changes, lambda count: None if count else then())
        elif self.may_be_temporary and all(one is None for one in live):
            then()

    def if_gradients_are_zero(self, readings: Readings, then: Callable[[], None]) -> None:
        """A discriminator that joins in later is in the loss from the start, with a weight of zero."""
        live = [one for reference in self.parameters[-COMPARED_PARAMETERS:] if (one := reference()) is not None]
        if gradients := list(filter(is_real, map(gradient_of, live))):
            count = sum(one.detach().count_nonzero().to(gradients[0].device) for one in gradients)
            readings.read(count, lambda count: None if count else then())


def suspect(parameters: list[Any], severity: Severity, evidence: str, advice: str, line: str | None) -> Suspicion:
    samples = [_sample(one) for one in parameters[:COMPARED_PARAMETERS]]
    return Suspicion(list(map(weakref.ref, parameters)), severity, evidence, advice, line, samples)


def _sample(parameter: Any) -> Any:
    if not is_real(parameter):
        return None
    values = parameter.detach().reshape(-1)
    return values[:: max(1, len(values) // COMPARED_VALUES)].clone()


def _are_alike(now: Any, before: Any) -> bool:
    return bool((now.shape, now.device, now.dtype) == (before.shape, before.device, before.dtype))
