"""The capture includes the slow first steps of the run, which distort its figures."""

from collections.abc import Iterator

import numpy as np

from stepsight.bottlenecks.profile_rule import ProfileContext, ProfileRule
from stepsight.bottlenecks.unusual_steps import (
    is_first_compile,
    most_increased_part,
    needs_several_steps,
    warm_up_count,
)
from stepsight.model.finding import Finding
from stepsight.model.units import duration

# A judgement: a shorter start-up, unless it compiles, could just be a pause of a busy machine.
WARNING_TOTAL_MS = 400.0


def check(context: ProfileContext) -> Iterator[Finding]:
    analysis = context.analysis
    lengths = analysis.steps_ms
    count = warm_up_count(analysis)
    if not count and not is_first_compile(analysis):
        return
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
            f"the difference is mostly {most_increased_part(analysis, np.arange(count))}."
        )
    is_misleading = is_first_compile(analysis) or excess * len(lengths) >= WARNING_TOTAL_MS
    yield Finding(
        rule=RULE.id,
        severity="warning" if is_misleading and excess >= 0.25 * analysis.step_ms else "info",
        evidence=evidence,
        advice="These figures include start-up that a long run pays once. Capture later, with a larger `warmup`.",
        step_range=(analysis.numbers[0], analysis.numbers[count - 1]),
        max_saving_ms=round(max(excess, 0), 3),
    )


RULE = ProfileRule(
    id="warm-up",
    title="The capture includes start-up",
    part=None,
    needs=needs_several_steps,
    runs_on_partial_data=True,
    check=check,
    order=70,
)
