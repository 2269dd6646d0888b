"""Gradient norms that have grown by orders of magnitude, for more than a few steps."""

from collections.abc import Iterator

import numpy as np

from stepsight.health import names
from stepsight.health.causes import rate_rise
from stepsight.health.gradient_sizes import layer_sizes
from stepsight.health.health_rule import HealthRule
from stepsight.health.robust_statistics import Curve, median
from stepsight.health.training import Training
from stepsight.health.wording import NEEDS_GRADIENTS, listed, number
from stepsight.model.finding import Finding

FEWEST_POINTS = 5
GROWTH = 50
# The last norm before NaN has no successors to confirm it, so it must be further out.
GROWTH_BEFORE_NAN = 1000


def _norms(training: Training) -> tuple[list[Curve], list[Curve]]:
    """The whole model's gradient norms, and each layer's."""
    wholes = [curve for curve in training.having(names.GRADIENT_NORM) if not training.name_of[curve].subject]
    wholes = [curve for curve in wholes if len(curve.series) >= FEWEST_POINTS]
    return wholes, [curve for curve in layer_sizes(training) if len(curve.series) >= FEWEST_POINTS]


def needs(training: Training) -> str | None:
    return None if any(_norms(training)) else NEEDS_GRADIENTS


def check(training: Training) -> Iterator[Finding]:
    wholes, layers = _norms(training)
    # A layer that starts near zero, as behind a zeroed one, grows a lot only to catch up with the rest.
    largest_usual = max((_usual(curve) for curve in layers), default=0.0)
    grown_layers = {curve: growth for curve in layers if (growth := _growth(curve, largest_usual))}
    grown_wholes = {curve: growth for curve in wholes if (growth := _growth(curve, 0.0))}
    if not (grown := grown_wholes or grown_layers):
        return
    curve = max(grown, key=lambda curve: (len(curve), grown[curve][1]))
    usual, now = grown[curve]
    high = np.flatnonzero(curve.values >= now / 2)
    peak = int(high[len(high) // 2])
    onset = min(int(np.flatnonzero(curve.values[:peak] <= 5 * usual).max(initial=-1)) + 1, peak)
    worst = sorted(grown_layers, key=lambda layer: -grown_layers[layer][1])
    rose = rate_rise(training, curve, onset)
    # Leaving a flat start raises the gradients too, and the loss falls with it.
    loss = training.losses[0] if training.losses else None
    learning = loss is not None and loss.all_finite and _improved_since(loss, loss.index_at(curve, onset))
    yield Finding(
        rule=RULE.id,
        severity="info" if learning or (training.losses_are_free and now < GROWTH_BEFORE_NAN * usual) else "warning",
        run=curve.run,
        tag=curve.tag,
        step_range=(curve.step(onset), curve.step(int(high[-1]))),
        evidence=f"`{curve.tag}` grew from about {number(usual)} to {number(now)}, starting at step "
        f"{curve.step(onset):,}."
        + (f" By layer, the largest first: {listed([layer.tag for layer in worst])}." if worst else "")
        + (" The loss falls all the same." if learning else rose),
        advice=f"Clip gradients to a norm of about {number(2 * usual)} and lower the learning rate. If that is not "
        "enough, check that the inputs keep their scale, and add normalisation.",
    )


def _usual(curve: Curve) -> float:
    """Gradients shrink as a model converges, so the larger of the first points and the first stretch counts."""
    opening = median(curve.values[:3]) if len(curve) >= 15 else float(curve.values[0])
    return max(opening, median(curve.first(0.2, at_least=1)))


def _growth(curve: Curve, floor: float) -> tuple[float, float] | None:
    usual = _usual(curve)
    if usual <= 0:
        return None
    # An explosion often ends by killing the units that carried it, so the worst stretch counts, not the last.
    now = float(curve.levels[len(curve.levels) // 10 :].max(initial=0))
    if not np.isfinite(curve.series.values[-1]) and curve.values[-1] > GROWTH_BEFORE_NAN * usual:
        now = float(curve.values[-1])
    return (usual, now) if now > max(GROWTH * usual, 10 * floor) else None


def _improved_since(loss: Curve, index: int) -> bool:
    return median(loss.last(0.05)) < 0.95 * median(loss.values[index * 3 // 4 : index + 1])


RULE = HealthRule(
    id="exploding-gradients",
    title="Gradients are exploding",
    part="gradients",
    needs=needs,
    check=check,
    order=30,
    checks_earlier_attempts=True,
    vouches_for_health=True,
)
