"""The loss jumped far outside its usual noise, and came back down."""

from collections.abc import Iterator

import numpy as np

from stepsight.health.causes import learning_rate_note
from stepsight.health.health_rule import HealthRule
from stepsight.health.robust_statistics import TagCurve, median, noise_of
from stepsight.health.rules.diverging import rise_of
from stepsight.health.training import Training
from stepsight.health.wording import number
from stepsight.model.finding import Finding

# The thresholds in this module are judgements, adjusted on the runs of `benchmarks/health.py --seeds tuning`.
MIN_POINTS = 15
# How many points on each side of a spike show the normal level and noise.
CONTEXT = 100
# A spike's least height, in multiples of the distance from the median to the 95th percentile.
TAIL_WIDTHS = 6
# Only the highest peaks are examined, which bounds the cost.
MAX_CANDIDATES = 12
# A loss with more spikes than this is simply heavy-tailed.
MAX_SPIKES = 8


def check(training: Training) -> Iterator[Finding]:
    loss = training.losses[0]
    spikes = _spikes(loss)
    if not spikes or len(spikes) > MAX_SPIKES or rise_of(loss):
        return
    start, peak, end, usual = spikes[0]
    after = float(loss.values[end])
    rate_note = learning_rate_note(training, loss, start)
    others = sorted(loss.step(spike[1]) for spike in spikes[1:])
    more = f" Smaller spikes at step {', '.join(f'{step:,}' for step in others)}." if others else ""
    # A single hard batch is harmless if its loss is not far above the untrained model's and the next step is normal.
    harmless = end - start == 1 and loss.values[peak] < 2 * median(loss.values[:3]) and _is_logged_every_step(loss)
    yield Finding(
        rule=RULE.id,
        severity="info" if harmless else "warning",
        run=loss.run,
        tag=loss.tag,
        step_range=(loss.step(start), loss.step(end)),
        evidence=f"`{loss.tag}` jumped from about {number(usual)} to {number(loss.values[peak])} at step "
        f"{loss.step(peak):,}, and was down to {number(after)} by step {loss.step(end):,}.{more}{rate_note}",
        advice="Lower the peak learning rate or raise it more slowly, and clip gradients by their norm."
        if rate_note
        else "Look at the batches of those steps for corrupt or unscaled samples. If they are fine, clip gradients "
        "by their norm or lower the learning rate.",
    )


def _is_logged_every_step(loss: TagCurve) -> bool:
    return len(loss) >= 100 and loss.step(-1) - loss.step(0) < 2 * len(loss)


def _spikes(loss: TagCurve) -> list[tuple[int, int, int, float]]:
    """For each spike, highest first: the indices of its start, peak and end, and the normal level around it."""
    values, levels = loss.values, loss.levels
    skipped = loss.start_of(0)
    peaks = values[skipped:].reshape(-1, loss.block).argmax(axis=1) + skipped + loss.block * np.arange(len(levels))
    earlier = np.minimum(levels, np.append(levels[:1], levels[:-1]))
    heights = values[peaks] - earlier
    progress = max(median(values[:3]), float(levels[0])) - float(levels.min())
    spikes: list[tuple[int, int, int, float]] = []
    for block in np.argsort(-heights)[:MAX_CANDIDATES]:
        peak = int(peaks[block])
        if heights[block] < max(0.5 * abs(earlier[block]), 0.25 * progress):
            continue
        if not any(start <= peak < end for start, _, end, _ in spikes) and (spike := _spike_at(loss, peak, progress)):
            spikes.append(spike)
    return spikes


def _spike_at(loss: TagCurve, peak: int, progress: float) -> tuple[int, int, int, float] | None:
    values = loss.values
    window = min(CONTEXT, max(5, len(loss) // 6))
    usual = median(values[max(0, peak - max(window, 2 * loss.block)) : peak + 1])
    height = float(values[peak]) - usual
    # The loss may settle higher than before, so a spike ends once nine tenths of its height are gone.
    is_normal = values <= usual + 0.1 * height
    start = peak - int(is_normal[peak::-1].argmax()) + 1
    end = peak + int(is_normal[peak:].argmax())
    # Ignore the first steps of a run, which are always noisy.
    if not max(4, 0.03 * min(len(loss), 3000)) <= start <= peak < end or end - start > len(loss) // 4:
        return None
    context, after = values[max(0, start - window) : start], values[end : end + window]
    tail = max(float(np.quantile(side, 0.95)) - median(side) for side in (context, after))
    # A few neighbouring points can be close together by chance, so also estimate the noise over a wider window.
    tail = max(tail, 1.65 * noise_of(values[max(0, start - CONTEXT // 2) : end + CONTEXT // 2]))
    if height < max(TAIL_WIDTHS * tail, 0.5 * abs(usual), 0.25 * progress):
        return None
    # Small batches give heavy-tailed losses, so the peak must also stand out on a log scale.
    if context.min() > 0:
        lower, middle, upper = np.log(np.quantile(context, [0.25, 0.5, 0.75]))
        if np.log(values[peak]) - middle < 3.5 * (upper - lower):
            return None
    return start, peak, end, usual


RULE = HealthRule(
    id="loss-spike",
    title="The loss spiked",
    part="loss",
    needs=lambda training: training.missing_loss(MIN_POINTS),
    check=check,
    order=70,
    checks_earlier_attempts=True,
)
