"""The validation loss has turned upwards while the training loss keeps falling."""

from collections.abc import Iterator

import numpy as np

from stepsight.health import names
from stepsight.health.health_rule import HealthRule
from stepsight.health.robust_statistics import TagCurve, error_of_median, median, noise_of
from stepsight.health.training import Training
from stepsight.health.wording import number
from stepsight.model.finding import Finding

# The thresholds in this module are judgements, adjusted on the runs of `benchmarks/health.py --seeds tuning`.
MIN_POINTS = 8
# The rise must exceed this share of the best loss and of the progress made, and this many standard errors.
RISE = 0.05
MIN_STANDARD_ERRORS = 4


def needs(training: Training) -> str | None:
    if reason := training.missing_loss(MIN_POINTS):
        return reason
    if training.validation_losses and len(training.validation_losses[0]) >= MIN_POINTS:
        return None
    return (
        f"Needs {MIN_POINTS} points of a validation loss. Pass `validation_data` to `fit`, log `val/loss`, or "
        "name yours with `--tag validation-loss=TAG`."
    )


def check(training: Training) -> Iterator[Finding]:
    loss, validation = training.losses[0], training.validation_losses[0]
    values = validation.values
    width = max(1, len(values) // 20) | 1 if len(values) >= 12 else 1
    smooth = np.convolve(values, np.full(width, 1 / width), "valid") if width < 200 else values
    turn = int(smooth.argmin()) + (width // 2 if width < 200 else 0)
    recent = validation.last(0.15)
    if turn >= len(values) - len(recent) - 1:
        return
    near_turn = values[max(0, turn - max(1, width // 2)) : turn + max(1, width // 2) + 1]
    low, now = median(near_turn), median(recent)
    error = noise_of(values[max(0, turn - width) :]) * np.sqrt(1 / len(near_turn) + 1 / len(recent))
    min_rise = max(RISE * abs(low), RISE * (median(values[:2]) - low))
    if now - low < max(min_rise, MIN_STANDARD_ERRORS * error) or np.quantile(recent, 0.2) < low + min_rise / 2:
        return
    # A validation loss that jumped and is falling again is recovering from some other problem.
    if now - low < 0.6 * (smooth[int(smooth.argmin()) :].max() - low) and width > 1:
        return
    at = loss.index_at(validation, turn)
    window = max(1, len(loss) // 20)
    loss_then, loss_now = median(loss.values[max(0, at - window) : at + window + 1]), median(loss.last(0.1))
    # If the training loss has not fallen since, the problem is not overfitting.
    if loss_now > loss_then - max(0.05 * abs(loss_then), error_of_median(loss.last(0.1))):
        return
    best = int(values.argmin())
    better = _improving_accuracy(training, validation, turn)
    yield Finding(
        rule=RULE.id,
        severity="info" if better else "warning",
        run=validation.run,
        tag=validation.tag,
        step_range=(validation.step(best), validation.step(-1)),
        evidence=f"The validation loss `{validation.tag}` was lowest at step {validation.step(best):,} "
        f"({number(values[best])}) and has risen to {number(now)}, while the training loss fell "
        f"from {number(loss_then)} to {number(loss_now)}."
        + (f" `{better.tag}` still improves, so the model may only be growing overconfident." if better else ""),
        advice=f"Go back to the checkpoint of step {validation.step(best):,}, or stop early. To get further, add data, "
        "augmentation, weight decay or dropout.",
    )


def _improving_accuracy(training: Training, validation: TagCurve, turn: int) -> TagCurve | None:
    for accuracy in training.with_role(names.ACCURACY):
        own_run = validation.run != training.losses[0].run and accuracy.run == validation.run
        if own_run or set(names.words_of(accuracy.tag)) & names.VALIDATION:
            best_then = accuracy.values[: accuracy.index_at(validation, turn) + 2].max()
            if median(accuracy.last(0.15)) > 1.02 * best_then + 2 * noise_of(accuracy.values):
                return accuracy
    return None


RULE = HealthRule(
    id="overfitting",
    title="The model is overfitting",
    part="loss",
    needs=needs,
    check=check,
    order=80,
)
