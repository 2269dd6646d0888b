"""Much of a step goes to collectives, such as all-reduce, that no compute overlaps."""

from collections.abc import Iterator

from stepsight.bottlenecks.profile_rule import ProfileContext, ProfileRule
from stepsight.model.finding import Finding
from stepsight.model.units import duration

# A judgement: all distributed training communicates, so the threshold is twice that for input waits.
COLLECTIVE_PERCENT = 20.0

EXCHANGE_LESS = "accumulate gradients over several batches, send them in 16 bits, or use a larger batch"


def check(context: ProfileContext) -> Iterator[Finding]:
    analysis, job = context.analysis, context.job
    if analysis.percent("collective") < COLLECTIVE_PERCENT:
        return
    advice = f"Exchange less or less often: {EXCHANGE_LESS}."
    if job.missing:
        advice = f"Capture all {job.size} ranks first, since this may be a wait for one that is missing. If it is not, "
        advice += f"{EXCHANGE_LESS}."
    elif len(job.hosts) == 1:
        advice += " Profile every rank to rule out a straggler."
    yield Finding(
        rule=RULE.id,
        severity="warning",
        evidence=f"{duration(analysis.ms('collective'))} a step ({analysis.percent('collective'):.0f}%) goes to "
        f"collectives{' that no compute overlaps' if analysis.devices else ''}, waiting for other ranks included.",
        advice=advice,
        max_saving_ms=round(analysis.ms("collective"), 3),
    )


RULE = ProfileRule(
    id="collective",
    title="Communication holds up the step",
    part="collective",
    check=check,
    order=90,
    confused_by_straggler=True,
)
