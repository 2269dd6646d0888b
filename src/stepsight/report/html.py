"""Renders a report as one HTML page that needs no script and no network."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from importlib.resources import files

from stepsight.model.finding import Finding
from stepsight.model.kernel_names import short_names
from stepsight.model.report import PARTS, Profile, Report, SkippedRule
from stepsight.model.stage_kinds import NO_STAGE, stage_label
from stepsight.model.units import duration
from stepsight.report.health_wording import no_findings_sentence, unjudged_sentence
from stepsight.report.html_crash import Crash, crash_section
from stepsight.report.html_device import device_sections
from stepsight.report.html_parts import Markup, bar, findings_list, legend, table, tag, with_code
from stepsight.report.html_run import run_section, section_id
from stepsight.report.wording import setting_line, spread_line, unexplained_ms, verdict_sentence
from stepsight.whole_run.job import RecordedJob

SHOWN_STEPS, SHOWN_OPS, NAMED_RUNS = 60, 15, 4


def html_report(report: Report, jobs: Sequence[RecordedJob] = (), crash: Crash | None = None) -> str:
    """`jobs` are those that the report was made from, in the order of its `runs`. The charts are drawn from them."""
    style = Markup(files(__package__).joinpath("report.css").read_text(encoding="utf-8"))
    head = Markup(
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
        "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">"
    )
    captures = {(profile.run, profile.capture) for profile in report.profiles}
    others = [one for one in report.findings if (one.run, one.capture) not in captures and one.job is None]
    skipped_health = [skipped for skipped in report.skipped_rules if skipped.capture is None and skipped.job is None]
    has_health = others or skipped_health or report.health
    body = tag(
        "body",
        tag("header", "Stepsight report"),
        [crash_section(crash)] if crash else [],
        (tag("p", problem.message, class_="problem") for problem in report.problems),
        _runs(report, jobs),
        (_profile(profile, report) for profile in report.profiles if profile.job is None),
        [_health(report, others, skipped_health)] if has_health else [],
    )
    page = tag("html", tag("head", head, tag("title", "Stepsight report"), tag("style", style)), body, lang="en")
    return f"<!doctype html>\n{page}\n"


def _runs(report: Report, jobs: Sequence[RecordedJob]) -> Iterator[Markup]:
    """Each whole run with its findings, and then its traces."""
    for place, run in enumerate(report.runs):
        # A log folder that was copied has its job's id twice.
        elsewhere = {other.run for other in report.runs if other.job == run.job and other.run != run.run}
        findings = [one for one in report.findings if one.job == run.job and one.run not in elsewhere]
        skipped = [one for one in report.skipped_rules if one.job == run.job and one.run not in elsewhere]
        profiles = [one for one in report.profiles if one.job == run.job and one.run not in elsewhere]
        yield run_section(run, findings, _not_checked(skipped), profiles, jobs[place] if jobs else None)
        yield from (_profile(profile, report) for profile in profiles)


def _health(report: Report, findings: list[Finding], skipped: list[SkippedRule]) -> Markup:
    judged, unjudged = sum(check.judged for check in report.health), unjudged_sentence(report.health, findings)
    if findings or judged == len(report.health):
        verdict = findings_list(findings)
    else:
        verdict = [tag("p", no_findings_sentence(judged))] if judged else []
    return tag(
        "section",
        tag("h1", "Training health"),
        verdict,
        [tag("p", unjudged, class_="problem")] if unjudged else [],
        _not_checked(skipped),
    )


def _not_checked(skipped: list[SkippedRule]) -> list[Markup]:
    runs: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for one in skipped:
        runs[one.rule, one.reason] += [one.run] if one.capture is None and one.job is None and one.run != "." else []
    lines = [
        tag("p", tag("b", rule), f"{_run_list(names)}: ", with_code(reason), class_="muted")
        for (rule, reason), names in runs.items()
    ]
    return [tag("h2", "Not checked"), *lines] if lines else []


def _run_list(runs: list[str]) -> str:
    more = f" and {len(runs) - NAMED_RUNS:,} more" if len(runs) > NAMED_RUNS else ""
    return f" ({', '.join(runs[:NAMED_RUNS])}{more})" if runs else ""


def _profile(profile: Profile, report: Report) -> Markup:
    capture = profile.run, profile.capture
    own = [finding for finding in report.findings if (finding.run, finding.capture) == capture]
    skipped = [one for one in report.skipped_rules if (one.run, one.capture) == capture]
    longest = max(step.ms for step in profile.per_step) or 1
    steps = [_bar_row(f"Step {one.number}", one.ms, one.parts_ms, longest) for one in profile.per_step[:SHOWN_STEPS]]
    hosts = [
        _bar_row(host.host + " (straggler)" * (host.host == profile.straggler), host.step_ms, host.percent, 100)
        for host in profile.hosts
    ]
    names = short_names(op.name for op in profile.ops[:SHOWN_OPS] if profile.devices)
    ops = [(names.get(op.name, op.name), f"{op.calls:,.4g}", duration(op.self_ms)) for op in profile.ops[:SHOWN_OPS]]
    return tag(
        "section",
        tag("p", "Traced steps, " * bool(profile.job) + setting_line(profile), class_="muted"),
        tag("h1", verdict_sentence(profile, own)),
        bar({part: profile.percent[part] for part in PARTS}, 100),
        legend({part: f"{part} {share:g}%" for part, share in profile.percent.items() if share}),
        (tag("p", f"The profiler said: {message}", class_="problem") for message in profile.profiler_messages),
        # A whole run lists the findings of its traces with its own.
        [] if profile.job else [tag("h2", "Findings"), *findings_list(own)],
        _not_checked(skipped),
        tag("h2", "Steps" if profile.steps <= SHOWN_STEPS else f"The first {SHOWN_STEPS} steps"),
        tag("p", spread_line(profile), class_="muted"),
        table((), steps, "bars"),
        [tag("h2", "Hosts"), table((), hosts, "bars")] if len(hosts) > 1 else [],
        [tag("h2", "Input pipeline, per step"), _pipeline(profile)] if profile.pipeline else [],
        device_sections(profile),
        [
            tag("h2", f"Top {'kernels' if profile.devices else 'ops'}, per step"),
            table(("Name", "Calls", "Self time"), ops, "ops"),
        ]
        if ops
        else [],
        id=section_id(profile),
    )


def _bar_row(label: str, ms: float, sizes: dict[str, float], whole: float) -> tuple[str, ...]:
    return tag("span", label), duration(ms), bar({part: sizes[part] for part in PARTS}, whole)


def _pipeline(profile: Profile) -> Markup:
    rows = [
        (
            tag("b", f"{label} ◀ slow", class_="slow") if stage == profile.bottleneck else label,
            stage.source or "",
            "not seen" if stage.wait_ms is None else duration(stage.wait_ms),
            "" if stage.busy_ms is None else duration(stage.busy_ms),
            f"{stage.parallelism:g}" if stage.parallelism else "",
        )
        for stage in profile.pipeline
        for label in [stage_label(stage.kind, stage.name)]
    ]
    if unexplained := unexplained_ms(profile):
        rows.append((NO_STAGE, "", duration(unexplained), "", ""))
    return table(("Stage", "Line", "Wait it causes", "Own work", "At once"), rows, "stages")
