"""The declaration of a rule about the curves of a training run."""

from dataclasses import dataclass

from stepsight.health.training import Training
from stepsight.model.rule import Rule, discover_rules


@dataclass(frozen=True, kw_only=True)
class HealthRule(Rule[Training]):
    """`part` is `loss`, `gradients` or `speed`."""

    checks_earlier_attempts: bool = False
    """The fault makes people restart from a checkpoint, so also look for it in the points that a restart replaced."""
    vouches_for_health: bool = False
    """A run without findings counts as healthy only if a rule like this had the data that it needs."""


def health_rules() -> list[HealthRule]:
    return discover_rules("stepsight.health.rules", HealthRule)
