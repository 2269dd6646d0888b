"""The validation loss has turned upwards while the training loss keeps falling."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from stepsight.health.health_rule import HealthRule
from stepsight.health.rises import rise_of
from stepsight.health.robust_statistics import Floats, TagCurve, error_of_median, median, noise_of
from stepsight.health.scores import Score, collapsed, improving
from stepsight.health.training import MIN_CURVE_POINTS, Training
from stepsight.health.verdicts import Verdict, by_majority
from stepsight.health.wording import point
from stepsight.model.finding import Finding

# The thresholds in this module are judgements, adjusted on the runs of `benchmarks/health.py --seeds tuning`.
# A curve with fewer points than this does not show its own noise.
FEW_POINTS = 8
# The rise must exceed this share of the best loss and of the progress made, and this many standard errors.
RISE = 0.05
MIN_STANDARD_ERRORS = 4
# The share for a curve of few points, and for each of several curves, which have more chances to rise by accident.
CLEAR_RISE = 0.1
# While the scores hold, a smaller rise is only drift. A detector's terms drift more.
DRIFT, TERM_DRIFT = 0.15, 0.25
# A rise that only a fitted line shows must be this large.
NOISY_RISE = 0.25
UNLIKE_ADVICE = (
    "The validation loss was never as low as the loss of the first steps, so no checkpoint will help. Check that the "
    "validation data is drawn and prepared like the training data, and shuffle sorted data before you split it."
)


def needs(training: Training) -> str | None:
    if reason := training.missing_loss(1):
        return reason
    if any(len(validation) >= MIN_CURVE_POINTS for validation in training.validation_losses):
        return None
    return (
        f"Needs {MIN_CURVE_POINTS} points of a validation loss. Pass `validation_data` to `fit`, log `val/loss`, or "
        "name yours with `--tag validation-loss=TAG`."
    )


def check(training: Training) -> Iterator[Finding]:
    if not training.losses:
        return
    scores = [score for score in training.scores if score.is_of_validation]
    curves = [curve for curve in training.validation_losses if len(curve) >= MIN_CURVE_POINTS]
    if findings := list(by_majority(curves, [_judge(training, curve, scores) for curve in curves])):
        yield from findings
        return
    # With class weights, accuracy falls from the commonest class's share while the validation loss improves.
    improves = any(median(curve.last(0.15)) < curve.values[0] for curve in curves)
    if (score := collapsed(scores)) and not improves and (fall := _training_fall(training, score.curve, score.best)):
        yield _finding(score.curve, score.best, f"On the validation set, {score.fall()}, while {fall}.", harmless=False)


def _judge(training: Training, validation: TagCurve, scores: list[Score]) -> Verdict | None:
    is_one_of_several = len(training.validation_losses) > 1
    if len(validation) < FEW_POINTS:
        turn = _turn_of_few(validation)
    else:
        turn = _turn(validation, CLEAR_RISE if is_one_of_several else RISE)
    if turn is None or not (fall := _training_fall(training, validation, turn)):
        return None
    best, now = int(validation.values.argmin()), validation.typical_of_last(0.15, 1 if len(validation) < 12 else 3)
    if best >= now or validation.values[now] <= validation.values[turn]:
        return None
    evidence = (
        f"The validation loss `{validation.tag}` rose from its lowest, {point(validation, best)}, to "
        f"{point(validation, now)}, while {fall}."
    )
    worse = next((score for score in scores if score.has_lost(0.05)), None)
    drift = TERM_DRIFT if len(training.losses) > 1 else DRIFT
    is_drift = validation.values[now] < (1 + drift) * validation.values[turn]
    excuse = ""
    if better := improving(scores, validation, turn):
        excuse = f" `{better.curve.tag}` still improves, so the model may only be growing overconfident."
    elif worse:
        evidence += f" {worse.fall()}."
    elif scores and (is_drift or all(score.now >= 0.98 for score in scores)):
        excuse = f" `{scores[0].curve.tag}` holds, so the model may only be growing overconfident."
    finding = _finding(validation, best, evidence + excuse, harmless=bool(excuse))
    if not excuse and _never_gained(training.training_loss_for(validation), validation):
        finding = replace(finding, advice=UNLIKE_ADVICE)
    elif worse and not excuse and worse.curve.step(worse.best) > validation.step(best):
        later = f" By `{worse.curve.tag}`, the best checkpoint is near step {worse.curve.step(worse.best):,}."
        finding = replace(finding, advice=finding.advice + later)
    return Verdict(finding, is_decisive=bool(scores) and all(score.has_lost(0.15) for score in scores))


def _never_gained(loss: TagCurve, validation: TagCurve) -> bool:
    """Whether even the first validation, its best, was clearly worse than the loss of the untrained model."""
    is_untrained = loss.step(0) <= 1 and loss.step(min(2, len(loss) - 1)) < validation.step(0)
    untrained = median(loss.values[:3])
    return is_untrained and not validation.values.argmin() and validation.values[0] > (1 + CLEAR_RISE) * untrained > 0


def _finding(curve: TagCurve, best: int, evidence: str, *, harmless: bool) -> Finding:
    return Finding(
        rule=RULE.id,
        severity="info" if harmless else "warning",
        run=curve.run,
        tag=curve.tag,
        step_range=(curve.step(best), curve.step(-1)),
        evidence=evidence,
        advice=f"Go back to the checkpoint of step {curve.step(best):,}, or stop early. To get further, add data, "
        "augmentation, weight decay or dropout.",
    )


def _turn(validation: TagCurve, rise: float) -> int | None:
    """The index from which the curve rises, if it does."""
    values = validation.values
    width = max(1, len(values) // 20) | 1 if len(values) >= 12 else 1
    smooth = np.convolve(values, np.full(width, 1 / width), "valid") if width < 200 else values
    turn = int(smooth.argmin()) + (width // 2 if width < 200 else 0)
    recent = validation.last(0.15)
    if turn >= len(values) - len(recent) - (len(values) >= 12):
        return None
    near_turn = values[max(0, turn - max(1, width // 2)) : turn + max(1, width // 2) + 1]
    low, now = median(near_turn), median(recent)
    error = noise_of(values[max(0, turn - width) :]) * np.sqrt(1 / len(near_turn) + 1 / len(recent))
    min_rise = max(rise * abs(low), RISE * (median(values[:2]) - low))
    if now - low < min_rise or np.quantile(recent, 0.2) < low + min_rise / 2:
        return None
    if now - low < MIN_STANDARD_ERRORS * error and not (
        now - low > NOISY_RISE * abs(low) and _climbs(values[turn + 1 :])
    ):
        return None
    # A validation loss that jumped and is falling again is recovering from some other problem.
    peak = validation.levels[turn // validation.block :].max(initial=now)
    return None if now - low < 0.6 * (peak - low) and width > 1 else turn


def _climbs(values: Floats) -> bool:
    """Whether a line through all the points rises. In a noisy curve that shows more than its two ends do."""
    if len(values) < 6:
        return False
    correlation = np.corrcoef(np.arange(len(values)), values)[0, 1]
    return bool(correlation * np.sqrt(len(values) - 2) > MIN_STANDARD_ERRORS * np.sqrt(1 - correlation**2))


def _turn_of_few(validation: TagCurve) -> int | None:
    """Few points must make a plain V: any move against that shape is noise, and the rise must dwarf it."""
    values = validation.values
    turn = int(values.argmin())
    low, moves = float(values[turn]), np.diff(values)
    noise = max(moves[:turn].max(initial=0), -moves[turn:].min(initial=0))
    share = CLEAR_RISE if len(values) - turn > 3 else 1.5 * CLEAR_RISE
    min_rise = max(share * abs(low), RISE * (values[0] - low), 3 * noise)
    return turn if values[-1] - low > min_rise and values[-2] - low > min_rise / 2 else None


def _training_fall(training: Training, validation: TagCurve, turn: int) -> str | None:
    """How the training loss has fallen since that point, as a clause. If it has not, this is not overfitting."""
    loss = training.training_loss_for(validation)
    at = loss.index_at(validation, turn)
    if at == len(loss) - 1 == 0:
        # A Trainer that logs every 500 steps may leave one point, which can only be set against the validation loss.
        is_loss = validation in training.validation_losses
        is_far_below = is_loss and 0 <= loss.values[0] < 0.7 * validation.values[turn]
        return f"the training loss `{loss.tag}` was only {point(loss, 0)}" if is_far_below else None
    window = len(loss) // 20 if len(loss) < 12 else max(1, len(loss) // 20)
    then = loss.typical(max(0, at - window), at + window + 1)
    recent = loss.last(0.1, 3 if window else 1)
    now = loss.typical(len(loss) - len(recent))
    if loss.values[now] >= loss.values[then] - max(0.05 * abs(loss.values[then]), error_of_median(recent)):
        return None
    if now <= then or rise_of(training, loss):
        return None
    return f"the training loss `{loss.tag}` fell from {point(loss, then)} to {point(loss, now)}"


RULE = HealthRule(
    id="overfitting",
    title="The model is overfitting",
    part="loss",
    needs=needs,
    runs_on_partial_data=True,
    check=check,
    order=80,
)
