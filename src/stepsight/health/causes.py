"""What else happened just before a fault."""

from stepsight.health import names
from stepsight.health.robust_statistics import Curve, median
from stepsight.health.training import Training
from stepsight.health.wording import number

NOTABLE_RISE = 1.5
JUST_BEFORE = 0.15
"""As a share of the run so far."""


def rate_rise(training: Training, curve: Curve, index: int) -> str:
    """A sentence, with a space before it, if the learning rate rose just before the curve's point."""
    for rate in training.having(names.LEARNING_RATE):
        end = rate.index_at(curve, index)
        start = max(0, end - max(2, int(end * JUST_BEFORE)))
        window = rate.values[start : end + 1]
        peak = int(window.argmax())
        low = peak - int(window[peak::-1].argmin())
        if window[peak] > NOTABLE_RISE * window[low] >= 0:
            return (
                f" The learning rate rose just before, from {number(window[low])} to {number(window[peak])} "
                f"(`{rate.tag}`, steps {rate.step(start + low):,} to {rate.step(start + peak):,}): the likely cause."
            )
    return ""


def is_fitted(training: Training) -> bool:
    """Whether the loss is all but gone, so that little is left to push the weights."""
    if not training.losses:
        return False
    loss = training.losses[0]
    return 0 <= median(loss.last(0.1)) < 0.02 * float(loss.values[:3].max())
