"""`warm-up` and `step-outlier`: steps that are unlike the rest."""

import numpy as np

from stepsight.bottlenecks.analysis import Analysis
from stepsight.bottlenecks.rules.overhead import is_first_compile
from stepsight.model.finding import Finding
from stepsight.model.report import PARTS
from stepsight.model.trace import Indices, Mask
from stepsight.model.units import counted, duration

MIN_STEPS = 3
SLOW_RATIO, SLOW_DEVIATIONS, SLOW_MS = 1.5, 6.0, 5.0
# A busy machine doubles a step now and then. A warning takes more than that.
WARNING_RATIO, WARNING_MS, WARNING_SHARE = 4.0, 100.0, 0.1

LOOK_FOR = {
    "input": "Look for an epoch's end, a slow file or a buffer that refills; prefetching more smooths these out.",
    "host": "Look for what the loop does only now and then: saving, logging, evaluating, collecting garbage.",
    "compile": "Look for a batch of another shape, such as an epoch's last.",
    "collective": "Another rank was late: compare the hosts.",
}


def warm_up(analysis: Analysis) -> Finding | None:
    lengths = analysis.steps_ms
    count = _warm_up_count(analysis)
    if not count and not is_first_compile(analysis):
        return None
    count = max(count, 1)
    if count == len(lengths):
        evidence, excess = (
            f"The only step traces or compiles for {duration(analysis.ms('compile'))}.",
            analysis.ms("compile"),
        )
    else:
        later = float(lengths[count:].mean())
        excess = analysis.step_ms - later
        first = "The first step takes" if count == 1 else f"The first {count} steps take"
        evidence = (
            f"{first} {duration(float(lengths[:count].mean()))} and later ones {duration(later)}; "
            f"the difference is mostly {_extra_part(analysis, np.arange(count))}."
        )
    is_misleading = is_first_compile(analysis) or excess * len(lengths) >= WARNING_MS * WARNING_RATIO
    return Finding(
        rule="warm-up",
        severity="warning" if is_misleading and excess >= 0.25 * analysis.step_ms else "info",
        evidence=evidence,
        advice="These figures include start-up that a long run pays once. Capture later, with a larger `warmup`.",
        step_range=(analysis.numbers[0], analysis.numbers[count - 1]),
        max_saving_ms=round(max(excess, 0), 3),
    )


def step_outlier(analysis: Analysis) -> Finding | None:
    lengths = analysis.steps_ms
    slow = np.flatnonzero(_is_slow(analysis))
    slow = slow[slow >= _warm_up_count(analysis)]
    if not len(slow):
        return None
    part = _extra_part(analysis, slow)
    # A queue that drains in the last step is no fault, and bursts of waiting are `input-wait`'s to report.
    is_drain = analysis.launches_ahead and slow.tolist() == [len(lengths) - 1] and part in ("compute", "collective")
    if is_drain or (part == "input" and len(slow) > 1 and analysis.bottleneck):
        return None
    usual, worst = float(np.median(lengths)), int(slow[lengths[slow].argmax()])
    excess = float((lengths[slow] - usual).sum() / len(lengths))
    is_large = lengths[worst] >= max(WARNING_RATIO * usual, usual + WARNING_MS)
    others = f" {counted(len(slow) - 1, 'more step')} of {len(lengths)} stood out." if len(slow) > 1 else ""
    return Finding(
        rule="step-outlier",
        severity="warning" if is_large and excess >= WARNING_SHARE * analysis.step_ms else "info",
        evidence=f"Step {analysis.numbers[worst]} takes {duration(float(lengths[worst]))} against a usual "
        f"{duration(usual)}; the difference is mostly {part}.{others}",
        advice=LOOK_FOR.get(part, "Look for a larger batch in that step, or another process on the machine."),
        step_range=(analysis.numbers[worst], analysis.numbers[worst]),
        max_saving_ms=round(excess, 3),
    )


def _is_slow(analysis: Analysis) -> Mask:
    lengths = analysis.steps_ms
    if len(lengths) < MIN_STEPS:
        return np.zeros(len(lengths), bool)
    usual = float(np.median(lengths))
    deviation = float(np.median(np.abs(lengths - usual)))
    return lengths > max(SLOW_RATIO * usual, usual + SLOW_DEVIATIONS * deviation, usual + SLOW_MS)


def _warm_up_count(analysis: Analysis) -> int:
    """How many steps at the start are slow, unless later ones are as slow."""
    slow, lengths = _is_slow(analysis), analysis.steps_ms
    count = int(slow.argmin())
    return count if count and lengths[:count].max() > SLOW_RATIO * lengths[count:].max() else 0


def _extra_part(analysis: Analysis, steps: Indices) -> str:
    parts = analysis.parts_ms
    return max(PARTS, key=lambda part: parts[part][steps].mean() - np.median(np.delete(parts[part], steps)))
