"""A step is made of so many tiny ops that launching them costs more than running them."""

from collections.abc import Iterator

from stepsight.bottlenecks.overhead import COMPILE_STEP, overhead_severity, profiler_note
from stepsight.bottlenecks.profile_rule import ProfileContext, ProfileRule
from stepsight.model.finding import Finding
from stepsight.model.units import counted, duration

# A judgement: with fewer small ops, or a smaller share of the step, fusing them gains too little.
SMALL_OPS_PER_STEP, SMALL_OPS_PERCENT = 200, 25.0


def check(context: ProfileContext) -> Iterator[Finding]:
    analysis = context.analysis
    small = analysis.small_ops
    is_costly = 100 * small.overhead_ms >= SMALL_OPS_PERCENT * analysis.step_ms
    if small.count < max(SMALL_OPS_PER_STEP, small.all_ops / 2) or not is_costly:
        return
    ops = counted(small.all_ops, "kernel" if analysis.devices else "op")
    profiler_ms = min(analysis.profiler_ms, small.overhead_ms)
    yield Finding(
        rule=RULE.id,
        severity=overhead_severity(analysis, small.overhead_ms - profiler_ms, SMALL_OPS_PERCENT),
        evidence=f"{small.count:,.0f} of a step's {ops} take "
        f"under {small.limit_us:.0f} µs. With the gaps between launches they cost {duration(small.overhead_ms)}."
        + profiler_note(profiler_ms),
        advice=f"Fuse them with {COMPILE_STEP[analysis.framework]}, replace Python loops by whole-tensor ops, "
        "or use a larger batch.",
        max_saving_ms=round(small.overhead_ms - profiler_ms, 3),
    )


RULE = ProfileRule(
    id="small-kernels",
    title="Many tiny ops",
    part="host",
    check=check,
    order=50,
)
