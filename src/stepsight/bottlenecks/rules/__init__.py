"""The profile rules. Each reads an Analysis and gives findings."""

from collections.abc import Iterator

from stepsight.bottlenecks.analysis import Analysis
from stepsight.bottlenecks.hosts import Straggler
from stepsight.bottlenecks.rules import buffer_fill, communication, input_wait, overhead, uneven_steps
from stepsight.model.finding import Finding

RULES = (
    input_wait.input_wait,
    buffer_fill.buffer_fill,
    overhead.retracing,
    overhead.host_bound,
    overhead.small_kernels,
    communication.transfer,
    communication.collective,
    uneven_steps.warm_up,
    uneven_steps.step_outlier,
)


def apply(analysis: Analysis, straggler: Straggler | None) -> list[Finding]:
    """The one that could save most comes first."""
    found = [rule(analysis) for rule in RULES] + [communication.straggler(straggler) if straggler else None]
    return sorted(filter(None, found), key=lambda finding: -(finding.max_saving_ms or 0))


def lacking_data(analysis: Analysis) -> Iterator[tuple[str, str]]:
    if not analysis.sees_fetches:
        yield "input-wait", "No fetch was traced, so any wait for data counts as host. `stepsight.profile` marks them."
    if not (analysis.notes and analysis.notes.warmup_fetch_ms):
        yield "buffer-fill", "The first fetch was not timed. Capture with Stepsight."
    if len(analysis.numbers) < uneven_steps.MIN_STEPS:
        for rule in ("warm-up", "step-outlier"):
            yield rule, f"It takes {uneven_steps.MIN_STEPS} steps to tell which are unusual."
