"""One rank is late to every step, and the others wait for it."""

from collections.abc import Iterator

from stepsight.model.finding import Finding
from stepsight.model.run_record import Phase, source_of
from stepsight.model.units import duration
from stepsight.whole_run.run_rule import RunContext, RunRule, named

OUTSIDE_STEP: tuple[Phase, ...] = ("input", "compile", "evaluation", "checkpoint", "gc", "host")


def check(context: RunContext) -> Iterator[Finding]:
    job, late = context.job, context.job.straggler
    if late is None:
        return
    other = max((one for one in job.accounts if one is not late), key=lambda one: one.phases_s["step"])
    extra = {one: late.per_step_ms(late.phases_s[one]) - other.per_step_ms(other.phases_s[one]) for one in OUTSIDE_STEP}
    phase, name = max(extra, key=extra.__getitem__), job.name_of(late)
    waited_s = min(job.wait_for(late), late.training_phase_s(phase))
    evidence = (
        f"The other ranks wait for {name} for {context.takes(job.wait_for(late))}. "
        f"It spends {duration(extra[phase])} a step more in `{phase}` than {job.name_of(other)} does."
    )
    lines = late.cost(phase).by_source()
    line = lines[0].main.frame if lines and lines[0].seconds >= late.phases_s[phase] / 3 else None
    if line:
        evidence += f" Most of that is {named(line)}."
    advice = f"Every rank waits for what {name} does alone. Share that work out evenly, or move it to the background."
    if phase == "input":
        advice = (
            f"Check that {name} gets no larger or slower samples than the others, "
            "and that its disk and cores are as free."
        )
    yield context.finding(RULE.id, "warning", evidence, advice, source_of(line), waited_s)


def needs(context: RunContext) -> str | None:
    found, expected = len(context.job.accounts), context.account.record.world_size
    if found < expected and context.account.record.is_whole_process:
        return f"This folder has only {found} of the job's {expected} ranks, and the slowest may be missing."
    return None


RULE = RunRule(
    id="straggler",
    title="One rank holds up the others",
    part=None,
    check=check,
    needs=needs,
    runs_on_partial_data=True,
    is_symptom=True,
)
