"""Each epoch waits for a DataLoader's workers to start."""

from collections.abc import Iterator

from stepsight.model import run_record
from stepsight.model.finding import Finding
from stepsight.model.units import duration
from stepsight.whole_run.run_rule import RunContext, RunRule, named, needs_samples

PERSIST = (
    "Pass `persistent_workers=True`, so that the workers start once. Do not if you change the dataset between epochs, "
    "which such workers would not see. They also keep their random state, so a seeded run draws other numbers."
)
NEW_LOADERS = "The workers persist, so the loader must be built anew each time. Build it once, outside the loop."


def check(context: RunContext) -> Iterator[Finding]:
    account, loader = context.account, context.account.record.loader
    cost = account.cost("input").where(lambda line: line.stage == run_record.WORKER_START)
    if not context.is_worth_mentioning(cost.seconds):
        return
    # An epoch's workers stop after its last step and start before the next one, so both count in one step.
    times = cost.occurrences
    evidence = f"Starting and stopping the DataLoader's workers takes {context.takes(cost.seconds)}"
    built_at = context.setting("DataLoader")
    source = (loader and loader.source) or (built_at and built_at.source) or None
    if times < 3 and cost.repeated_s < cost.seconds / 3:
        yield context.finding(RULE.id, "info", f"{evidence}, once.", "Keep the dataset's set-up light.", source, None)
        return
    evidence += f", {times} times, {duration(1000 * cost.seconds / times)} each."
    own = cost.where(lambda line: line.in_worker).by_source()
    if own and (line := own[0].main.frame) and own[0].seconds >= cost.seconds / 3:
        evidence += f" {own[0].seconds / cost.seconds:.0%} of that is {named(line)}."
        source = source or line.source
    advice = NEW_LOADERS if loader and loader.persistent else PERSIST
    saving_s = cost.seconds * (times - 1) / times
    yield context.finding(RULE.id, context.severity(cost.seconds), evidence, advice, source, saving_s)


RULE = RunRule(id="worker-start", title="Workers start in every epoch", part="input", check=check, needs=needs_samples)
