"""The training loss has risen far above its best level, and has stayed there."""

from collections.abc import Iterator

import numpy as np

from stepsight.health.causes import learning_rate_note
from stepsight.health.health_rule import HealthRule
from stepsight.health.robust_statistics import TagCurve, error_of_median, median
from stepsight.health.training import Training
from stepsight.health.wording import number
from stepsight.model.finding import Finding

# The thresholds in this module are judgements, adjusted on the runs of `benchmarks/health.py --seeds tuning`.
MIN_POINTS = 8
# The rise must exceed this many standard errors, and undo this share of the loss's earlier fall.
MIN_STANDARD_ERRORS = 5
PROGRESS_LOST = 0.33
# A loss that stays this many times above its first value diverged before it had a best level.
RUNAWAY = 100


def check(training: Training) -> Iterator[Finding]:
    loss = training.losses[0]
    if (rise := rise_of(loss)) is None:
        return
    lowest, low, now = rise
    above = np.flatnonzero(loss.values[lowest:] <= low + 0.1 * min(now - low, 10 * abs(low) or now))
    onset = min(lowest + int(above.max(initial=-1)) + 1, len(loss) - 1)
    rate_note = learning_rate_note(training, loss, onset)
    if rate_note and _is_schedule_restart(loss, onset, now):
        return
    yield Finding(
        rule=RULE.id,
        severity="error" if now > 2 * abs(median(loss.values[:3])) else "warning",
        run=loss.run,
        tag=loss.tag,
        step_range=(loss.step(onset), loss.step(-1)),
        evidence=f"`{loss.tag}` rose from about {number(low)} near step {loss.step(lowest):,} to {number(now)} at "
        f"step {loss.step(-1):,}, and has stayed up since step {loss.step(onset):,}.{rate_note}",
        advice=f"Resume from a checkpoint before step {loss.step(onset):,} with a lower "
        + ("peak learning rate" if rate_note else "learning rate, the usual cause,")
        + " and clip gradients by their norm."
        + ("" if rate_note else " If the data or the loss changed at that step, look there first."),
    )


def rise_of(loss: TagCurve) -> tuple[int, float, float] | None:
    """If the loss has diverged: the index of its best window, its level there, and its level now."""
    # A short window catches a steep rise early. A long one catches a small rise in a noisy curve.
    return _rise_over(loss, 0.05) or _rise_over(loss, 0.2)


def _rise_over(loss: TagCurve, last_share: float) -> tuple[int, float, float] | None:
    levels, recent = loss.levels, loss.last(last_share)
    now = min(median(recent), median(loss.last(0.05)))
    best = int(levels[:-1].argmin())
    # The minimum of many noisy medians is biased low, so include the neighbouring blocks.
    near_best = loss.around(best, 1 if loss.block < 100 and best else 0) if len(levels) > 5 else loss.around(best, 0)
    low = median(near_best)
    if 0 < RUNAWAY * float(loss.values[0]) < recent.min() and low > RUNAWAY * float(loss.values[0]):
        return 0, float(loss.values[0]), now
    start = max(median(loss.values[:3]), float(levels[0]))
    # Compare the rise with the progress made so far: doubling a loss that is nearly zero means nothing.
    min_rise = max(PROGRESS_LOST * (start - low), 0.25 * abs(low))
    error = max(error_of_median(near_best), error_of_median(loss.values[: loss.start_of(best + 2)]))
    error = float(np.hypot(error, error * np.sqrt(len(near_best) / len(recent))))
    floor = float(np.quantile(near_best, 0.9))
    mostly_above = np.mean(loss.last(0.1) > floor) >= 0.6 or recent.min() > max(floor, 3 * abs(start))
    if not (now - low > max(min_rise, MIN_STANDARD_ERRORS * error) and mostly_above):
        return None
    # A loss that jumped and has mostly come back down is a spike or a warm-up.
    peak = float(levels[best:].max())
    recovering = now - low < 0.5 * (peak - low) and now < start and now <= levels[best:][-4:].min()
    return None if recovering else (loss.middle_of(best), low, now)


def _is_schedule_restart(loss: TagCurve, onset: int, now: float) -> bool:
    """Whether the loss has recovered from this level before, as it does in every cycle of a cyclical schedule."""
    levels = loss.levels[: max(1, onset // loss.block)]
    lowest_yet = np.minimum.accumulate(levels)
    return bool(np.any((levels - lowest_yet > 0.7 * (now - lowest_yet)) & (levels > 1.25 * lowest_yet)))


RULE = HealthRule(
    id="diverging",
    title="The loss is diverging",
    part="loss",
    needs=lambda training: training.missing_loss(MIN_POINTS),
    check=check,
    order=20,
    checks_earlier_attempts=True,
    vouches_for_health=True,
)
