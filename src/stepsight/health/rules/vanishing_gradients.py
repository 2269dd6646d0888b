"""Layers whose gradients are orders of magnitude below the others', and which therefore do not learn."""

from collections.abc import Iterator

import numpy as np

from stepsight.health import names
from stepsight.health.causes import is_fitted
from stepsight.health.gradient_sizes import layer_sizes
from stepsight.health.health_rule import HealthRule
from stepsight.health.robust_statistics import Curve, median
from stepsight.health.training import Training
from stepsight.health.wording import NEEDS_GRADIENTS, listed, number
from stepsight.model.finding import Finding

FEWEST_POINTS = 3
STARVED = 1e-3
"""Of the strongest layer's norm."""
# Adam rescales small gradients: a layer whose weights move this much in a step is learning.
MOVING = 1e-4


def _layers(training: Training) -> list[Curve]:
    return [curve for curve in layer_sizes(training) if len(curve) >= FEWEST_POINTS]


def needs(training: Training) -> str | None:
    return None if len(_layers(training)) >= 2 else NEEDS_GRADIENTS


def check(training: Training) -> Iterator[Finding]:
    layers = _layers(training)
    # Exactly zero is a frozen layer, or a dead one.
    sizes = {curve: size for curve in layers if (size := median(curve.last(0.3))) > 0}
    if len(sizes) < 2 or is_fitted(training):
        return
    strongest = max(sizes, key=sizes.__getitem__)
    starved = sorted((curve for curve in sizes if sizes[curve] < STARVED * sizes[strongest]), key=sizes.__getitem__)
    moving = {
        ratio.tag.partition("/")[2] for ratio in training.having(names.UPDATE_RATIO) if median(ratio.last(0.3)) > MOVING
    }
    starved = [curve for curve in starved if curve.tag.partition("/")[2] not in moving]
    if not starved:
        return
    weakest = starved[0]
    # One odd layer, or a loss that falls all the same, is worth a look but no alarm.
    severe = sizes[weakest] < STARVED / 10 * sizes[strongest] or len(starved) > 1
    hopeless = sizes[weakest] < STARVED**2 * sizes[strongest] and len(starved) >= max(2, len(layers) / 4)
    above = np.flatnonzero(weakest.values >= STARVED * sizes[strongest])
    since = min(int(above.max(initial=-1)) + 1, len(weakest) - FEWEST_POINTS)
    learning = bool(training.losses) and _is_learning(training.losses[0], training.validation_losses)
    yield Finding(
        rule=RULE.id,
        severity="warning" if hopeless or (severe and not learning) else "info",
        run=weakest.run,
        tag=weakest.tag,
        step_range=(weakest.step(since), weakest.step(-1)),
        evidence=f"{len(starved)} of {len(layers)} layers get under a thousandth of the gradient of `{strongest.tag}` "
        f"({number(sizes[strongest])}): {listed([curve.tag for curve in starved])}. The weakest gets "
        f"{number(sizes[weakest])}." + (" The loss falls all the same." if learning else ""),
        advice="Saturating activations or small initial weights in a deep stack are the usual cause. Use ReLU or GELU "
        "with He initialisation, and add residual connections or normalisation.",
    )


def _is_learning(loss: Curve, validation: list[Curve]) -> bool:
    """Past the first steps, in which the last layer alone finds the mean."""
    for curve in (loss, *validation[:1]):
        if len(curve) >= 8:
            early, late = curve.values[len(curve) // 10 + 1 : len(curve) // 3 + 1], curve.last(0.25)
            if np.quantile(late, 0.75) < np.quantile(early, 0.25) and median(late) < 0.9 * median(early):
                return True
    return False


RULE = HealthRule(
    id="vanishing-gradients",
    title="Gradients are vanishing",
    part="gradients",
    needs=needs,
    check=check,
    order=40,
)
