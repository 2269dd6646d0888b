"""The training thread is ready to run, but other work has the cores."""

from collections.abc import Iterator

from stepsight.model.finding import Finding
from stepsight.whole_run.run_rule import RunContext, RunRule

# Judgements: the share of the time that the thread must spend waiting for a core, and the cores that others must use.
WAITING_SHARE, FOREIGN_CORES = 0.2, 0.5


def check(context: RunContext) -> Iterator[Finding]:
    account = context.account
    crowded = [interval for interval in account.training if interval.usage.other_cpu_cores >= FOREIGN_CORES]
    waited_s = sum(interval.usage.cpu_wait * (interval.seconds - interval.overhead_s) for interval in crowded)
    if not context.is_worth_mentioning(waited_s, WAITING_SHARE):
        return
    seconds = sum(interval.seconds for interval in crowded)
    others = sum(interval.usage.other_cpu_cores * interval.seconds for interval in crowded) / seconds
    evidence = (
        f"The training thread waited for a core for {context.takes(waited_s)}, while other programs used "
        f"{others:.1f} of the {account.record.cores:.0f} cores. That makes every other figure here larger too."
    )
    advice = (
        "Stop the other programs or give this job cores of its own, with `taskset` or your scheduler. "
        "Then measure again."
    )
    yield context.finding(RULE.id, "warning", evidence, advice, None, waited_s)


RULE = RunRule(id="busy-machine", title="Other programs take the cores", part=None, check=check)
