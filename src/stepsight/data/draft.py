"""A plan in the making: the pipeline as rewritten so far, and the conditions that several rewrites share."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from stepsight.data.effects import BARRIERS, Cause, Effect, Effects
from stepsight.data.flow import Flow
from stepsight.data.probing import Probe
from stepsight.data.sizing import Sizer
from stepsight.tfgraph.stage import Stage

Measure = Callable[[], float | str | None]
"""Gives a gain, or else words for what it measured."""


@dataclass(frozen=True, kw_only=True)
class Change:
    """`rewrite` is stable between releases; the prose is not."""

    rewrite: str
    what: str
    why: str
    source: str | None = None
    gain: float | None = None
    """How many times faster that part ran on a sample; None if it was not measured, or is no such factor."""
    _instead_of_gain: str = field(default="", repr=False, compare=False)
    """What was measured instead, or why nothing was."""


@dataclass(frozen=True, kw_only=True)
class Declined:
    rewrite: str
    what: str
    why: str
    source: str | None = None


@dataclass(frozen=True, kw_only=True)
class Terms:
    """What the caller allows."""

    epochs: int | None
    tolerance: float
    memory_budget: int
    cache_dir: Path | None
    checkpointable: bool


class Draft:
    def __init__(self, root: Stage, terms: Terms, effects: Effects, probe: Probe) -> None:
        self.terms, self.effects, self.probe = terms, effects, probe
        self.flow = Flow(root)
        self.sizer = Sizer(self.flow, probe)
        self.memory_left: float = terms.memory_budget
        self.changes: list[Change] = []
        self.declined: list[Declined] = []
        self._unmeasured: dict[int, tuple[Change, Measure]] = {}
        self._settled: set[object] = set()

    @property
    def root(self) -> Stage:
        return self.flow.root

    @root.setter
    def root(self, root: Stage) -> None:
        self.flow.root = root

    def part(self, root: Stage, *, after: Stage) -> Draft:
        """For trying rewrites on the stages between these two. It does not see their readers, so no float may move."""
        part = Draft(root, replace(self.terms, tolerance=0), self.effects, self.probe)
        part._settled = {stage.identity for stage in after.walk()}
        return part

    def replace(self, old: Stage, new: Stage) -> None:
        replaced = {old: new}
        for stage in self.root.walk():
            if stage not in replaced:
                replaced[stage] = stage.on(*(replaced[upstream] for upstream in stage.inputs))
        self.root = replaced[self.root]

    def find(self, identity: object) -> Stage | None:
        return next((stage for stage in self.root.walk() if stage.identity is identity), None)

    def is_open(self, stage: Stage) -> bool:
        """Whether the stage may be replaced: no sealed stage reads it."""
        return not any(other.sealed for other in self.flow.downstream(stage))

    def each(self, wanted: Callable[[Stage], bool]) -> Iterator[Stage]:
        """Open stages, sources first, each as it stands after the changes made on the way."""
        for identity in [stage.identity for stage in self.root.walk() if stage.identity not in self._settled]:
            stage = self.find(identity)
            if stage is not None and not stage.sealed and wanted(stage) and self.is_open(stage):
                yield stage

    def accept(self, rewrite: str, stage: Stage, what: str, why: str, gain: float | None = None) -> None:
        change = Change(rewrite=rewrite, what=what, why=why, source=stage.source)
        self.changes.append(self._with_gain(change, gain))

    def measure_later(self, gain: Measure) -> None:
        """For the last change: its gain decides nothing, so it gets what time the decisions leave."""
        self._unmeasured[id(self.changes[-1])] = self.changes[-1], gain

    def finish_measuring(self) -> None:
        for index, change in enumerate(self.changes):
            if id(change) in self._unmeasured:
                self.changes[index] = self._with_gain(change, self._unmeasured[id(change)][1]())

    def forget_measures(self) -> None:
        """They refer back to the draft, which would keep its sampled rows until the next garbage collection."""
        self._unmeasured.clear()

    def _with_gain(self, change: Change, gain: float | str | None) -> Change:
        if gain is None:
            why = "checkpointable=True times nothing" if self.terms.checkpointable else self.why_unmeasured()
            gain = f"not measured, as {why}"
        return replace(change, _instead_of_gain=gain) if isinstance(gain, str) else replace(change, gain=gain)

    def decline(self, rewrite: str, stage: Stage, what: str, why: str) -> None:
        self.declined.append(Declined(rewrite=rewrite, what=what, why=why, source=stage.source))

    def obstacle_to_running_ahead(self, stage: Stage) -> str | None:
        """Why this stage, and all that feeds it, must not run before its rows are asked for."""
        if barrier := self.effects.up_to(stage, *BARRIERS):
            return explain(barrier)
        for upstream in stage.walk():
            if len(self.flow.consumers(upstream)) > 1 and (cause := self._takes_turns(upstream)):
                return f"{cause} for several readers, and reading ahead would change which gets what"
        stopper = self.flow.stopper(stage, beyond_repeats=True)
        if stopper and (cause := self.effects.up_to(stage, Effect.SEEDED)):
            return f"{cause} from a seed, and rows that {stopper} leaves unread would use up draws"
        if (restarter := self.restarter(stage)) and (stopper or self.flow.is_endless(self.root)):
            return (
                f"{restarter} restarts a seeded shuffle, and reading further ahead would use up the seeds of later "
                f"epochs; put {restarter.label}() last to allow it"
            )
        return None

    def restarter(self, stage: Stage) -> Stage | None:
        """A stage, up to this one, that starts a pass over a seeded shuffle only once it is read far enough."""
        starters = (other for other in stage.walk() if other.kind in ("Repeat", "Concatenate"))
        return next((other for other in starters if self._starts_late(other)), None)

    def obstacle_to_grouping(self, stage: Stage) -> str | None:
        """Why this stage must not handle several rows at once, in which case one bad row fails them all."""
        if obstacle := self.obstacle_to_running_ahead(stage):
            return obstacle
        if ignorer := self.flow.first_downstream(stage, "IgnoreErrors"):
            return f"one bad row would make {ignorer} drop its whole chunk"
        if (sample := self.probe.sample(stage)) is None:
            return self.why_unmeasured()
        return "some rows raise errors" if sample.has_errors else None

    def why_unmeasured(self) -> str:
        if self.terms.checkpointable:
            return "checkpointable=True rules out changes that depend on measuring"
        return "planning ran out of time" if self.probe.seconds_left <= 0 else "a trial gave no rows to measure"

    def _starts_late(self, starter: Stage) -> bool:
        late = starter.inputs[1:] if starter.kind == "Concatenate" else starter.inputs
        if starter.kind == "Repeat" and starter.setting("count") in (0, 1):
            return False
        return any(self.effects.up_to(upstream, Effect.RESEEDED) for upstream in late)

    def _takes_turns(self, shared: Stage) -> Cause | None:
        return self.effects.up_to(shared, Effect.SEEDED, Effect.RESEEDED)


def explain(barrier: Cause) -> str:
    ops = {node.op for function in barrier.stage.functions for node in function.nodes}
    if barrier.effect is Effect.STATE and any(op.startswith("StatelessRandom") for op in ops):
        return f"{barrier}; if it is a Keras random layer's seed, moving that layer into the model would allow this"
    if barrier.remedy is None:
        return str(barrier)
    return f"{barrier}; @stepsight.data.pure on `{barrier.remedy}`, or assume_pure=True, would allow this"
