"""A job's entry in the report, and the sentence that sums it up."""

from stepsight.model.finding import Finding
from stepsight.model.report import CostlyLine, Rank, Stage, WholeRun
from stepsight.model.run_record import ANOMALY_DETECTION, MEASURABLE_S, PHASES, PYTHON, Phase, source_of
from stepsight.model.units import duration
from stepsight.whole_run.account import Account
from stepsight.whole_run.job import RecordedJob

LISTED_LINES = 20
# A line under this share of the run has too few samples for its figure to mean much.
SMALLEST_LINE_SHARE = 0.005
# Below this, one pause decides the shares, and there are only a few dozen samples.
SHORTEST_TRAINING_S = 0.4
OVERHEAD_BOUND_SHARE = 0.5
# A stage that causes less of the step than this is not called slow, even if it is the slowest.
SLOW_STAGE_SHARE = 0.05
SENTENCES: dict[Phase, str] = {
    "input": "Input-bound: {share} of training goes to getting batches",
    "compile": "Compile-bound: {share} of training goes to tracing and compiling",
    "step": "Compute-bound: {share} of training goes to the model's own steps",
    "evaluation": "Evaluation takes {share} of training",
    "checkpoint": "Checkpoints take {share} of training",
    "gc": "Garbage collection takes {share} of training",
    "host": "Host-bound: {share} of training goes to Python between the steps",
}
ASIDES: dict[Phase, str] = {
    "input": "getting batches",
    "compile": "compiling",
    "evaluation": "evaluation",
    "checkpoint": "checkpoints",
    "gc": "garbage collection",
    "host": "Python between the steps",
}


def summarise(job: RecordedJob, run: str, findings: list[tuple[Phase | None, Finding]]) -> WholeRun:
    """`findings` come largest saving first, each with its phase. One about `step` is a trace's, on overhead."""
    account, record = job.lead, job.lead.record
    states = {one.record.state for one in job.accounts}
    state = next(one for one in ("running", "killed", "failed", "finished") if one in states)
    return WholeRun(
        run=run,
        job=job.id,
        script=record.script,
        framework={"torch": "pytorch"}.get(record.framework or "", record.framework),
        started=min(one.record.started for one in job.accounts),
        state=state,
        finished=state == "finished",
        summary=_sentence(job, findings),
        seconds=round(record.seconds, 3),
        training_s=round(account.training_s, 3),
        steps=record.steps,
        step_ms=round(account.per_step_ms(account.training_s), 3),
        peak_memory_bytes=max(one.record.peak_memory_bytes for one in job.accounts),
        phases_s=_rounded(account),
        lines=costly_lines(account)[:LISTED_LINES],
        pipeline=_stages(account),
        ranks=[
            Rank(
                name=job.name_of(one),
                host=one.record.host,
                steps=one.record.steps,
                seconds=round(one.record.seconds, 3),
                training_s=round(one.training_s, 3),
                phases_s=_rounded(one),
                peak_memory_bytes=one.record.peak_memory_bytes,
            )
            for one in job.accounts
        ],
        straggler=job.name_of(job.straggler) if job.straggler else None,
        is_optimized=record.is_optimized,
        optimizations=record.optimizations,
        exception=next(filter(None, (one.record.exception for one in job.accounts)), None),
        mistaken_lines={source: text for one in job.accounts for source, text in one.record.mistaken_lines.items()},
    )


def costly_lines(account: Account) -> list[CostlyLine]:
    """Those of start-up come last, since they are paid once."""
    costs = account.lines.split_by(lambda line: line.frame and (line.frame.source, line.phase))
    return [
        CostlyLine(
            source=frame.source,
            function=frame.function.split(".<locals>.<")[0],
            phase=cost.main.phase,
            seconds=round(cost.seconds, 3),
            text=frame.text,
        )
        for cost in sorted(costs, key=lambda cost: cost.main.phase == "startup")
        if (frame := cost.main.frame) and cost.seconds >= SMALLEST_LINE_SHARE * account.training_s
    ]


def _rounded(account: Account) -> dict[str, float]:
    return {phase: round(account.phases_s[phase], 3) for phase in PHASES}


def _stages(account: Account) -> list[Stage]:
    loader = account.record.loader
    order = {"worker start": 0, "sampler": 1, "__getitem__": 2, "collate": 4, "hand-over": 5}
    stages = sorted(account.record.stages, key=lambda one: (order.get(one.name, 3), one.frame.line if one.frame else 0))
    return [
        Stage(
            kind=loader.kind if loader else "DataLoader",
            position=place,
            name=stage.name,
            source=source_of(stage.frame),
            inputs=[place - 1] if place else [],
            wait_ms=round(account.per_step_ms(stage.wait_s), 3),
            busy_ms=round(account.per_step_ms(stage.busy_s), 3),
            parallelism=loader.workers or None if loader else None,
            python=True,
        )
        for place, stage in enumerate(stages)
    ]


def _sentence(job: RecordedJob, findings: list[tuple[Phase | None, Finding]]) -> str:
    account, record = job.lead, job.lead.record
    if not account.steps:
        return f"No step has been completed in {duration(1000 * record.seconds)}."
    if account.training_s < MEASURABLE_S:
        return "Training was too short to measure."
    if account.training_s < SHORTEST_TRAINING_S:
        return f"Training took only {duration(1000 * account.training_s)}, which is too short to judge."
    shares = {phase: account.share(account.training_phase_s(phase)) for phase in SENTENCES}
    warned = [(phase, finding) for phase, finding in findings if finding.severity != "info" and phase]
    largest = max(shares, key=shares.__getitem__)
    if not record.trains:
        return (
            f"No gradient or update was seen, so this may not be training. {_plain_sentence(account, largest, shares)}."
        )
    sentence = _plain_sentence(account, largest, shares)
    if largest == "compile" and not any(phase == "compile" for phase, _ in warned):
        # A first compilation is paid once, however much of a short run it takes.
        if (evaluation := account.cost("evaluation")).occurrences >= 2:
            # A model is compiled again for its first evaluation.
            shares["compile"] += shares["evaluation"] - (recurring := account.share(evaluation.recurring_s))
            shares["evaluation"] = recurring
        rest = 1 - shares.pop("compile")
        largest = max(shares, key=shares.__getitem__)
        sentence = _plain_sentence(account, largest, {largest: shares[largest] / max(rest, 1e-9)})
        sentence = sentence.replace("of training", "of training, apart from compiling once,").removesuffix(",")
    if warned and warned[0][0] == largest == "step" and (saving_s := warned[0][1].max_saving_s):
        # The clock cannot see between the ops of a step, and would call any loop that Python holds back compute-bound.
        overhead = min(saving_s / account.phases_s["step"], 1)
        sentence += f", but up to {overhead:.0%} of that is overhead around their ops"
        if overhead >= OVERHEAD_BOUND_SHARE:
            sentence = sentence.replace("Compute-bound", "Host-bound")
    elif warned and largest == "step" and (python := _share_of_python(account)) >= OVERHEAD_BOUND_SHARE:
        sentence = f"Host-bound: {python:.0%} of training goes to plain Python inside the steps"
    elif warned and (phase := warned[0][0]) != largest and phase in ASIDES and shares.get(phase, 0) >= 0.1:
        sentence += f", but {shares[phase]:.0%} goes to {ASIDES[phase]}"
    elif warned and warned[0][0] != largest and (saving_s := warned[0][1].max_saving_s):
        sentence += f", but {account.share(saving_s):.0%} of training could be saved"
    if warned and warned[0][1].source:
        sentence += f" (see {warned[0][1].source})"
    return f"{sentence}." + (f" The other ranks wait for {job.name_of(job.straggler)}." if job.straggler else "")


def _share_of_python(account: Account) -> float:
    return account.share(account.cost("step").where(lambda line: line.stage in (PYTHON, ANOMALY_DETECTION)).seconds)


def _plain_sentence(account: Account, phase: Phase, shares: dict[Phase, float]) -> str:
    if phase == "step" and not account.record.is_sampled:
        return (
            f"Getting batches takes {account.share(account.phases_s['input']):.0%} of training; the rest "
            "could not be sampled"
        )
    return SENTENCES[phase].format(share=f"{shares[phase]:.0%}")
