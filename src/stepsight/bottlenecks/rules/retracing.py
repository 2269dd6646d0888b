"""Steps after the first trace or compile code again."""

from collections.abc import Iterator

from stepsight.bottlenecks.profile_rule import ProfileContext, ProfileRule
from stepsight.bottlenecks.unusual_steps import (
    compiling_steps,
    is_first_compile,
)
from stepsight.model.finding import Finding
from stepsight.model.units import counted, duration

# A judgement: below this share of the step, the odd recompilation is not worth a warning.
RETRACING_PERCENT = 5.0

STOP_RETRACING = {
    "tensorflow": "Pass tensors, not Python numbers; keep shapes fixed or give an `input_signature`; "
    "and make the `tf.function` once, outside the loop.",
    "jax": "Keep shapes and static arguments fixed (pad batches to a few sizes), and call `jax.jit` once, "
    "outside the loop. `JAX_EXPLAIN_CACHE_MISSES=1` says what changed.",
    "pytorch": "Keep shapes fixed or compile with `dynamic=True`, and pass changing numbers as tensors. "
    "`TORCH_LOGS=recompiles` says what changed.",
}


def check(context: ProfileContext) -> Iterator[Finding]:
    analysis = context.analysis
    steps = compiling_steps(analysis)
    if not len(steps) or is_first_compile(analysis):
        return
    what = " and ".join(f"`{name}`" for name in analysis.retraced) or "Code"
    yield Finding(
        rule=RULE.id,
        severity="warning" if analysis.percent("compile") >= RETRACING_PERCENT else "info",
        evidence=f"{what} was traced or compiled in {len(steps)} of {counted(len(analysis.numbers), 'step')}, "
        f"for {duration(analysis.ms('compile'))} a step ({analysis.percent('compile'):.0f}%).",
        advice=STOP_RETRACING[analysis.framework],
        step_range=(analysis.numbers[steps[0]], analysis.numbers[steps[-1]]),
        max_saving_ms=round(analysis.ms("compile"), 3),
    )


RULE = ProfileRule(
    id="retracing",
    title="Code is compiled again and again",
    part="compile",
    check=check,
    order=30,
)
