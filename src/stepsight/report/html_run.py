"""A whole run's section of the HTML report, with the same content as the dashboard's Run page."""

import posixpath
import zlib

from stepsight.model.finding import Finding
from stepsight.model.report import CostlyLine, Profile, WholeRun
from stepsight.model.units import counted, duration, seconds_text
from stepsight.report.html_charts import curves_chart, flame_chart, phases_chart
from stepsight.report.html_parts import Markup, bar, findings_list, legend, table, tag, with_code
from stepsight.report.optimization_text import Block, optimization_blocks
from stepsight.report.run_curves import OVERHEAD, bands_of, phase_columns, system_charts
from stepsight.report.run_ranges import range_costs
from stepsight.report.wording import run_setting_line, run_totals_line
from stepsight.storage.store import readable
from stepsight.whole_run.account import Account
from stepsight.whole_run.job import RecordedJob
from stepsight.whole_run.summary import SLOW_STAGE_SHARE

SHOWN_LINES, SHOWN_RANKS = 10, 32
ENDINGS = {
    "running": "The job had not ended when this report was made. The figures cover it up to its last record.",
    "failed": "The script failed{cause}. The figures cover it up to the error.",
    "killed": "The job was killed. The figures cover it up to then.",
}


def run_section(
    run: WholeRun, findings: list[Finding], not_checked: list[Markup], profiles: list[Profile], job: RecordedJob | None
) -> Markup:
    """The charts need `job`, since a report holds only the totals."""
    bands = bands_of(job.lead) if job else run.phases_s
    lines = [line for line in run.lines if line.phase != "startup"][:SHOWN_LINES]
    ending = ENDINGS.get(run.state, "").format(cause=f" with {run.exception}" if run.exception else "")
    return tag(
        "section",
        tag("p", run_setting_line(run), class_="muted"),
        tag("h1", run.summary),
        [tag("p", ending, class_="slow")] if ending else [],
        bar(bands, sum(bands.values()) or 1),
        legend({band: f"{_band_name(band)} {seconds_text(seconds)}" for band, seconds in bands.items() if seconds}),
        tag("p", run_totals_line(run), class_="muted"),
        [_optimization(block) for block in optimization_blocks(run)],
        tag("h2", "Findings"),
        findings_list(findings),
        not_checked,
        _ranks(run, job) if len(run.ranks) > 1 else [],
        _over_time(job, profiles) if job else [],
        [tag("h2", "Costly lines, with their share of training"), _lines(lines, run.training_s)] if lines else [],
        _flame(job.lead) if job else [],
        [tag("h2", f"{run.pipeline[0].kind}, per step"), _stages(run)] if run.pipeline else [],
        _system(job.lead) if job else [],
        class_="run",
    )


def _optimization(block: Block) -> Markup:
    rows = (
        tag("div", tag("b", f"{row.label}: "), tag("pre", row.text) if row.is_code else with_code(row.text))
        for row in block.rows
    )
    return tag("article", tag("h3", block.title), rows, class_="optimization")


def _band_name(band: str) -> str:
    return "tracing" if band == OVERHEAD else band


def _end_s(account: Account) -> float:
    return max([1e-3, *(interval.start_s + interval.seconds for interval in account.record.intervals)])


def section_id(profile: Profile) -> str:
    return f"trace-{zlib.crc32(ascii((profile.run, profile.capture)).encode()):08x}"


def _over_time(job: RecordedJob, profiles: list[Profile]) -> list[Markup]:
    account, columns = job.lead, phase_columns(job.lead)
    sections = {host.file: section_id(profile) for profile in profiles for host in profile.hosts}
    traces = [
        (trace, section)
        for trace in account.record.traces
        if (section := sections.get(readable(posixpath.join(job.folder, trace.file))))
    ]
    if not columns:
        return []
    note = "The share of each moment that went to each phase." + " ▼ links to a trace." * bool(traces)
    return [
        tag("h2", "Phases over time"),
        tag("p", note, class_="muted"),
        phases_chart(columns, traces, _end_s(account)),
    ]


def _lines(lines: list[CostlyLine], training_s: float) -> Markup:
    rows = (
        (
            f"{min(line.seconds / max(training_s, 1e-6), 1):.0%}",
            seconds_text(line.seconds),
            legend({line.phase: line.phase}),
            tag("span", line.source, title=f"in {line.function}"),
            tag("code", line.text),
        )
        for line in lines
    )
    return table(("Share", "Time", "Phase", "Line", ""), rows, "lines")


def _flame(account: Account) -> list[Markup]:
    root = range_costs(account).flame
    if not any(phase.children for phase in root.children):
        return []
    title = f"Flame graph of {'the training' if account.training else 'start-up'}"
    note = "Width is time. Your own lines are in their phase's colour, and libraries are grey."
    return [tag("h2", title), tag("p", note, class_="muted"), flame_chart(root)]


def _system(account: Account) -> list[Markup]:
    charts = [curves_chart(chart, _end_s(account)) for chart in system_charts(account)]
    return [tag("h2", "Speed and system"), tag("div", charts, class_="charts")] if charts else []


def _stages(run: WholeRun) -> Markup:
    slowest = max(run.pipeline, key=lambda stage: stage.wait_ms or 0)
    is_slow = (slowest.wait_ms or 0) >= SLOW_STAGE_SHARE * run.step_ms
    rows = (
        (
            tag("b", f"{stage.name} ◀ slow", class_="slow") if is_slow and stage is slowest else stage.name or "",
            stage.source or "",
            duration(stage.wait_ms or 0),
            duration(stage.busy_ms or 0),
        )
        for stage in run.pipeline
    )
    return table(("Stage", "Line", "Wait it causes", "Own work"), rows, "stages")


def _ranks(run: WholeRun, job: RecordedJob | None) -> list[Markup]:
    bands = [bands_of(account) for account in job.accounts] if job else [rank.phases_s for rank in run.ranks]
    training = [{band: part for band, part in one.items() if band not in ("startup", OVERHEAD)} for one in bands]
    longest = max(sum(one.values()) for one in training) or 1
    ordered = sorted(zip(run.ranks, training, strict=True), key=lambda pair: pair[0].name != run.straggler)
    rows = (
        (
            tag(
                "span", tag("b", f"{rank.name} ◀ straggler", class_="slow") if rank.name == run.straggler else rank.name
            ),
            counted(rank.steps, "step"),
            bar(phases, longest),
        )
        for rank, phases in ordered[:SHOWN_RANKS]
    )
    note = f"The other figures are those of {job.name_of(job.lead) if job else run.straggler or 'the first rank'}."
    if len(ordered) > SHOWN_RANKS:
        note += f" {len(ordered) - SHOWN_RANKS:,} more ranks are left out."
    return [tag("h2", "Ranks"), tag("p", note, class_="muted"), table((), rows, "bars")]
