"""A line of the user's takes much of the run, and is neither the model nor the data."""

import re
from collections.abc import Iterator

from stepsight.model import run_record
from stepsight.model.finding import Finding
from stepsight.whole_run.account import LineGroup
from stepsight.whole_run.run_rule import HIDDEN_BY_DEVICE, RunContext, RunRule, named, needs_samples

MAX_LINES = 3
# Several lines that are each too cheap to name are reported together from this share of training.
SPREAD_SHARE = 0.25
# A library's own loop needs up to a few milliseconds for each step, and the user can do little about that.
LIBRARY_LOOP_MS = 5.0
# By what the line calls.
ADVICE = [
    (r"sleep$", "The loop only waits here. Remove the wait, or move what it stands for to a background thread."),
    (r"requests\.|urlopen|upload|subprocess\.|os\.system|shutil\.", "Do this in a background thread, or less often."),
    (
        r"add_(histogram|image|figure|embedding)s?|summary\.|savefig|plt\.",
        "Log this less often, such as once an epoch.",
    ),
    (
        r"print$|\.(log|info|write|flush|add_scalars?)$|^wandb|^mlflow|^tensorboard|^logging",
        "Log every so many steps, and not in each.",
    ),
    (r"deepcopy|state_dict|\.clone$", "Copy less often, or update one copy in place."),
    (r"empty_cache$", "Remove this call. The allocator reuses its cache by itself, and refilling it is slow."),
    (r"^torchmetrics|^sklearn", "Collect the metric's inputs in each step, and compute it once an epoch."),
]
GENERAL_ADVICE = (
    "The next update does not need its result. Run it every so many steps or in the background, or make it cheaper."
)
FIT_ADVICE = "Call `fit` once for all epochs, and move the work between the calls into a callback."
INSIDE_STEP_ADVICE = (
    "It runs plain Python inside the step. Write it with the framework's own ops, or compute it beforehand."
)


def check(context: RunContext) -> Iterator[Finding]:
    account = context.account
    yield from _anomaly_detection(context)
    candidates = account.lines.where(lambda line: line.phase == "host" or line.stage == run_record.PYTHON)
    lines = [
        one
        for one in candidates.split_by(lambda line: line.frame and (line.frame.source, line.library, line.in_library))
        if one.occurrences >= 2 and not (one.main.in_library and _is_loop_overhead(context, one))
    ]
    slow = [one for one in lines[:MAX_LINES] if context.is_worth_mentioning(one.seconds)]
    for cost in slow:
        yield _finding(context, cost, cost.seconds, "")
    seconds = sum(one.seconds for one in lines)
    if not slow and context.is_worth_mentioning(seconds, SPREAD_SHARE):
        others = ", ".join(one.main.frame.source for one in lines[1:5] if one.main.frame)
        yield _finding(
            context, lines[0], seconds, f" With {others} and other such lines, it is {context.takes(seconds)}."
        )


def _anomaly_detection(context: RunContext) -> Iterator[Finding]:
    """Its cost is spread over the model's lines, and the line to change is the one that turns it on."""
    cost = context.account.cost("step").where(lambda line: line.stage == run_record.ANOMALY_DETECTION)
    if context.is_worth_mentioning(cost.seconds):
        yield context.finding(
            RULE.id,
            context.severity(cost.seconds),
            f"PyTorch's anomaly detection records a traceback for every op, which takes {context.takes(cost.seconds)}.",
            "Turn it off once you have found your NaN.",
            run_record.source_of(context.setting("set_detect_anomaly", "detect_anomaly") or cost.main.frame),
            cost.seconds,
        )


def _is_loop_overhead(context: RunContext, cost: LineGroup) -> bool:
    return not cost.main.library and context.account.per_step_ms(cost.seconds) < LIBRARY_LOOP_MS


def _is_fit(context: RunContext, frame: run_record.Frame) -> bool:
    """That of the model which trains, and not of one from scikit-learn."""
    steps = context.account.cost("step").where(lambda line: line.frame == frame)
    return frame.call.endswith(".fit") and steps.seconds > 0


def _finding(context: RunContext, cost: LineGroup, seconds: float, more: str) -> Finding:
    line = cost.main
    assert line.frame
    what, advice = named(line.frame), GENERAL_ADVICE if line.phase == "host" else INSIDE_STEP_ADVICE
    if line.in_library:
        what = (
            f"`{line.library}`, under {what},"
            if line.library
            else f"The library's own work between steps, under {what},"
        )
        advice = "Log less often, and remove callbacks that you do not need. The Run page's flame graph shows which."
    advice = next((text for call, text in ADVICE if re.search(call, line.library or line.frame.call)), advice)
    if not line.in_library and _is_fit(context, line.frame):
        what, advice = f"Beginning and ending each call of {what}", FIT_ADVICE
    evidence = f"{what} takes {context.takes(cost.seconds)}, {context.how_often(cost)}.{more}"
    severity = context.severity(seconds)
    # Work that is spread over all steps is in the trace too.
    if (
        context.keeps_device_busy
        and context.profile
        and 1000 * cost.seconds / cost.occurrences < context.profile.step_ms
    ):
        severity, evidence = "info", evidence + HIDDEN_BY_DEVICE
    return context.finding(RULE.id, severity, evidence, advice, line.frame.source, seconds)


RULE = RunRule(id="slow-line", title="One line takes much of the run", part="host", check=check, needs=needs_samples)
