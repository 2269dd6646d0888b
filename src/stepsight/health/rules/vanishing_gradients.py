"""Some layers get gradients that are orders of magnitude smaller than the others', so they do not learn."""

from collections.abc import Iterator

import numpy as np

from stepsight.health import names
from stepsight.health.causes import loss_is_near_zero
from stepsight.health.gradient_sizes import layer_gradient_norms
from stepsight.health.health_rule import HealthRule
from stepsight.health.robust_statistics import TagCurve, median
from stepsight.health.training import Training
from stepsight.health.wording import NEEDS_GRADIENTS, listed, number
from stepsight.model.finding import Finding

# The thresholds in this module are judgements, adjusted on the runs of `benchmarks/health.py --seeds tuning`.
MIN_POINTS = 3
# A gradient has vanished below this share of the strongest layer's norm.
VANISHED_SHARE = 1e-3
# Adam scales small gradients up, so a layer with at least this update ratio is learning anyway.
MIN_UPDATE_RATIO = 1e-4


def _layers(training: Training) -> list[TagCurve]:
    return [curve for curve in layer_gradient_norms(training) if len(curve) >= MIN_POINTS]


def needs(training: Training) -> str | None:
    return None if len(_layers(training)) >= 2 else NEEDS_GRADIENTS


def check(training: Training) -> Iterator[Finding]:
    layers = _layers(training)
    # A gradient of exactly zero means a frozen or dead layer, which is not this rule's concern.
    sizes = {curve: size for curve in layers if (size := median(curve.last(0.3))) > 0}
    if len(sizes) < 2 or loss_is_near_zero(training):
        return
    strongest = max(sizes, key=sizes.__getitem__)
    vanished = sorted(
        (curve for curve in sizes if sizes[curve] < VANISHED_SHARE * sizes[strongest]), key=sizes.__getitem__
    )
    moving = {
        ratio.tag.partition("/")[2]
        for ratio in training.with_role(names.UPDATE_RATIO)
        if median(ratio.last(0.3)) > MIN_UPDATE_RATIO
    }
    vanished = [curve for curve in vanished if curve.tag.partition("/")[2] not in moving]
    if not vanished:
        return
    weakest = vanished[0]
    # A single odd layer, or a loss that is still falling, is worth mentioning but is not a warning.
    severe = sizes[weakest] < VANISHED_SHARE / 10 * sizes[strongest] or len(vanished) > 1
    extreme = sizes[weakest] < VANISHED_SHARE**2 * sizes[strongest] and len(vanished) >= max(2, len(layers) / 4)
    above = np.flatnonzero(weakest.values >= VANISHED_SHARE * sizes[strongest])
    since = min(int(above.max(initial=-1)) + 1, len(weakest) - MIN_POINTS)
    learning = bool(training.losses) and _is_learning(training.losses[0], training.validation_losses)
    yield Finding(
        rule=RULE.id,
        severity="warning" if extreme or (severe and not learning) else "info",
        run=weakest.run,
        tag=weakest.tag,
        step_range=(weakest.step(since), weakest.step(-1)),
        evidence=f"{len(vanished)} of {len(layers)} layers get under a thousandth of the gradient of `{strongest.tag}` "
        f"({number(sizes[strongest])}): {listed([curve.tag for curve in vanished])}. The weakest gets "
        f"{number(sizes[weakest])}." + (" The loss is still falling." if learning else ""),
        advice="Saturating activations or small initial weights in a deep stack are the usual cause. Use ReLU or GELU "
        "with He initialisation, and add residual connections or normalisation.",
    )


def _is_learning(loss: TagCurve, validation: list[TagCurve]) -> bool:
    """Whether a loss falls after the first steps. In those, the last layer alone can lower it by learning the mean."""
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
