"""From the analyses of a capture's hosts to its entry in the report."""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from stepsight.bottlenecks import rules
from stepsight.bottlenecks.analysis import INPUT_WAIT_PERCENT, Analysis
from stepsight.bottlenecks.hosts import find_straggler
from stepsight.model.finding import Finding
from stepsight.model.report import PARTS, Host, Op, Profile, SkippedRule, Step

LISTED_OPS = 50


@dataclass(frozen=True)
class Summary:
    profile: Profile
    findings: list[Finding]
    skipped_rules: list[SkippedRule]
    all_ops: list[Op]


def summarise(run: str, capture: str, hosts: list[Analysis], files: list[str]) -> Summary:
    straggler = find_straggler(hosts)
    whole = straggler.analysis if straggler else _mean(hosts)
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
        straggler=whole.host if straggler else None,
        bottleneck=own.bottleneck,
        per_step=own.per_step,
        pipeline=whole.stages,
        ops=whole.ops[:LISTED_OPS],
        hosts=[_host(host, file) for host, file in zip(hosts, files, strict=True)],
        profiler_ms=round(whole.profiler_ms, 3),
    )
    findings = [
        replace(finding, run=run, capture=capture, host=profile.straggler) for finding in rules.apply(whole, straggler)
    ]
    skipped = [SkippedRule(rule=rule, run=run, capture=capture, reason=why) for rule, why in rules.lacking_data(whole)]
    return Summary(profile, findings, skipped, whole.ops)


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
    return replace(lead, parts_ms=parts, ops=sorted(ops, key=lambda op: -op.self_ms))
