"""The route of the runs table. A page requests values only for the metrics that it shows."""

import math
from typing import Annotated
from weakref import WeakKeyDictionary

import msgspec

from stepsight.board.routing import RouteGroup, TooLargeError
from stepsight.board.state import Dashboard
from stepsight.runs.json_numbers import json_number
from stepsight.runs.loading.catalog import Snapshot
from stepsight.runs.points import HparamValue
from stepsight.runs.run import Run, natural_order
from stepsight.runs.views.metric_summaries import MetricSummary, summarise_metric
from stepsight.runs.views.trials import Trial, group_into_trials

routes = RouteGroup()

MAX_METRICS = 200

# JSON has no non-finite numbers, and a hyperparameter may be the text "NaN", so such numbers are wrapped in a list.
Cell = HparamValue | list[float | str]


class TableQuery(msgspec.Struct):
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


class RunsTable(msgspec.Struct):
    rows: list[Row]
    metrics: list[str]
    """The names of all metrics, whether requested or not."""
    problems: list[str]


class _TableCache:
    """A live page reloads the table when any run grows, but most runs are unchanged. Weak keys let old runs go."""

    def __init__(self, board: Dashboard) -> None:
        self._board = board
        self._trials: WeakKeyDictionary[Snapshot, tuple[list[Trial], list[str]]] = WeakKeyDictionary()
        self._summaries: WeakKeyDictionary[Run, dict[str, MetricSummary | None]] = WeakKeyDictionary()

    def trials(self) -> tuple[list[Trial], list[str]]:
        snapshot = self._board.catalog.snapshot
        trials, metrics = self._trials.get(snapshot, ([], []))
        if not trials or any(trial.problems for trial in trials):
            trials = group_into_trials(listed.run for listed in snapshot.runs.values())
            metrics = sorted({name for trial in trials for name in trial.metrics}, key=natural_order)
            self._trials[snapshot] = (trials, metrics)
        return trials, metrics

    def summarise_metric(self, sources: list[tuple[Run, str]]) -> MetricSummary | None:
        if len(sources) != 1:
            return summarise_metric(sources) if sources else None
        [(run, tag)] = sources
        known = self._summaries.setdefault(run, {})
        if tag not in known:
            known[tag] = summarise_metric(sources)
        return known[tag]


@routes.post("/_api/table")
def table(board: Dashboard, wanted: TableQuery) -> RunsTable:
    if len(wanted.metrics) > MAX_METRICS:
        raise TooLargeError(f"The table can use at most {MAX_METRICS} metrics at once, not {len(wanted.metrics):,}.")
    cache = board.service(_TableCache)
    trials, metrics = cache.trials()

    def row(trial: Trial) -> Row:
        outcomes = (cache.summarise_metric(trial.metrics.get(name, [])) for name in wanted.metrics)
        return Row(
            trial.name,
            [(part, run.name) for part, run in trial.members],
            trial.last_step,
            trial.duration,
            [(name, _cell(value)) for name, value in trial.hparams.items()],
            [[(_cell(value), str(step)) for value, step in found] if found else None for found in outcomes],
        )

    return RunsTable([row(trial) for trial in trials], metrics, [text for trial in trials for text in trial.problems])


def _cell(value: HparamValue) -> Cell:
    return [json_number(value)] if isinstance(value, float) and not math.isfinite(value) else value
