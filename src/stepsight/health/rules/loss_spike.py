"""A loss that leapt far out of its usual scatter, and came back."""

from collections.abc import Iterator

import numpy as np

from stepsight.health.causes import rate_rise
from stepsight.health.health_rule import HealthRule
from stepsight.health.robust_statistics import Curve, median, noise_of
from stepsight.health.rules.diverging import rise_of
from stepsight.health.training import Training
from stepsight.health.wording import number
from stepsight.model.finding import Finding

FEWEST_POINTS = 15
CONTEXT = 100
"""Points on either side that show what is usual."""
TAIL_WIDTHS = 6
"""How far beyond the usual a spike must be, in distances from the median to the 95th percentile."""
MOST_TRIED = 12
# More than this many, and they are how this loss is distributed.
MOST_SPIKES = 8


def check(training: Training) -> Iterator[Finding]:
    loss = training.losses[0]
    spikes = _spikes(loss)
    if not spikes or len(spikes) > MOST_SPIKES or rise_of(loss):
        return
    start, peak, end, usual = spikes[0]
    after = float(loss.values[end])
    rose = rate_rise(training, loss, start)
    others = sorted(loss.step(spike[1]) for spike in spikes[1:])
    more = f" Smaller spikes at step {', '.join(f'{step:,}' for step in others)}." if others else ""
    # One hard batch, no worse than the untrained model, that left no trace.
    harmless = end - start == 1 and loss.values[peak] < 2 * median(loss.values[:3]) and _every_step(loss)
    yield Finding(
        rule=RULE.id,
        severity="info" if harmless else "warning",
        run=loss.run,
        tag=loss.tag,
        step_range=(loss.step(start), loss.step(end)),
        evidence=f"`{loss.tag}` leapt from about {number(usual)} to {number(loss.values[peak])} at step "
        f"{loss.step(peak):,}, and was down to {number(after)} by step {loss.step(end):,}.{more}{rose}",
        advice="Lower the peak learning rate or raise it more slowly, and clip gradients by their norm."
        if rose
        else "Look at the batches of those steps for corrupt or unscaled samples. If they are sound, clip gradients "
        "by their norm or lower the learning rate.",
    )


def _every_step(loss: Curve) -> bool:
    return len(loss) >= 100 and loss.step(-1) - loss.step(0) < 2 * len(loss)


def _spikes(loss: Curve) -> list[tuple[int, int, int, float]]:
    """The first point, the peak, the first point back and the usual level of each; the highest first."""
    values, levels = loss.values, loss.levels
    skipped = loss.start_of(0)
    peaks = values[skipped:].reshape(-1, loss.block).argmax(axis=1) + skipped + loss.block * np.arange(len(levels))
    earlier = np.minimum(levels, np.append(levels[:1], levels[:-1]))
    heights = values[peaks] - earlier
    gained = max(median(values[:3]), float(levels[0])) - float(levels.min())
    spikes: list[tuple[int, int, int, float]] = []
    for block in np.argsort(-heights)[:MOST_TRIED]:
        peak = int(peaks[block])
        if heights[block] < max(0.5 * abs(earlier[block]), 0.25 * gained):
            continue
        if not any(start <= peak < end for start, _, end, _ in spikes) and (spike := _spike_at(loss, peak, gained)):
            spikes.append(spike)
    return spikes


def _spike_at(loss: Curve, peak: int, gained: float) -> tuple[int, int, int, float] | None:
    values = loss.values
    reach = min(CONTEXT, max(5, len(loss) // 6))
    usual = median(values[max(0, peak - max(reach, 2 * loss.block)) : peak + 1])
    height = float(values[peak]) - usual
    # It may leave the loss higher than before, so it is over once most of its height is gone.
    calm = values <= usual + 0.1 * height
    start = peak - int(calm[peak::-1].argmax()) + 1
    end = peak + int(calm[peak:].argmax())
    # The first steps of a run are rough anyway.
    if not max(4, 0.03 * min(len(loss), 3000)) <= start <= peak < end or end - start > len(loss) // 4:
        return None
    context, after = values[max(0, start - reach) : start], values[end : end + reach]
    tail = max(float(np.quantile(side, 0.95)) - median(side) for side in (context, after))
    # A few points on either side may happen to lie close together.
    tail = max(tail, 1.65 * noise_of(values[max(0, start - CONTEXT // 2) : end + CONTEXT // 2]))
    if height < max(TAIL_WIDTHS * tail, 0.5 * abs(usual), 0.25 * gained):
        return None
    # Losses of small batches have long tails: on a log scale too, the peak must stand apart.
    if context.min() > 0:
        lower, middle, upper = np.log(np.quantile(context, [0.25, 0.5, 0.75]))
        if np.log(values[peak]) - middle < 3.5 * (upper - lower):
            return None
    return start, peak, end, usual


RULE = HealthRule(
    id="loss-spike",
    title="The loss spiked",
    part="loss",
    needs=lambda training: training.missing_loss(FEWEST_POINTS),
    check=check,
    order=70,
    checks_earlier_attempts=True,
)
