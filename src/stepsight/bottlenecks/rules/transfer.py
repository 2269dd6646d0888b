"""The accelerator spends much of a step copying memory, with no compute to overlap it."""

from collections.abc import Iterator

from stepsight.bottlenecks.profile_rule import ProfileContext, ProfileRule
from stepsight.model.finding import Finding
from stepsight.model.units import duration

# A judgement, equal to the threshold for input waits: both are costs that overlapping can hide.
TRANSFER_PERCENT = 10.0

OVERLAP_COPIES = {
    "tensorflow": "End the pipeline with `tf.data.experimental.prefetch_to_device`",
    "jax": "Call `jax.device_put` on the next batch before the step",
    "pytorch": "Use `pin_memory=True` with `.to(device, non_blocking=True)`",
}


def check(context: ProfileContext) -> Iterator[Finding]:
    analysis = context.analysis
    if analysis.percent("transfer") < TRANSFER_PERCENT:
        return
    yield Finding(
        rule=RULE.id,
        severity="warning",
        evidence=f"For {duration(analysis.ms('transfer'))} a step ({analysis.percent('transfer'):.0f}%) "
        "the accelerator only copies memory.",
        advice=f"{OVERLAP_COPIES[analysis.framework]}, send small dtypes and convert them on the device, "
        "and read results back less often.",
        max_saving_ms=round(analysis.ms("transfer"), 3),
    )


RULE = ProfileRule(
    id="transfer",
    title="Memory copies hold up the device",
    part="transfer",
    check=check,
    order=60,
)
