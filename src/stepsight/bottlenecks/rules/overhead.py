"""`retracing`, `host-bound` and `small-kernels`: time that goes to neither the data nor the model."""

import numpy as np

from stepsight.bottlenecks.analysis import Analysis
from stepsight.model.finding import Finding, Severity
from stepsight.model.trace import Indices
from stepsight.model.units import counted, duration

MIN_COMPILE_MS = 1.0
RETRACING_PERCENT = 5.0
# Any loop spends a millisecond or two in Python, which is a large share only of a step too short to matter.
HOST_PERCENT, HOST_MS = 35.0, 3.0
SMALL_OPS_PER_STEP, SMALL_OPS_PERCENT = 200, 25.0

TELL_LOADING_APART = "Capture with `stepsight.profile(batches, ...)`, which times the wait for any source."
STOP_RETRACING = {
    "tensorflow": "Pass tensors, not Python numbers; keep shapes fixed or give an `input_signature`; "
    "and make the `tf.function` once, outside the loop.",
    "jax": "Keep shapes and static arguments fixed (pad batches to a few sizes), and call `jax.jit` once, "
    "outside the loop. `JAX_EXPLAIN_CACHE_MISSES=1` says what changed.",
    "pytorch": "Keep shapes fixed or compile with `dynamic=True`, and pass changing numbers as tensors. "
    "`TORCH_LOGS=recompiles` says what changed.",
}
COMPILE_STEP = {
    "tensorflow": "`tf.function(jit_compile=True)`",
    "jax": "one `jax.jit`",
    "pytorch": "`torch.compile`",
}


def compiling_steps(analysis: Analysis) -> Indices:
    return np.flatnonzero(analysis.parts_ms["compile"] >= MIN_COMPILE_MS)


def is_first_compile(analysis: Analysis) -> bool:
    """TensorFlow traces a function that makes variables twice, so the first two steps of many may both compile."""
    steps = compiling_steps(analysis)
    return bool(len(steps)) and steps[0] == 0 and steps[-1] < (2 if len(analysis.numbers) >= 4 else 1)


def retracing(analysis: Analysis) -> Finding | None:
    steps = compiling_steps(analysis)
    if not len(steps) or is_first_compile(analysis):
        return None
    what = " and ".join(f"`{name}`" for name in analysis.retraced) or "Code"
    return Finding(
        rule="retracing",
        severity="warning" if analysis.percent("compile") >= RETRACING_PERCENT else "info",
        evidence=f"{what} was traced or compiled in {len(steps)} of {counted(len(analysis.numbers), 'step')}, "
        f"for {duration(analysis.ms('compile'))} a step ({analysis.percent('compile'):.0f}%).",
        advice=STOP_RETRACING[analysis.framework],
        step_range=(analysis.numbers[steps[0]], analysis.numbers[steps[-1]]),
        max_saving_ms=round(analysis.ms("compile"), 3),
    )


def host_bound(analysis: Analysis) -> Finding | None:
    # One slow step is an outlier, not a habit.
    usual_ms = float(np.median(analysis.parts_ms["host"]))
    is_usual = 100 * usual_ms >= HOST_PERCENT * np.median(analysis.steps_ms)
    if analysis.percent("host") < HOST_PERCENT or not is_usual:
        return None
    idle = "the accelerator idles" if analysis.devices else "no op runs"
    evidence = f"For {duration(analysis.ms('host'))} a step ({analysis.percent('host'):.0f}%) {idle}"
    evidence += " and no batch is awaited." if analysis.sees_fetches else "; this may include loading data."
    if analysis.idle_in:
        evidence += f" {duration(analysis.idle_in[1])} of it is in `{analysis.idle_in[0]}`."
    # On a CPU, some of the profiler's cost falls inside the ops.
    share = 1 if analysis.devices else analysis.ms("host") / (analysis.ms("host") + analysis.ms("compute"))
    recording_ms = share * analysis.profiler_ms
    first = "Take" if analysis.sees_fetches else f"{TELL_LOADING_APART} If it is not loading, take"
    return Finding(
        rule="host-bound",
        severity=_severity(analysis, usual_ms - recording_ms, HOST_PERCENT),
        evidence=evidence + _about_profiler(recording_ms),
        advice=f"{first} Python work out of the step: log and read values back only every so many steps, "
        f"put the rest under {COMPILE_STEP[analysis.framework]}, or use a larger batch.",
        max_saving_ms=round(analysis.ms("host") - recording_ms, 3),
    )


def small_kernels(analysis: Analysis) -> Finding | None:
    small = analysis.small_ops
    is_costly = 100 * small.overhead_ms >= SMALL_OPS_PERCENT * analysis.step_ms
    if small.count < max(SMALL_OPS_PER_STEP, small.of / 2) or not is_costly:
        return None
    recording_ms = min(analysis.profiler_ms, small.overhead_ms)
    return Finding(
        rule="small-kernels",
        severity=_severity(analysis, small.overhead_ms - recording_ms, SMALL_OPS_PERCENT),
        evidence=f"{small.count:,.0f} of a step's {counted(small.of, 'kernel' if analysis.devices else 'op')} take "
        f"under {small.limit_us:.0f} µs. With the gaps between launches they cost {duration(small.overhead_ms)}."
        + _about_profiler(recording_ms),
        advice=f"Fuse them with {COMPILE_STEP[analysis.framework]}, replace Python loops by whole-tensor ops, "
        "or use a larger batch.",
        max_saving_ms=round(small.overhead_ms - recording_ms, 3),
    )


def _severity(analysis: Analysis, plain_ms: float, least_percent: float) -> Severity:
    """By what is left of a cost when nothing is recorded."""
    is_share = not analysis.profiler_ms or 100 * plain_ms >= least_percent * (analysis.step_ms - analysis.profiler_ms)
    return "warning" if plain_ms >= HOST_MS and is_share else "info"


def _about_profiler(recording_ms: float) -> str:
    return f" About {duration(recording_ms)} of that is the profiler's own cost." if recording_ms else ""
