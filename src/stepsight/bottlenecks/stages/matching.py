"""Merges the pipeline stages seen in the trace with those recorded in the capture notes."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cache

from stepsight.bottlenecks.stages.blame import Cost
from stepsight.model.notes import NotedStage
from stepsight.model.report import Stage
from stepsight.model.stage_kinds import OUR_CACHE
from stepsight.model.trace import PS_PER_MS, TracedStage

# Distribution strategies and Keras add these stages to the user's pipeline.
ADDED_ANYWHERE = frozenset({"Prefetch", "Rebatch", "Shard"})
ADDED_AT_END = frozenset({"Map", "Take", "Repeat"})

Pairs = tuple[tuple[int, TracedStage], ...]


@dataclass(frozen=True)
class MatchedStage:
    """A stage of the report, with its counterparts in the trace and in the capture notes."""

    stage: Stage
    traced: TracedStage | None
    noted: NotedStage | None
    pool_threads: int | None = None
    """The size of tf.data's thread pool, if the pool limits the stage more than its own parallelism does."""

    def with_wait(self, wait_ms: float) -> "MatchedStage":
        return replace(self, stage=replace(self.stage, wait_ms=round(wait_ms, 3)))

    @property
    def is_parallel(self) -> bool:
        """Whether the user asked for parallel calls."""
        return bool((self.traced and self.traced.parallel) or (self.noted and self.noted.parallelism))


def list_stages(
    root: TracedStage | None, costs: dict[TracedStage, Cost], noted: list[NotedStage], step_count: int
) -> list[MatchedStage]:
    """Lists the stages, source first. Notes that do not match the trace are of another pipeline, and are ignored."""
    builder = _StageListBuilder(costs, step_count)
    pairs = _align(root, noted) if root and noted else ()
    if noted and pairs is not None:
        builder.add_noted(len(noted) - 1, noted, dict(pairs))
    elif root:
        builder.add_traced(root)
    return builder.stages


def _align(root: TracedStage, noted: list[NotedStage]) -> Pairs | None:
    """Pairs noted and traced stages, last stage first, skipping as few as possible. None if they cannot be matched."""

    @cache
    def best(traced: TracedStage, index: int, at_end: bool) -> tuple[int, Pairs] | None:
        note = noted[index]
        options = []
        if note.kind == traced.kind and note.name == traced.name:
            options.append(paired(traced, index))
        elif not note.inputs and (not at_end or note.function == OUR_CACHE):
            # Python wraps some sources, as `enumerate` wraps a range. The trace describes those better.
            options.append((1, ((index, traced),)))
        if note.removable and len(note.inputs) == 1 and (rest := best(traced, note.inputs[0], at_end)):
            # tf.data's optimiser does remove such stages, so prefer skipping one to pairing it.
            options.insert(0, rest)
        is_added = traced.kind in ADDED_ANYWHERE or (at_end and traced.kind in ADDED_AT_END)
        if is_added and 0 in traced.inputs and (rest := best(traced.inputs[0], index, at_end)):
            options.append((rest[0] + 1, rest[1]))
        return min((option for option in options if option), key=lambda option: option[0], default=None)

    def paired(traced: TracedStage, index: int) -> tuple[int, Pairs] | None:
        inputs = noted[index].inputs
        mismatches = int(traced.kind == "Map" and traced.parallel != bool(noted[index].parallelism))
        found: Pairs = ((index, traced),)
        # TensorFlow may give inputs to a stage that the notes list as a source.
        for slot, upstream in traced.inputs.items() if inputs else ():
            rest = best(upstream, inputs[slot], False) if slot < len(inputs) else None
            if rest is None:
                return None
            mismatches, found = mismatches + rest[0], found + rest[1]
        return mismatches, found

    result = best(root, len(noted) - 1, True)
    return result[1] if result else None


class _StageListBuilder:
    def __init__(self, costs: dict[TracedStage, Cost], step_count: int) -> None:
        self._costs = costs
        self._step_count = step_count
        self._positions: Counter[str] = Counter()
        self.stages: list[MatchedStage] = []

    def add_traced(self, traced: TracedStage, source: str | None = None) -> int:
        inputs = [self.add_traced(upstream, source) for upstream in traced.upstream()]
        return self._add(traced.kind, inputs, traced, None, source)

    def add_noted(self, index: int, noted: list[NotedStage], pairs: dict[int, TracedStage]) -> int:
        note, traced = noted[index], pairs.get(index)
        if traced and note.function == OUR_CACHE:
            self._costs = self._costs | {traced: self._cost_with_upstream(traced)}
            return self._add(note.kind, [], traced, note, note.source)
        if traced and traced.kind != note.kind:
            return self.add_traced(traced, note.source)
        inputs = [self.add_noted(upstream, noted, pairs) for upstream in note.inputs]
        if traced and traced.inner:
            inputs.append(self.add_traced(traced.inner, note.source))
        return self._add(note.kind, inputs, traced, note, note.source)

    def _cost_with_upstream(self, traced: TracedStage) -> Cost:
        own = self._costs.get(traced) or Cost(0, 0, None)
        parts = [self._cost_with_upstream(one) for one in traced.upstream()]
        return replace(
            own, wait=own.wait + sum(one.wait for one in parts), busy=own.busy + sum(one.busy for one in parts)
        )

    def _add(
        self, kind: str, inputs: list[int], traced: TracedStage | None, note: NotedStage | None, source: str | None
    ) -> int:
        cost = self._costs.get(traced) if traced else None
        per_step = PS_PER_MS * self._step_count
        requested = note.parallelism if note and (note.parallelism or 0) > 0 else None
        stage = Stage(
            kind=kind,
            position=self._positions[kind],
            name=(note and (note.name or note.function)) or (traced.name if traced else None),
            source=source,
            inputs=inputs,
            wait_ms=round(cost.wait / per_step, 3) if cost else None,
            busy_ms=round(cost.busy / per_step, 3) if cost else None,
            elements=round(cost.elements / self._step_count, 2) if cost and cost.elements is not None else None,
            parallelism=_rounded(traced.parallelism if traced else None) or requested,
            buffered=_rounded(traced.buffered if traced else None),
            buffer_size=_rounded(traced.buffer_limit if traced else None) or (note.buffer_size if note else None),
            python=bool((traced and traced.python) or (note and note.python)),
        )
        self._positions[kind] += 1
        self.stages.append(MatchedStage(stage, traced, note, cost.pool_threads if cost else None))
        return len(self.stages) - 1


def _rounded(value: float | None) -> float | None:
    return None if value is None else round(value, 1)
