"""Summarises one host's trace for the rules. The summary is small, so traces can be read and dropped one at a time."""

from dataclasses import dataclass

import numpy as np

from stepsight.bottlenecks.intervals import Intervals
from stepsight.bottlenecks.stages.blame import blame_pipeline, prefetch_supply_ms
from stepsight.bottlenecks.stages.matching import MatchedStage, list_stages
from stepsight.bottlenecks.steps.boundaries import Steps, find_steps
from stepsight.bottlenecks.steps.breakdown import Breakdown, break_down
from stepsight.bottlenecks.steps.ops import SmallOps, op_table, small_ops
from stepsight.bottlenecks.steps.profiler_cost import profiler_ms
from stepsight.model.notes import CaptureNotes, upgraded
from stepsight.model.report import PARTS, Op, Stage
from stepsight.model.stage_kinds import EARLIER, LOADERS
from stepsight.model.trace import PS_PER_MS, Floats, Role, Trace, TracedStage

# These are judgements. Below this share of the step, waiting for input is not worth naming a slow stage.
INPUT_WAIT_PERCENT = 10.0
# A trace whose only step is this short, and runs no op, recorded nothing.
STUB_MS = 0.5
# If the stages explain less of the wait than this, the loop is waiting for something that the trace does not show.
EXPLAINED_SHARE = 0.3


@dataclass(frozen=True, kw_only=True)
class Analysis:
    host: str
    framework: str
    devices: list[str]
    numbers: list[int]
    inferred: bool
    starts_ms: Floats
    parts_ms: dict[str, Floats]
    has_fetch_events: bool
    overlapped_input_ms: float
    """Per step, how much of the wait for input overlaps host ops that were launched earlier."""
    is_asynchronous: bool
    """Whether the loop queues work without waiting for it. If so, the last step includes draining the queue."""
    pipeline: list[MatchedStage]
    slowest: MatchedStage | None
    """The stage with most of the wait, however short the wait is."""
    supply_ms: float | None
    """How long the stages before the last prefetch need for one step's batches."""
    ops: list[Op]
    small_ops: SmallOps
    retraced: list[str]
    """The functions that were traced or compiled during the steps."""
    host_hotspot: tuple[str, float] | None
    """The Python call or named range that holds most of the `host` part, and its milliseconds per step."""
    profiler_ms: float
    """The profiler's overhead per step; 0 if it is unknown or small."""
    notes: CaptureNotes | None

    @property
    def stages(self) -> list[Stage]:
        return [matched.stage for matched in self.pipeline]

    @property
    def steps_ms(self) -> Floats:
        total: Floats = np.sum(list(self.parts_ms.values()), axis=0)
        return total

    @property
    def step_ms(self) -> float:
        return float(self.steps_ms.mean())

    def ms(self, part: str) -> float:
        return float(self.parts_ms[part].mean())

    def percent(self, part: str) -> float:
        return 100 * self.ms(part) / self.step_ms

    @property
    def is_stub(self) -> bool:
        """Whether the trace is empty. PyTorch writes one when the loop ends just as a new profiling cycle begins."""
        return len(self.numbers) == 1 and self.ms("host") == self.step_ms < STUB_MS

    @property
    def verdict(self) -> str:
        return max(PARTS, key=self.ms)

    @property
    def bottleneck(self) -> MatchedStage | None:
        return self.slowest if self.percent("input") >= INPUT_WAIT_PERCENT else None


def analyse(trace: Trace, notes: CaptureNotes | None) -> Analysis:
    notes = notes and upgraded(notes, trace.names)
    steps = find_steps(trace, notes.steps if notes else None)
    breakdown = break_down(trace, steps)
    root, costs = blame_pipeline(trace, steps, breakdown.waiting) or (None, {})
    if root and notes and _is_made_by_keras(root, notes):
        root, costs = None, {}
    waited = breakdown.waiting.total()
    is_explained = sum(cost.wait for cost in costs.values()) >= EXPLAINED_SHARE * waited > 0
    # A wait costs nothing while the device is busy, so scale the stages' waits down to the `input` part.
    for cost in costs.values():
        cost.wait *= min(1, float(breakdown.parts_ms["input"].sum()) * PS_PER_MS / waited) if waited else 0
    pipeline = list_stages(root, costs, notes.stages if notes else [], len(steps))
    timed = [matched for matched in pipeline if matched.stage.wait_ms]
    slowest = max(timed, key=lambda matched: matched.stage.wait_ms or 0) if is_explained and timed else None
    if root is None and len(pipeline) == 1:
        slowest = pipeline[0] = pipeline[0].with_wait(float(breakdown.parts_ms["input"].mean()))
    elif slowest and slowest.stage.kind == EARLIER:
        slowest = None
    traced_calls = steps.select(trace, trace.with_role(Role.TRACED_CALL))
    compiling_calls = trace.enclosing(steps.select(trace, trace.with_role(Role.COMPILE)), trace.with_role(Role.CALL))
    retraced = np.bincount(trace.name[np.append(traced_calls, compiling_calls[compiling_calls >= 0])])
    return Analysis(
        host=trace.host,
        framework=trace.framework,
        devices=breakdown.devices,
        numbers=steps.numbers,
        inferred=steps.inferred,
        starts_ms=steps.edges[:-1] / PS_PER_MS,
        parts_ms=breakdown.parts_ms,
        has_fetch_events=bool(len(steps.fetches) or breakdown.parts_ms["input"].any()),
        overlapped_input_ms=breakdown.overlapped_input_ms,
        is_asynchronous=trace.asynchronous_ops or bool(breakdown.devices),
        pipeline=pipeline,
        slowest=slowest,
        supply_ms=(notes and notes.loader_pace_ms) or prefetch_supply_ms(trace, steps, root),
        ops=op_table(trace, steps, breakdown.devices),
        small_ops=small_ops(trace, steps, breakdown.devices, breakdown.idle),
        retraced=[trace.names[name] for name in np.argsort(-retraced)[:3].tolist() if retraced[name]],
        host_hotspot=_host_hotspot(trace, steps, breakdown),
        profiler_ms=profiler_ms(trace, steps, breakdown, notes),
        notes=notes,
    )


def _is_made_by_keras(root: TracedStage, notes: CaptureNotes) -> bool:
    """Keras wraps other kinds of data in its own pipeline or DataLoader, which the user cannot change."""
    if not notes.stages:
        return notes.keras_loader and root.kind == "DataLoader"
    return root.kind != notes.stages[-1].kind and bool(LOADERS & {root.kind, notes.stages[-1].kind})


def _host_hotspot(trace: Trace, steps: Steps, breakdown: Breakdown) -> tuple[str, float] | None:
    """The innermost call or named range that covers over half of the idle time."""
    events = steps.select(trace, trace.on_device(None, Role.PYTHON, Role.ANNOTATION, Role.UPDATE))
    events = trace.on_tracks(events, lambda track: track.group == "host")
    if len(markers := trace.on_device(None, Role.STEP)):
        events = events[np.isin(trace.track_of(events), trace.track_of(markers))]
    names, idle = trace.name[events], breakdown.idle.total()
    totals = np.bincount(names, trace.lengths(events))
    for name in sorted(np.flatnonzero(totals > idle / 2).tolist(), key=totals.__getitem__)[:50]:
        covered = (Intervals.of(trace, events[names == name]) & breakdown.idle).total()
        if covered > idle / 2:
            return trace.names[name].lstrip("$"), covered / PS_PER_MS / len(steps)
    return None
