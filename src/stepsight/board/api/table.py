"""The runs table. Its rows come apart from their metrics, of which a page asks only for those that it uses."""

import math
from typing import Annotated
from weakref import WeakKeyDictionary

import msgspec

from stepsight.board.routing import RouteGroup, TooLargeError
from stepsight.board.state import Board
from stepsight.runs.json_numbers import json_number
from stepsight.runs.loading.catalog import Snapshot
from stepsight.runs.points import HparamValue
from stepsight.runs.run import Run, natural_order
from stepsight.runs.views.metric_summaries import Outcome, outcome
from stepsight.runs.views.trials import Trial, gather

routes = RouteGroup()

MOST_METRICS = 200

# JSON has no non-finite numbers, and a hyperparameter may be the text "NaN", so those numbers travel in a list.
Cell = HparamValue | list[float | str]


class Wanted(msgspec.Struct):
    metrics: Annotated[list[str], msgspec.Meta(max_length=100_000)] = []


class Row(msgspec.Struct):
    name: str
    members: list[tuple[str, str]]
    """Each run's part and name."""
    step: int | None
    duration: float | None
    hparams: list[tuple[str, Cell]]
    outcomes: list[list[tuple[Cell, str]] | None]
    """For each metric that was asked for: its last, lowest and highest values, with their steps."""


class Table(msgspec.Struct):
    rows: list[Row]
    metrics: list[str]
    """All that there are."""
    problems: list[str]


class _Memory:
    """A live page asks again whenever any run grows, and most runs have not. Weak keys keep no old points alive."""

    def __init__(self, board: Board) -> None:
        self._board = board
        self._gathered: WeakKeyDictionary[Snapshot, tuple[list[Trial], list[str]]] = WeakKeyDictionary()
        self._outcomes: WeakKeyDictionary[Run, dict[str, Outcome | None]] = WeakKeyDictionary()

    def trials(self) -> tuple[list[Trial], list[str]]:
        snapshot = self._board.catalog.snapshot
        trials, metrics = self._gathered.get(snapshot, ([], []))
        if not trials or any(trial.problems for trial in trials):
            trials = gather(listed.run for listed in snapshot.runs.values())
            metrics = sorted({name for trial in trials for name in trial.metrics}, key=natural_order)
            self._gathered[snapshot] = (trials, metrics)
        return trials, metrics

    def outcome(self, sources: list[tuple[Run, str]]) -> Outcome | None:
        if len(sources) != 1:
            return outcome(sources) if sources else None
        [(run, tag)] = sources
        known = self._outcomes.setdefault(run, {})
        if tag not in known:
            known[tag] = outcome(sources)
        return known[tag]


@routes.post("/_api/table")
def table(board: Board, wanted: Wanted) -> Table:
    if len(wanted.metrics) > MOST_METRICS:
        raise TooLargeError(f"The table can use at most {MOST_METRICS} metrics at once, not {len(wanted.metrics):,}.")
    memory = board.service(_Memory)
    trials, metrics = memory.trials()

    def row(trial: Trial) -> Row:
        outcomes = (memory.outcome(trial.metrics.get(name, [])) for name in wanted.metrics)
        return Row(
            trial.name,
            [(part, run.name) for part, run in trial.members],
            trial.last_step,
            trial.duration,
            [(name, _cell(value)) for name, value in trial.hparams.items()],
            [[(_cell(value), str(step)) for value, step in found] if found else None for found in outcomes],
        )

    return Table([row(trial) for trial in trials], metrics, [text for trial in trials for text in trial.problems])


def _cell(value: HparamValue) -> Cell:
    return [json_number(value)] if isinstance(value, float) and not math.isfinite(value) else value
