"""A training loss that has risen far above its best level, and is still there."""

from collections.abc import Iterator

import numpy as np

from stepsight.health.causes import rate_rise
from stepsight.health.health_rule import HealthRule
from stepsight.health.robust_statistics import Curve, error_of_median, median
from stepsight.health.training import Training
from stepsight.health.wording import number
from stepsight.model.finding import Finding

FEWEST_POINTS = 8
SIGNIFICANT = 5
"""Standard errors."""
PROGRESS_LOST = 0.33
RUNAWAY = 100


def check(training: Training) -> Iterator[Finding]:
    loss = training.losses[0]
    if (rise := rise_of(loss)) is None:
        return
    lowest, low, now = rise
    above = np.flatnonzero(loss.values[lowest:] <= low + 0.1 * min(now - low, 10 * abs(low) or now))
    onset = min(lowest + int(above.max(initial=-1)) + 1, len(loss) - 1)
    rose = rate_rise(training, loss, onset)
    if rose and _is_routine_restart(loss, onset, now):
        return
    yield Finding(
        rule=RULE.id,
        severity="error" if now > 2 * abs(median(loss.values[:3])) else "warning",
        run=loss.run,
        tag=loss.tag,
        step_range=(loss.step(onset), loss.step(-1)),
        evidence=f"`{loss.tag}` rose from about {number(low)} near step {loss.step(lowest):,} to {number(now)} at "
        f"step {loss.step(-1):,}, and has stayed up since step {loss.step(onset):,}.{rose}",
        advice=f"Resume from a checkpoint before step {loss.step(onset):,} with a lower "
        + ("peak learning rate" if rose else "learning rate, the usual cause,")
        + " and clip gradients by their norm."
        + ("" if rose else " If the data or the loss changed at that step, look there first."),
    )


def rise_of(loss: Curve) -> tuple[int, float, float] | None:
    """The index and level of the best stretch, and the level now, if the loss has diverged."""
    # A short stretch shows a steep rise soon, and a long one shows a small rise through noise.
    return _rise_over(loss, 0.05) or _rise_over(loss, 0.2)


def _rise_over(loss: Curve, last_share: float) -> tuple[int, float, float] | None:
    levels, recent = loss.levels, loss.last(last_share)
    now = min(median(recent), median(loss.last(0.05)))
    best = int(levels[:-1].argmin())
    # The lowest of many noisy levels is lower than the truth, so its neighbours have a say.
    near_best = loss.around(best, 1 if loss.block < 100 and best else 0) if len(levels) > 5 else loss.around(best, 0)
    low = median(near_best)
    if 0 < RUNAWAY * float(loss.values[0]) < recent.min() and low > RUNAWAY * float(loss.values[0]):
        return 0, float(loss.values[0]), now
    start = max(median(loss.values[:3]), float(levels[0]))
    # A rise is measured against what training had gained: doubling a loss that is all but zero means nothing.
    material = max(PROGRESS_LOST * (start - low), 0.25 * abs(low))
    error = max(error_of_median(near_best), error_of_median(loss.values[: loss.start_of(best + 2)]))
    error = float(np.hypot(error, error * np.sqrt(len(near_best) / len(recent))))
    floor = float(np.quantile(near_best, 0.9))
    mostly_above = np.mean(loss.last(0.1) > floor) >= 0.6 or recent.min() > max(floor, 3 * abs(start))
    if not (now - low > max(material, SIGNIFICANT * error) and mostly_above):
        return None
    # A loss that jumped and is well on its way down again is a spike, or a warm-up.
    peak = float(levels[best:].max())
    recovering = now - low < 0.5 * (peak - low) and now < start and now <= levels[best:][-4:].min()
    return None if recovering else (loss.middle_of(best), low, now)


def _is_routine_restart(loss: Curve, onset: int, now: float) -> bool:
    """Cyclical schedules lift the loss in every cycle: it has come back from this level before."""
    levels = loss.levels[: max(1, onset // loss.block)]
    lowest_yet = np.minimum.accumulate(levels)
    return bool(np.any((levels - lowest_yet > 0.7 * (now - lowest_yet)) & (levels > 1.25 * lowest_yet)))


RULE = HealthRule(
    id="diverging",
    title="The loss is diverging",
    part="loss",
    needs=lambda training: training.missing_loss(FEWEST_POINTS),
    check=check,
    order=20,
    checks_earlier_attempts=True,
    vouches_for_health=True,
)
