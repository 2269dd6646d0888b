"""Python's garbage collector takes much of the run."""

from collections.abc import Iterator

from stepsight.model.finding import Finding
from stepsight.model.run_record import source_of
from stepsight.whole_run.run_rule import RunContext, RunRule, named, needs_samples

FREEZE = (
    "Each full collection visits every object that is alive. Call `gc.freeze()` once your data is loaded, and keep "
    "large collections in arrays rather than in lists of objects."
)
MIN_COLLECTIONS = 3


def check(context: RunContext) -> Iterator[Finding]:
    cost = context.account.cost("gc")
    places = cost.by_source()
    if not context.is_worth_mentioning(cost.seconds) or sum(one.occurrences for one in places) < MIN_COLLECTIONS:
        return
    frame, evidence, advice = places[0].main.frame, f"Garbage collection takes {context.takes(cost.seconds)}.", FREEZE
    assert frame
    if frame.call == "gc.collect":
        evidence += f" {named(frame)} runs it, {context.how_often(places[0])}."
        advice = (
            "Remove the call, or make it once an epoch. Tensors are freed without it, "
            "as soon as nothing refers to them."
        )
    elif places[0].seconds >= cost.seconds / 2:
        evidence += f" Mostly, {named(frame)} sets it off by making many objects."
        advice = f"Make fewer objects at {frame.source}. {FREEZE}"
    else:
        frame = None
    yield context.finding(RULE.id, context.severity(cost.seconds), evidence, advice, source_of(frame), cost.seconds)


RULE = RunRule(
    id="garbage-collection",
    title="Garbage collection takes much of the run",
    part="gc",
    check=check,
    needs=needs_samples,
)
