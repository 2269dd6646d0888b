"""The sentences that the terminal and the pages share."""

import re
import time

from stepsight.bottlenecks.profile_rule import profile_rule
from stepsight.model.finding import Finding
from stepsight.model.kernels import KERNEL_CLASSES, MATRIX_CLASSES
from stepsight.model.report import UNKNOWN, Profile, WholeRun
from stepsight.model.run_record import MEASURABLE_S, SILENT_AFTER_S
from stepsight.model.stage_kinds import located
from stepsight.model.units import counted, duration, file_size, seconds_text
from stepsight.report.difference import Difference

FRAMEWORKS = {"tensorflow": "TensorFlow", "jax": "JAX", "pytorch": "PyTorch"}
RUN_STATES = {"running": "still running", "failed": "failed", "killed": "killed"}
LAST_DATE = 1e11
SAME_SHARE_POINTS = 3
VERDICTS = {
    "input": "Input-bound: {share} of each {step} step is spent waiting for data",
    "host": "Host-bound: {share} of each {step} step goes to Python and other host work",
    "compile": "Compile-bound: {share} of each {step} step goes to tracing and compiling",
    "compute": "Compute-bound: {share} of each {step} step goes to the model's own ops",
    "transfer": "Transfer-bound: {share} of each {step} step goes to copying memory",
    "collective": "Communication-bound: {share} of each {step} step goes to collectives",
    "stall": "Stalled: for {share} of each {step} step the device idles, although work is queued for it",
}


def setting_line(profile: Profile) -> str:
    where = profile.capture if profile.run == "." else f"{profile.run} · {profile.capture}"
    devices = counted(len(profile.devices), profile.devices[0].partition(":")[0]) if profile.devices else "CPU"
    if profile.device_name:
        devices += f" ({profile.device_name})"
    if profile.unrecorded_device:
        devices = f"a {profile.unrecorded_device} that was not recorded"
    count = len(profile.hosts)
    hosts = f" · {count} hosts" if count > 1 else ""
    if profile.missing_hosts:
        hosts = f" · only {count} of {count + profile.missing_hosts} hosts"
    return f"{where} · {FRAMEWORKS[profile.framework]} on {devices}{hosts}"


def run_setting_line(run: WholeRun) -> str:
    started = time.strftime("%Y-%m-%d %H:%M", time.localtime(min(run.started, LAST_DATE)))
    parts = [run.run if run.run != "." else "", run.script, started, FRAMEWORKS.get(run.framework or "", "")]
    parts += [f"{len(run.ranks)} processes" if len(run.ranks) > 1 else "", _state_text(run)]
    return " · ".join(filter(None, parts))


def _state_text(run: WholeRun) -> str:
    silent_s = time.time() - run.started - run.seconds
    if run.state == "running" and silent_s > SILENT_AFTER_S:
        return f"silent for {seconds_text(silent_s)}, so probably killed"
    return RUN_STATES.get(run.state, "")


def run_totals_line(run: WholeRun) -> str:
    pace = f" of {duration(run.step_ms)} in {seconds_text(run.training_s)} of training"
    return (
        f"{counted(run.steps, 'step')}{pace if run.training_s >= MEASURABLE_S else ''}; "
        f"{seconds_text(run.seconds)} in all; peak memory {file_size(run.peak_memory_bytes)}"
    )


def evidence_under(summary: str, finding: Finding) -> str:
    """A finding's evidence, without its share of training if the summary above it points to it and gives that share."""
    found = re.search(r"(?<=takes )(\d+)% of training \([^)]+\), (?=\d)", finding.evidence)
    if not found or f"(see {finding.source})" not in summary:
        return finding.evidence
    # The summary counts the whole phase, and a finding only the part that recurs.
    is_given = any(abs(int(share) - int(found[1])) <= SAME_SHARE_POINTS for share in re.findall(r"(\d+)%", summary))
    return finding.evidence.replace(found[0], "", 1) if is_given else finding.evidence


def unexplained_ms(profile: Profile) -> float:
    """The wait that no stage accounts for, or 0 if it is too small to list beside the stages."""
    total = profile.unexplained_wait_ms + sum(stage.wait_ms or 0 for stage in profile.pipeline)
    return profile.unexplained_wait_ms if profile.unexplained_wait_ms > 0.01 * total else 0.0


def spread_line(profile: Profile) -> str:
    lengths = [step.ms for step in profile.per_step]
    if profile.steps == 1:
        return "Nothing repeats, so the whole capture counts as one step." if profile.steps_inferred else "1 step"
    inferred = ", inferred from what repeats" if profile.steps_inferred else ""
    profiler_note = f"; the profiler adds about {duration(profile.profiler_ms)} to each" if profile.profiler_ms else ""
    return (
        f"{profile.steps} steps{inferred}: {duration(profile.step_ms)} ± {duration(profile.spread_ms)}, "
        f"from {duration(min(lengths))} to {duration(max(lengths))}{profiler_note}"
    )


def verdict_word(profile: Profile) -> str:
    return {UNKNOWN: "no verdict", "stall": "stalled"}.get(profile.verdict, f"{profile.verdict}-bound")


def verdict_sentence(profile: Profile, findings: list[Finding]) -> str:
    if profile.contradiction:
        return f"{profile.contradiction} The traced steps, of {duration(profile.step_ms)}, do not show this."
    if profile.verdict == UNKNOWN:
        return (
            f"No verdict: a step takes {duration(profile.step_ms)}, but the trace has none of the "
            f"{profile.unrecorded_device}'s work."
        )
    sentence = VERDICTS[profile.verdict].format(
        share=f"{profile.percent[profile.verdict]:.0f}%", step=duration(profile.step_ms)
    )
    if stage := profile.bottleneck:
        if profile.verdict != "input":
            sentence += f", but {profile.percent['input']:.0f}% is spent waiting for data"
        sentence += f", from {located(stage, profile.pipeline)}"
    if profile.verdict == "host" and (unprofiled := _verdict_without_profiler(profile)) != "host":
        sentence += f". But much of that is the profiler's own cost: without it, {unprofiled} is the largest part"
    if profile.straggler and profile.straggler == profile.host:
        sentence += f". The other hosts wait for {profile.straggler}"
    elif profile.straggler:
        sentence += f". {profile.host} waits for {profile.straggler}, the straggler"
    if profile.efficient:
        sentence += f". The step is efficient: {_efficiency(profile)}"
    if profile.may_hide_input and profile.verdict in ("host", "compute"):
        sentence += ". But that may include making the batches, which only `stepsight.profile(batches, ...)` can time"
    if profile.omitted_pause_ms:
        sentence += f". But the trace leaves out a step or a pause of {duration(profile.omitted_pause_ms)}"
    for finding in findings:
        if finding.severity != "info" and (caveat := profile_rule(finding.rule).verdict_caveat):
            sentence += f". {caveat}"
    return f"{sentence}."


def _efficiency(profile: Profile) -> str:
    if profile.mfu_percent:
        return f"it reaches {profile.mfu_percent:.0f}% of the device's peak FLOP/s"
    matrix_ms = sum(profile.kernel_classes_ms[KERNEL_CLASSES[kind]] for kind in MATRIX_CLASSES)
    return f"matmuls, convolutions and attention fill {min(matrix_ms / profile.step_ms, 1):.0%} of it"


def _verdict_without_profiler(profile: Profile) -> str:
    added = {"host": 100 * profile.profiler_ms / profile.step_ms if profile.devices else 0}
    return max(profile.percent, key=lambda part: profile.percent[part] - added.get(part, 0))


def change_sentence(difference: Difference) -> str:
    step = difference.step
    before, after = step.before_ms or 0, step.after_ms or 0
    spread = "the noise between runs" if difference.runs else "the spread between steps"
    times = f"{duration(before)} → {duration(after)} a step{' over the whole run' if difference.runs else ''}"
    if step.noise_ms is not None and not step.exceeds_spread:
        return f"No clear change: {times}, within {spread} (±{duration(step.noise_ms)})."
    ratio = max(before, after) / max(min(before, after), 1e-6)
    size = f"{ratio:.1f}x" if ratio >= 1.5 else f"{abs(difference.change_percent):.1f}%"
    headline = f"{size} {'slower' if after > before else 'faster'}: {times}"
    if step.noise_ms is None:
        return f"{headline}. One step is too few to rule out noise."
    if abs(step.change_ms) <= step.noise_ms:
        return f"{headline}. Steps vary widely, but the two captures' ranges do not overlap."
    return f"{headline}, beyond {spread} (±{duration(step.noise_ms)})."
