"""Renders a report as one HTML page that needs no script and no network."""

import re
from collections import defaultdict
from collections.abc import Iterable
from html import escape
from importlib.resources import files

from stepsight.model.finding import Finding
from stepsight.model.report import PARTS, Profile, Report, SkippedRule
from stepsight.model.stage_kinds import NO_STAGE, stage_label
from stepsight.model.units import duration
from stepsight.report.rules import rule_named
from stepsight.report.wording import setting_line, spread_line, unexplained_ms, verdict_sentence

SHOWN_STEPS, SHOWN_OPS, NAMED_RUNS = 60, 15, 4


class Markup(str):
    """Text that is already HTML. `tag` escapes every other string."""


def tag(name: str, *content: str | Iterable[str], **attributes: str) -> Markup:
    pieces = [piece for item in content for piece in ([item] if isinstance(item, str) else item)]
    inner = "".join(piece if isinstance(piece, Markup) else escape(piece) for piece in pieces)
    listed = "".join(f' {key.rstrip("_")}="{escape(value)}"' for key, value in attributes.items())
    return Markup(f"<{name}{listed}>{inner}</{name}>")


def html_report(report: Report) -> str:
    style = Markup(files(__package__).joinpath("report.css").read_text(encoding="utf-8"))
    head = Markup(
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
        "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">"
    )
    captures = {(profile.run, profile.capture) for profile in report.profiles}
    others = [finding for finding in report.findings if (finding.run, finding.capture) not in captures]
    skipped_health = [skipped for skipped in report.skipped_rules if skipped.capture is None]
    body = tag(
        "body",
        tag("header", "Stepsight report"),
        (tag("p", problem.message, class_="problem") for problem in report.problems),
        (_profile(profile, report) for profile in report.profiles),
        [_health(others, skipped_health)] if others or skipped_health or not report.profiles else [],
    )
    page = tag("html", tag("head", head, tag("title", "Stepsight report"), tag("style", style)), body, lang="en")
    return f"<!doctype html>\n{page}\n"


def _health(findings: list[Finding], skipped: list[SkippedRule]) -> Markup:
    return tag(
        "section",
        tag("h1", "Training health"),
        [_finding(finding) for finding in findings] or [tag("p", "No findings.")],
        _not_checked(skipped),
    )


def _not_checked(skipped: list[SkippedRule]) -> list[Markup]:
    runs: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for one in skipped:
        runs[one.rule, one.reason] += [one.run] if one.capture is None and one.run != "." else []
    lines = [
        tag("p", tag("b", rule), f"{_run_list(names)}: ", _with_code(reason), class_="muted")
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
    ops = [(op.name, f"{op.calls:,.4g}", duration(op.self_ms)) for op in profile.ops[:SHOWN_OPS]]
    return tag(
        "section",
        tag("p", setting_line(profile), class_="muted"),
        tag("h1", verdict_sentence(profile, own)),
        _bar(profile.percent, 100),
        tag("p", (_legend_entry(part, share) for part, share in profile.percent.items() if share), class_="legend"),
        tag("h2", "Findings"),
        [_finding(finding) for finding in own] or [tag("p", "No findings.")],
        _not_checked(skipped),
        tag("h2", "Steps" if profile.steps <= SHOWN_STEPS else f"The first {SHOWN_STEPS} steps"),
        tag("p", spread_line(profile), class_="muted"),
        _table((), steps, "bars"),
        [tag("h2", "Hosts"), _table((), hosts, "bars")] if len(hosts) > 1 else [],
        [tag("h2", "Input pipeline, per step"), _pipeline(profile)] if profile.pipeline else [],
        [tag("h2", "Top ops, per step"), _table(("Name", "Calls", "Self time"), ops, "ops")] if ops else [],
    )


def _legend_entry(part: str, share: float) -> Markup:
    return tag("span", tag("i", class_=part), f"{part} {share:g}%")


def _bar_row(label: str, ms: float, sizes: dict[str, float], whole: float) -> tuple[str, ...]:
    return tag("span", label), duration(ms), _bar(sizes, whole)


def _bar(sizes: dict[str, float], whole: float) -> Markup:
    pieces = (tag("i", class_=part, title=part, style=f"width:{100 * sizes[part] / whole:.2f}%") for part in PARTS)
    return tag("div", pieces, class_="bar")


def _finding(finding: Finding) -> Markup:
    saving = f"saves up to {duration(finding.max_saving_ms)} a step" if finding.max_saving_ms else ""
    where = " · ".join(filter(None, [None if finding.capture else finding.run, finding.tag, saving]))
    return tag(
        "article",
        tag(
            "h3",
            tag("span", finding.severity, class_="severity"),
            finding.rule,
            tag("span", where, class_="muted"),
            title=rule_named(finding.rule).title,
        ),
        tag("p", _with_code(finding.evidence)),
        tag("p", tag("b", "Fix: "), _with_code(finding.advice)),
        class_=finding.severity,
    )


def _with_code(text: str) -> list[str]:
    return [tag("code", piece) if index % 2 else piece for index, piece in enumerate(re.split("`([^`]*)`", text))]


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
    return _table(("Stage", "Line", "Wait it causes", "Own work", "At once"), rows, "stages")


def _table(heads: Iterable[str], rows: Iterable[Iterable[str]], kind: str) -> Markup:
    lines = (tag("tr", (tag("td", cell) for cell in row)) for row in rows)
    return tag("div", tag("table", tag("tr", (tag("th", head) for head in heads)), lines, class_=kind), class_="scroll")
