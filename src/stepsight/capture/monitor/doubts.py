"""Nobody asked for the curves that `run` logs, so it takes more to warn of them than of those that a script logs."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from stepsight.capture.monitor.shifts import Shift, as_change_of_task, follows_shift
from stepsight.model.finding import Finding
from stepsight.model.series import Series

# These are judgements. A shorter run is a trial, often on made-up data, and was not expected to learn anything.
SHORTEST_JUDGED_S = 60.0
# A fine-tune may have no more than this to gain.
SLIGHT_FALL = 0.01
BLOW_UP, CLEAR_RISE = 5, 1.3
# A fortieth of the usual update ratio. Fine-tuning with a learning rate of 0.00001 gives ten times this.
TINY_UPDATE = 2.5e-5
# Outliers among the targets raise a batch's loss for a step, or by chance for a few in a row.
SHORTEST_SPIKE = 10
# A rise that takes this share of the run follows a schedule, such as a curriculum's.
GRADUAL = 0.15
ABOUT_GRADIENTS = ("vanishing-gradients", "exploding-gradients", "dead-units")


def weighed(
    findings: list[Finding], scalars: dict[str, Series], shifts: Iterable[Shift], *, is_first_stage: bool
) -> list[Finding]:
    # The rules about a whole run say why it slowed down.
    findings = [one for one in findings if one.rule != "slowdown"]
    findings = [as_change_of_task(one) if follows_shift(one, scalars, shifts) else one for one in findings]
    # By the time that a term joins the loss, there may be nothing left to learn.
    findings = [one for one in findings if is_first_stage or one.rule != "plateau"]
    doubted = [one for one in findings if one.tag in scalars and _is_doubtful(one, scalars[one.tag])]
    if _cannot_learn(findings, scalars):
        doubted = [one for one in doubted if one.rule != "plateau"]
    # A router or an attention's keys may rightly get next to no gradient. That matters only if the loss suffers.
    if all(one.rule in ABOUT_GRADIENTS or one.severity == "info" or one in doubted for one in findings):
        doubted = findings
    findings = [replace(one, severity="info") if one in doubted else one for one in findings]
    if zeros := [_as_true_zero(one) for one in findings if _is_about_zeros(one, scalars)]:
        return zeros + [one for one in findings if one.rule not in ("plateau", "non-finite")]
    return findings


def _is_about_zeros(finding: Finding, scalars: dict[str, Series]) -> bool:
    curve = scalars.get(finding.tag or "")
    return finding.rule == "non-finite" and curve is not None and bool(np.isfinite(curve.values).all())


def _as_true_zero(finding: Finding) -> Finding:
    """A trainer's log may show NaN as 0. Our own curve has the loss as it was."""
    return replace(
        finding,
        rule="plateau",
        evidence=f"{finding.evidence.partition('. ')[0]}, so nothing more is learned.",
        advice="Check that the labels are not all masked, that the loss has more than one class, and that a margin is "
        "not always met.",
    )


def _cannot_learn(findings: list[Finding], scalars: dict[str, Series]) -> bool:
    """Whether other curves show why a loss is flat, so that it would be on any data and after any time."""
    ratios = [np.median(series.values) for tag, series in scalars.items() if tag.startswith("update_ratio/")]
    is_starved = any(one.rule in ("vanishing-gradients", "dead-units") and one.severity != "info" for one in findings)
    return is_starved or bool(ratios and max(ratios) < TINY_UPDATE)


def _is_doubtful(finding: Finding, curve: Series) -> bool:
    values, is_trial = curve.values, np.ptp(curve.wall_times) < SHORTEST_JUDGED_S
    first, last = finding.step_range or (0, 0)
    if finding.rule == "loss-spike":
        return last - first < SHORTEST_SPIKE
    if finding.rule == "overfitting":
        return bool(is_trial and values[-1] < CLEAR_RISE * values.min())
    if finding.rule not in ("plateau", "diverging") or not np.isfinite(values).all():
        return False
    count = max(3, len(values) // 20)
    opening, now = np.median(values[:count]), np.median(values[-count:])
    if finding.rule == "plateau":
        has_fallen = now < opening - SLIGHT_FALL * abs(opening)
        return bool((is_trial or has_fallen) and not values.max() > BLOW_UP * values[0] > 0)
    # On data that is read in order, the loss rises and falls again in every epoch.
    earlier = values[len(values) // 10 : curve.steps.searchsorted(first)]
    is_mild = now < values[0] and ((is_trial and now < 0.8 * values[0]) or _is_gradual(curve, first, float(now)))
    return bool(is_mild or (len(earlier) and now < 1.5 * np.quantile(earlier, 0.95)))


def _is_gradual(curve: Series, onset: int, now: float) -> bool:
    """Whether the loss took long to climb, and never overshot as it does when training is unstable."""
    rise = curve.values[curve.steps.searchsorted(onset) :]
    count = max(3, round(GRADUAL * len(curve)))
    levels = [np.median(part) for part in np.array_split(rise, min(len(rise), 20))]
    return bool(len(rise) > count and np.median(rise[:count]) < 0.6 * now and max(levels) < 1.5 * now)
