"""`transfer`, `collective` and `straggler`: time that goes to moving data, and to waiting for other hosts."""

from stepsight.bottlenecks.analysis import Analysis
from stepsight.bottlenecks.hosts import Straggler
from stepsight.model.finding import Finding
from stepsight.model.units import duration

TRANSFER_PERCENT = 10.0
COLLECTIVE_PERCENT = 20.0

OVERLAP_COPIES = {
    "tensorflow": "End the pipeline with `tf.data.experimental.prefetch_to_device`",
    "jax": "Call `jax.device_put` on the next batch before the step",
    "pytorch": "Use `pin_memory=True` with `.to(device, non_blocking=True)`",
}
MEND_STRAGGLER = {
    "input": "Mend its input, or check that the data is sharded evenly and its storage is as fast as the others'.",
    "compute": "Give it no more work than the others (batch sizes, sequence lengths), or check for a throttled device.",
    "compile": "Find out why it alone compiles: it probably sees other shapes.",
    "transfer": "Check what it copies that the others do not, and its link to the device.",
}


def transfer(analysis: Analysis) -> Finding | None:
    if analysis.percent("transfer") < TRANSFER_PERCENT:
        return None
    return Finding(
        rule="transfer",
        severity="warning",
        evidence=f"For {duration(analysis.ms('transfer'))} a step ({analysis.percent('transfer'):.0f}%) "
        "the accelerator only copies memory.",
        advice=f"{OVERLAP_COPIES[analysis.framework]}, send small dtypes and convert them on the device, "
        "and read results back less often.",
        max_saving_ms=round(analysis.ms("transfer"), 3),
    )


def collective(analysis: Analysis) -> Finding | None:
    if analysis.percent("collective") < COLLECTIVE_PERCENT:
        return None
    return Finding(
        rule="collective",
        severity="warning",
        evidence=f"{duration(analysis.ms('collective'))} a step ({analysis.percent('collective'):.0f}%) goes to "
        f"collectives{' that no compute overlaps' if analysis.devices else ''}, waiting for other ranks included.",
        advice="Exchange less or less often: accumulate gradients over several batches, send them in 16 bits, or "
        "use a larger batch. Profile every rank to rule out a straggler.",
        max_saving_ms=round(analysis.ms("collective"), 3),
    )


def straggler(late: Straggler) -> Finding:
    return Finding(
        rule="straggler",
        severity="warning",
        evidence=f"The other hosts wait {duration(late.others_wait_ms)} a step for {late.analysis.host}. It spends "
        f"{duration(late.cause_ms)} on {late.cause}, where they spend {duration(late.others_cause_ms)}.",
        advice=MEND_STRAGGLER.get(
            late.cause, "Look for work that only this rank does, such as logging or saving, and for other processes."
        ),
        max_saving_ms=round(min(late.others_wait_ms, late.analysis.step_ms), 3),
    )
