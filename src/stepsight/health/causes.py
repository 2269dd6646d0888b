"""Looks in a run's other curves for something that explains a fault."""

from stepsight.health import names
from stepsight.health.robust_statistics import TagCurve, median
from stepsight.health.training import Training
from stepsight.health.wording import number

# These are judgements. The learning rate counts as a cause if it grew by this factor within this share of the run
# before the fault.
NOTABLE_RISE = 1.5
JUST_BEFORE = 0.15


def learning_rate_note(training: Training, curve: TagCurve, index: int) -> str:
    """A sentence to append to the evidence if the learning rate rose just before this point; otherwise empty."""
    for rate in training.with_role(names.LEARNING_RATE):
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


def loss_is_near_zero(training: Training) -> bool:
    """Whether the loss is nearly zero, in which case tiny gradients are normal."""
    if not training.losses:
        return False
    loss = training.losses[0]
    return 0 <= median(loss.last(0.1)) < 0.02 * float(loss.values[:3].max())
