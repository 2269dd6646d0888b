"""Combines the analyses of a capture's hosts into its entry in the report."""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from stepsight.bottlenecks.analysis import INPUT_WAIT_PERCENT, Analysis
from stepsight.bottlenecks.hosts import TrainingJob, find_straggler
from stepsight.bottlenecks.profile_rule import ProfileContext, check_profile
from stepsight.bottlenecks.stages.matching import MatchedStage
from stepsight.model.finding import Finding
from stepsight.model.report import PARTS, Host, Op, Profile, SkippedRule, Step

LISTED_OPS = 50


@dataclass(frozen=True)
class Summary:
    profile: Profile
    findings: list[Finding]
    skipped_rules: list[SkippedRule]
    all_ops: list[Op]
    job: TrainingJob

    def of_host(self, file: str) -> "Summary":
        """The summary for the host that wrote this file. The rules still take the other hosts into account."""
        return summarise(self.profile.run, self.profile.capture, self.job, self.job.hosts[self.job.files.index(file)])


def summarise(run: str, capture: str, job: TrainingJob, chosen: Analysis | None = None) -> Summary:
    straggler = find_straggler(job.hosts)
    single = chosen or (straggler.analysis if straggler else None)
    overall = single or _mean(job.hosts)
    figures = _host(overall, "")
    profile = Profile(
        run=run,
        capture=capture,
        framework=overall.framework,
        devices=overall.devices,
        steps=figures.steps,
        steps_inferred=overall.inferred,
        step_ms=figures.step_ms,
        spread_ms=round(float(overall.steps_ms.std(ddof=1)), 3) if figures.steps > 1 else 0.0,
        percent=figures.percent,
        verdict=figures.verdict,
        straggler=straggler.analysis.host if straggler else None,
        bottleneck=figures.bottleneck,
        per_step=figures.per_step,
        pipeline=overall.stages,
        ops=overall.ops[:LISTED_OPS],
        hosts=[_host(host, file) for host, file in zip(job.hosts, job.files, strict=True)],
        profiler_ms=round(overall.profiler_ms, 3),
        missing_hosts=job.missing,
        host=single.host if single else None,
        unexplained_wait_ms=round(max(0.0, overall.ms("input") - sum(one.wait_ms or 0 for one in overall.stages)), 3),
    )
    results = check_profile(ProfileContext(overall, job, straggler))
    findings = [replace(finding, run=run, capture=capture, host=profile.host) for finding in results.findings]
    skipped = [
        SkippedRule(rule=rule, run=run, capture=capture, reason=why) for rule, why in results.missing_data.items()
    ]
    return Summary(profile, findings, skipped, overall.ops, job)


def _host(analysis: Analysis, file: str) -> Host:
    lengths = analysis.steps_ms
    columns = np.round([analysis.starts_ms, lengths, *(analysis.parts_ms[part] for part in PARTS)], 6).tolist()
    return Host(
        host=analysis.host,
        file=file,
        steps=len(lengths),
        step_ms=round(analysis.step_ms, 6 if analysis.step_ms < 1 else 3),
        percent=_percentages(analysis),
        verdict=analysis.verdict,
        bottleneck=analysis.bottleneck.stage if analysis.bottleneck else None,
        per_step=[
            Step(number=number, start_ms=start_ms, ms=ms, parts_ms=dict(zip(PARTS, parts, strict=True)))
            for number, start_ms, ms, *parts in zip(analysis.numbers, *columns, strict=True)
        ],
    )


def _percentages(analysis: Analysis) -> dict[str, float]:
    """Rounded to one decimal, and adjusted to sum to 100."""
    shares = {part: round(analysis.percent(part), 1) for part in PARTS}
    shares[analysis.verdict] = round(shares[analysis.verdict] + 100 - sum(shares.values()), 1)
    return shares


def _mean(hosts: list[Analysis]) -> Analysis:
    """Averages the hosts. What cannot be averaged is taken from the host that waits longest for input."""
    if len(hosts) == 1:
        return hosts[0]
    most_starved = max(hosts, key=lambda host: host.percent("input"))
    reference = most_starved if most_starved.percent("input") >= INPUT_WAIT_PERCENT else hosts[0]
    if all(len(host.numbers) == len(reference.numbers) for host in hosts):
        parts = {part: np.mean([host.parts_ms[part] for host in hosts], axis=0) for part in PARTS}
    else:
        # The hosts have different numbers of steps, so scale one host's steps to match the mean.
        means = {part: float(np.mean([host.ms(part) for host in hosts])) for part in PARTS}
        shapes = {part: reference.parts_ms[part] if reference.ms(part) else reference.steps_ms for part in PARTS}
        parts = {part: shapes[part] * means[part] / shapes[part].mean() for part in PARTS}
    totals: defaultdict[str, list[float]] = defaultdict(lambda: [0.0, 0.0])
    for host in hosts:
        for op in host.ops:
            totals[op.name][0] += op.calls / len(hosts)
            totals[op.name][1] += op.self_ms / len(hosts)
    ops = [Op(name=name, calls=round(calls, 2), self_ms=round(ms, 4)) for name, (calls, ms) in totals.items()]
    pipeline = _mean_pipeline(reference, hosts)
    return replace(
        reference,
        parts_ms=parts,
        ops=sorted(ops, key=lambda op: -op.self_ms),
        pipeline=pipeline,
        slowest=pipeline[reference.pipeline.index(reference.slowest)] if reference.slowest else None,
    )


def _mean_pipeline(reference: Analysis, hosts: list[Analysis]) -> list[MatchedStage]:
    """Averages each stage's wait over the hosts. The wait of a host with a different pipeline stays unexplained."""

    def shape(host: Analysis) -> list[tuple[str, str | None]]:
        return [(stage.kind, stage.name) for stage in host.stages]

    matching = [host.stages for host in hosts if shape(host) == shape(reference)]
    return [
        matched.with_wait(sum(stage.wait_ms or 0 for stage in same) / len(hosts))
        if any(stage.wait_ms is not None for stage in same)
        else matched
        for matched, *same in zip(reference.pipeline, *matching, strict=True)
    ]
