"""Compares two captures, and tests whether the change is larger than the variation between steps."""

import math
import os
from collections import Counter
from dataclasses import dataclass, replace
from statistics import fmean, variance

from stepsight.bottlenecks.summary import Summary
from stepsight.model.errors import StepsightError
from stepsight.model.report import PARTS, Problem, Profile
from stepsight.model.stage_kinds import NO_STAGE, stage_label
from stepsight.report.captures import Progress, open_source
from stepsight.report.diagnosis import nothing_readable, summarise_all

LISTED_OPS = 20
# With four steps on each side, the chance that all of one side are slower than all of the other is 1 in 35.
MIN_STEPS_FOR_RANGES = 4
# Two-sided 95% critical values of Student's t, by degrees of freedom. Between entries, the larger value is used.
T_95 = {1: 12.71, 2: 4.30, 3: 3.18, 4: 2.78, 5: 2.57, 6: 2.45, 8: 2.31, 10: 2.23, 15: 2.13, 30: 2.04, 100: 1.98}


@dataclass(frozen=True, kw_only=True)
class Change:
    """Milliseconds per step. A side is None where the stage or op does not occur, or was not seen."""

    name: str
    before_ms: float | None
    after_ms: float | None
    change_ms: float
    noise_ms: float | None = None
    """How far the means could differ by chance, where both sides have several steps."""
    exceeds_spread: bool | None = None


@dataclass(frozen=True, kw_only=True)
class Difference:
    schema: int = 1
    before: Profile
    after: Profile
    change_percent: float
    step: Change
    parts: list[Change]
    stages: list[Change]
    """The wait that each stage causes, and the unexplained rest. They add up to the `input` part."""
    ops: list[Change]
    problems: list[Problem]


def diff_paths(before: str | os.PathLike[str], after: str | os.PathLike[str], progress: Progress) -> Difference:
    (old, old_problems), (new, new_problems) = _newest(before, progress), _newest(after, progress)
    return replace(compare(old, new), problems=old_problems + new_problems)


def _newest(path: str | os.PathLike[str], progress: Progress) -> tuple[Summary, list[Problem]]:
    source = open_source(path)
    runs = list(dict.fromkeys(capture.folder or "." for capture in source.captures))
    if len(runs) > 1:
        raise StepsightError(f"{os.fspath(path)} has profiles of {len(runs)} runs. Name one: {', '.join(runs[:10])}")
    # If the newest capture cannot be read, fail: comparing an older one would mislead.
    source.captures = source.captures[-1:]
    summaries, problems = summarise_all(source, progress)
    if not summaries:
        raise nothing_readable(path, problems)
    return summaries[0], problems


def compare(before: Summary, after: Summary) -> Difference:
    old, new = before.profile, after.profile
    step = _change_of_mean("step", [step.ms for step in old.per_step], [step.ms for step in new.per_step])
    ops = _changes_by_name(*({op.name: op.self_ms for op in side.all_ops} for side in (before, after)))
    return Difference(
        before=old,
        after=new,
        change_percent=round(100 * step.change_ms / max(old.step_ms, 1e-6), 2),
        step=step,
        parts=[
            _change_of_mean(part, *([step.parts_ms[part] for step in side.per_step] for side in (old, new)))
            for part in PARTS
        ],
        stages=_changes_by_name(_waits(old), _waits(new)) if old.pipeline or new.pipeline else [],
        ops=ops[:LISTED_OPS],
        problems=[],
    )


def _change_of_mean(name: str, before: list[float], after: list[float]) -> Change:
    change, noise = fmean(after) - fmean(before), _noise(before, after)
    return Change(
        name=name,
        before_ms=round(fmean(before), 4),
        after_ms=round(fmean(after), 4),
        change_ms=round(change, 4),
        noise_ms=None if noise is None else round(noise, 4),
        exceeds_spread=None if noise is None else abs(change) > noise or _ranges_are_disjoint(before, after),
    )


def _ranges_are_disjoint(before: list[float], after: list[float]) -> bool:
    """Whether the ranges do not overlap. Bursty waits widen Welch's interval until it hides even such a change."""
    return min(len(before), len(after)) >= MIN_STEPS_FOR_RANGES and (
        max(before) < min(after) or max(after) < min(before)
    )


def _noise(before: list[float], after: list[float]) -> float | None:
    """Half of Welch's 95% interval for the difference of the means."""
    if min(len(before), len(after)) < 2:
        return None
    errors = [(variance(side) / len(side), len(side) - 1) for side in (before, after)]
    total = sum(error for error, _ in errors)
    if total < 1e-24:
        return 0.0
    degrees_of_freedom = total**2 / sum(error**2 / count for error, count in errors)
    return T_95[max(known for known in T_95 if known <= max(degrees_of_freedom + 1e-9, 1))] * math.sqrt(total)


def _waits(profile: Profile) -> dict[str, float]:
    """Each stage's wait, keyed by label so that it still matches after the stage moves to another line or position."""
    waits, seen = {}, Counter[str]()
    for stage in profile.pipeline:
        label = stage_label(stage.kind, stage.name)
        seen[label] += 1
        if stage.wait_ms is not None:
            waits[f"{label} #{seen[label]}" if seen[label] > 1 else label] = stage.wait_ms
    return waits | {NO_STAGE: profile.unexplained_wait_ms}


def _changes_by_name(before: dict[str, float], after: dict[str, float]) -> list[Change]:
    changes = [
        Change(
            name=name,
            before_ms=before.get(name),
            after_ms=after.get(name),
            change_ms=round(after.get(name, 0) - before.get(name, 0), 4),
        )
        for name in before | after
    ]
    return sorted(changes, key=lambda change: -abs(change.change_ms))
