"""The loss never fell, or stopped falling almost at once. A loss that fell and then levelled off has converged."""

import math
from collections.abc import Iterator

import numpy as np

from stepsight.health import names
from stepsight.health.health_rule import HealthRule
from stepsight.health.robust_statistics import Floats, TagCurve, error_of_median, median, noise_of
from stepsight.health.training import Training
from stepsight.health.wording import number
from stepsight.model.finding import Finding, Severity

# The thresholds in this module are judgements, adjusted on the runs of `benchmarks/health.py --seeds tuning`.
MIN_POINTS = 15
# When the loss is logged per batch, a few dozen points are only the start of a run.
MIN_BATCHES = 100
# These four are shares of the loss. A smaller fall than this is no learning at all.
NEGLIGIBLE_FALL = 0.05
# A loss that levels off after a smaller fall than this stopped early.
SLIGHT_FALL = 0.15
# A curve with a larger standard error than this is too noisy to call flat.
MAX_ERROR = 0.03
# A larger fall than this after the start means that the model is still learning.
LATE_FALL = 0.02
# An update ratio below this, a tenth of the usual 0.001, points to a learning rate that is too low.
SMALL_UPDATE = 1e-4


def check(training: Training) -> Iterator[Finding]:
    loss = training.losses[0]
    if loss.step(-1) - loss.step(0) < MIN_BATCHES - 1 and not _counts_epochs(training, loss):
        return
    if _is_resumed(loss) or _is_warming_up(training) or _is_accurate(training):
        return
    curves = [curve for curve in (loss, *training.validation_losses[:1]) if len(curve) >= 6]
    if any(_falls_late(curve) for curve in curves) or _fell_by(loss.last(0.25), loss.first(0.25), 0.25):
        return
    level, span = median(loss.last(0.5)), (loss.step(0), loss.step(-1))
    # Noise can hide real progress, so at least one curve must be smooth enough to rule that out.
    if not any(error_of_median(curve.last(0.25)) < MAX_ERROR * abs(median(curve.last(0.25))) for curve in curves):
        return
    chance = _chance_level(loss)
    severity: Severity = "warning"
    if not any(_has_fallen(curve) for curve in (*training.losses, *curves) if len(curve) >= 6):
        evidence = (
            f"`{loss.tag}` has not fallen: about {number(median(loss.first(0.1)))} at the start, and "
            f"{number(median(loss.last(0.1)))} at step {span[1]:,}."
        )
    elif (stop := _rate_ended(training)) is not None:
        evidence = f"`{loss.tag}` stopped falling early, at about {number(level)}."
        span = (loss.step(loss.index_at(*stop)), span[1])
    elif chance or level > (1 - SLIGHT_FALL) * median(loss.values[:3]) > 0:
        evidence = f"`{loss.tag}` stopped falling early, at about {number(level)}."
        # From the loss alone, this looks the same as a noisy task that was quickly learned as well as possible.
        if not (chance and _is_guessing(training, chance)):
            severity = "info"
            evidence += " If the data allows no better, it has simply converged."
    else:
        return
    if chance:
        evidence += f" That is the cross-entropy of guessing among {chance} classes."
    cause, advice = _explain(training)
    yield Finding(
        rule=RULE.id,
        severity=severity,
        run=loss.run,
        tag=loss.tag,
        step_range=span,
        evidence=evidence + cause,
        advice=advice,
    )


def _fell_by(earlier: Floats, later: Floats, share: float) -> bool:
    error = math.hypot(error_of_median(earlier), error_of_median(later))
    return median(earlier) - median(later) > max(share * abs(median(later)), 2.5 * error)


def _falls_late(curve: TagCurve) -> bool:
    return _fell_by(curve.values[len(curve) // 8 : len(curve) * 3 // 8 + 1], curve.last(0.25), LATE_FALL)


def _has_fallen(curve: TagCurve) -> bool:
    """An easy task is learned within a few points, so try several lengths for the starting window."""
    later = curve.last(0.5)
    level, noise = median(later), noise_of(later)
    best = min(level, float(curve.levels.min()) + 3 * noise / math.sqrt(curve.block))
    for count in (1, 3, 10, len(curve) // 10, len(curve) // 4):
        if 0 < count <= max(1, len(curve) // 4):
            needed = max(NEGLIGIBLE_FALL * abs(level), (4 if count <= 3 else 3.5) * noise / math.sqrt(count))
            if median(curve.values[:count]) - best > needed:
                return True
    return False


def _counts_epochs(training: Training, loss: TagCurve) -> bool:
    validated_each_step = any(len(validation) >= len(loss) - 1 for validation in training.validation_losses)
    long_and_smooth = len(loss) >= 2 * MIN_POINTS and noise_of(loss.values) < 0.002 * abs(median(loss.values))
    return "epoch" in names.words_of(loss.tag) or validated_each_step or long_and_smooth


def _is_guessing(training: Training, classes: int) -> bool:
    accuracies = training.with_role(names.ACCURACY)
    return any(median(one.last(0.25)) < (100 if one.values.max() > 1 else 1) * 1.25 / classes for one in accuracies)


def _is_resumed(loss: TagCurve) -> bool:
    """Whether the log starts in mid-run, so that earlier progress is unknown."""
    return loss.step(0) > 0.2 * loss.step(-1)


def _is_warming_up(training: Training) -> bool:
    rates = training.with_role(names.LEARNING_RATE)
    return any(
        rate.values[-1] > 1.2 * rate.values[len(rate) // 2] and rate.values[-1] == rate.values.max() for rate in rates
    )


def _is_accurate(training: Training) -> bool:
    """High accuracy leaves little to learn, as in fine-tuning. Rising accuracy shows that the model is learning."""
    for accuracy in training.with_role(names.ACCURACY):
        full_scale = 100 if accuracy.values.max() > 1 else 1
        now = median(accuracy.last(0.25))
        if now > 0.9 * full_scale or _fell_by(-accuracy.first(0.1), -accuracy.last(0.25), 0.1):
            return True
    return False


def _rate_ended(training: Training) -> tuple[TagCurve, int] | None:
    """If every learning rate dropped to nearly zero in the first quarter and stayed there: one rate, and the index."""
    ends = []
    for rate in training.with_role(names.LEARNING_RATE):
        end = int(np.flatnonzero(rate.values > 1e-4 * rate.values.max()).max(initial=-1)) + 1
        if end > len(rate) // 4:
            return None
        ends.append((rate, end))
    return ends[0] if ends else None


def _chance_level(loss: TagCurve) -> int | None:
    """The number of classes n, if the loss is so close to log(n) that the model must be guessing."""
    later = loss.last(0.5)
    level = median(later)
    if noise_of(later) > 0.03 * level:
        return None
    return next((count for count in (2, 3, 4, 5, 10, 100, 1000) if abs(level - math.log(count)) < 0.005), None)


def _explain(training: Training) -> tuple[str, str]:
    if stop := _rate_ended(training):
        rate, end = stop
        return (
            f" The learning rate (`{rate.tag}`) has been nearly zero since step {rate.step(end):,}: the likely cause.",
            "Check the schedule: its length may be in epochs while it is stepped every batch.",
        )
    ratios = [median(ratio.values) for ratio in training.with_role(names.UPDATE_RATIO)]
    rates = training.with_role(names.LEARNING_RATE)
    rate_note = f" The learning rate is at most {number(max(rate.values.max() for rate in rates))}." if rates else ""
    if ratios and max(ratios) < SMALL_UPDATE:
        return (
            f"{rate_note} No layer's weights change by more than {number(max(ratios))} of their size in a step.",
            "Raise the learning rate until the update ratios are near 0.001.",
        )
    return rate_note, (
        "Try learning rates 10 and 100 times higher and lower. Check that labels match their inputs, that gradients "
        "reach every layer and that the optimiser holds the model's weights. It should be able to memorise one batch."
    )


RULE = HealthRule(
    id="plateau",
    title="The loss is not falling",
    part="loss",
    needs=lambda training: training.missing_loss(MIN_POINTS),
    check=check,
    order=60,
)
