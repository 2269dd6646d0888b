"""From the analyses of a capture's hosts to its entry in the report."""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from stepsight.bottlenecks.analysis import INPUT_WAIT_PERCENT, Analysis
from stepsight.bottlenecks.hosts import Job, find_straggler
from stepsight.bottlenecks.pipeline import KnownStage
from stepsight.bottlenecks.profile_rule import ProfileContext, check_profile
from stepsight.model.finding import Finding
from stepsight.model.report import PARTS, Host, Op, Profile, SkippedRule, Step

LISTED_OPS = 50


@dataclass(frozen=True)
class Summary:
    profile: Profile
    findings: list[Finding]
    skipped_rules: list[SkippedRule]
    all_ops: list[Op]
    job: Job

    def of_host(self, file: str) -> "Summary":
        """With the figures of the host that wrote this file, judged in the light of the others."""
        return summarise(self.profile.run, self.profile.capture, self.job, self.job.hosts[self.job.files.index(file)])


def summarise(run: str, capture: str, job: Job, chosen: Analysis | None = None) -> Summary:
    straggler = find_straggler(job.hosts)
    single = chosen or (straggler.analysis if straggler else None)
    whole = single or _mean(job.hosts)
    own = _host(whole, "")
    profile = Profile(
        run=run,
        capture=capture,
        framework=whole.framework,
        devices=whole.devices,
        steps=own.steps,
        steps_inferred=whole.inferred,
        step_ms=own.step_ms,
        spread_ms=round(float(whole.steps_ms.std(ddof=1)), 3) if own.steps > 1 else 0.0,
        percent=own.percent,
        verdict=own.verdict,
        straggler=straggler.analysis.host if straggler else None,
        bottleneck=own.bottleneck,
        per_step=own.per_step,
        pipeline=whole.stages,
        ops=whole.ops[:LISTED_OPS],
        hosts=[_host(host, file) for host, file in zip(job.hosts, job.files, strict=True)],
        profiler_ms=round(whole.profiler_ms, 3),
        missing_hosts=job.missing,
        host=single.host if single else None,
        unexplained_wait_ms=round(max(0.0, whole.ms("input") - sum(one.wait_ms or 0 for one in whole.stages)), 3),
    )
    results = check_profile(ProfileContext(whole, job, straggler))
    findings = [replace(finding, run=run, capture=capture, host=profile.host) for finding in results.findings]
    skipped = [
        SkippedRule(rule=rule, run=run, capture=capture, reason=why) for rule, why in results.missing_data.items()
    ]
    return Summary(profile, findings, skipped, whole.ops, job)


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
    """To a tenth, and summing to 100."""
    shares = {part: round(analysis.percent(part), 1) for part in PARTS}
    shares[analysis.verdict] = round(shares[analysis.verdict] + 100 - sum(shares.values()), 1)
    return shares


def _mean(hosts: list[Analysis]) -> Analysis:
    """The mean of the figures, with the details of the host that waits most for input."""
    if len(hosts) == 1:
        return hosts[0]
    hungriest = max(hosts, key=lambda host: host.percent("input"))
    lead = hungriest if hungriest.percent("input") >= INPUT_WAIT_PERCENT else hosts[0]
    if all(len(host.numbers) == len(lead.numbers) for host in hosts):
        parts = {part: np.mean([host.parts_ms[part] for host in hosts], axis=0) for part in PARTS}
    else:
        # Steps cannot be paired, so one host's are scaled to the mean.
        means = {part: float(np.mean([host.ms(part) for host in hosts])) for part in PARTS}
        shapes = {part: lead.parts_ms[part] if lead.ms(part) else lead.steps_ms for part in PARTS}
        parts = {part: shapes[part] * means[part] / shapes[part].mean() for part in PARTS}
    totals: defaultdict[str, list[float]] = defaultdict(lambda: [0.0, 0.0])
    for host in hosts:
        for op in host.ops:
            totals[op.name][0] += op.calls / len(hosts)
            totals[op.name][1] += op.self_ms / len(hosts)
    ops = [Op(name=name, calls=round(calls, 2), self_ms=round(ms, 4)) for name, (calls, ms) in totals.items()]
    pipeline = _mean_pipeline(lead, hosts)
    return replace(
        lead,
        parts_ms=parts,
        ops=sorted(ops, key=lambda op: -op.self_ms),
        pipeline=pipeline,
        slowest=pipeline[lead.pipeline.index(lead.slowest)] if lead.slowest else None,
    )


def _mean_pipeline(lead: Analysis, hosts: list[Analysis]) -> list[KnownStage]:
    """The waits are averaged as the step's parts are. That of a host with other stages is left unexplained."""

    def shape(host: Analysis) -> list[tuple[str, str | None]]:
        return [(stage.kind, stage.name) for stage in host.stages]

    alike = [host.stages for host in hosts if shape(host) == shape(lead)]
    return [
        known.with_wait(sum(stage.wait_ms or 0 for stage in same) / len(hosts))
        if any(stage.wait_ms is not None for stage in same)
        else known
        for known, *same in zip(lead.pipeline, *alike, strict=True)
    ]
