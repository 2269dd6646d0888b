"""The training loop waits for its batches."""

from collections.abc import Iterator

from stepsight.bottlenecks.analysis import INPUT_WAIT_PERCENT
from stepsight.bottlenecks.input_advice import advice_without_stage, explain_stage
from stepsight.bottlenecks.profile_rule import ProfileContext, ProfileRule
from stepsight.model.finding import Finding
from stepsight.model.units import duration

# Handing a ready batch over takes a few tenths of a millisecond, which is a large share of a tiny step.
WARNING_MS = 1.0


def needs(context: ProfileContext) -> str | None:
    if context.analysis.has_fetch_events:
        return None
    return "No fetch was traced, so any wait for data counts as host time. `stepsight.profile` traces fetches."


def check(context: ProfileContext) -> Iterator[Finding]:
    analysis = context.analysis
    if analysis.percent("input") < INPUT_WAIT_PERCENT:
        return
    wait_ms, slow = analysis.ms("input"), analysis.bottleneck
    evidence = f"The loop waits {duration(wait_ms)} a step for its batch ({analysis.percent('input'):.0f}%)."
    exposed_ms = wait_ms - analysis.overlapped_input_ms
    if 100 * exposed_ms < INPUT_WAIT_PERCENT / 2 * analysis.step_ms:
        yield Finding(
            rule=RULE.id,
            severity="info",
            evidence=f"{evidence} Earlier steps are still computing meanwhile, so little is lost.",
            advice="Nothing to change until the model gets faster.",
            max_saving_ms=round(exposed_ms, 3),
        )
        return
    cause, advice = explain_stage(analysis, slow) if slow else ("", advice_without_stage(analysis))
    yield Finding(
        rule=RULE.id,
        severity="warning" if wait_ms >= WARNING_MS or analysis.verdict == "input" else "info",
        evidence=f"{evidence} {cause}".strip(),
        advice=advice,
        source=slow.stage.source if slow else None,
        max_saving_ms=round(exposed_ms, 3),
    )


RULE = ProfileRule(
    id="input-wait",
    title="The loop waits for data",
    part="input",
    needs=needs,
    check=check,
    order=10,
    untraced_part="host",
)
