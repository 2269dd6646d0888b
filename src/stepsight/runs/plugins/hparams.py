"""Hyperparameters as TensorBoard's plugin logs them (tensorboard/plugins/hparams/plugin_data.proto and api.proto).

A run may hold a *session* (the values that it was trained with, and how it ended) and an *experiment* (a declaration
of the names in a sweep). Both sit in a value's metadata, which is fetched from the file when first asked for.
"""

import math
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from stepsight.model.errors import StepsightError
from stepsight.runs.loading.folder import PARALLEL_REQUESTS
from stepsight.runs.plugins.fetching import fetch
from stepsight.runs.points import HPARAMS, TagKey
from stepsight.runs.run import Run
from stepsight.wire.messages import UnreadableValueError, parse, text

EXPERIMENT, START, END = (
    TagKey(HPARAMS, f"_hparams_/{name}") for name in ("experiment", "session_start_info", "session_end_info")
)
# Some loops log the same hyperparameters at every step.
MOST_RECORDS_IN_FILE = 100

Setting = float | str | bool


@dataclass
class Logged:
    """What one run says. `start` and `end` are the latest messages of their kinds."""

    values: dict[str, Setting] = field(default_factory=dict)
    start: Any = None
    end: Any = None
    experiments: list[Any] = field(default_factory=list)
    problem: str | None = None


_known: WeakKeyDictionary[Run, Logged] = WeakKeyDictionary()


def logged_by(runs: Iterable[Run]) -> dict[str, Logged]:
    """By name, for the runs that log anything about hyperparameters."""
    having = [run for run in runs if START in run.keys or EXPERIMENT in run.keys]
    if sum(run.store.remote and run not in _known for run in having) < 2:
        return {run.name: _logged(run) for run in having}
    with ThreadPoolExecutor(PARALLEL_REQUESTS) as pool:
        return dict(zip((run.name for run in having), pool.map(_logged, having), strict=True))


def setting(value: Any) -> Setting | None:
    """Of a google.protobuf.Value. No writer logs its lists, maps or null."""
    if value.HasField("number"):
        return float(value.number)
    if value.HasField("text"):
        return text(value.text)
    return bool(value.flag) if value.HasField("flag") else None


def agree(some: dict[str, Setting], others: dict[str, Setting]) -> bool:
    """Whether no name has two different values."""
    return all(
        value == others[name] or (_is_nan(value) and _is_nan(others[name]))
        for name, value in some.items()
        if name in others
    )


def _is_nan(value: Setting) -> bool:
    return isinstance(value, float) and math.isnan(value)


def _logged(run: Run) -> Logged:
    if (logged := _known.get(run)) is not None:
        return logged
    try:
        logged = _read(run)
    except UnreadableValueError as error:
        logged = Logged(problem=str(error))
    except StepsightError as error:
        return Logged(problem=str(error))  # An outage may pass, so it is not remembered.
    _known[run] = logged
    return logged


def _read(run: Run) -> Logged:
    """Restarts are ignored: a resumed job keeps the hyperparameters that it does not log again."""
    logged = Logged()
    for number in range(len(run.files)):
        values: dict[str, Setting] = {}
        for data in _records(run, number, START):
            logged.start, logged.end = data.start, None
            settings = ((text(pair.name), setting(pair.value)) for pair in data.start.settings)
            values |= {name: value for name, value in settings if value is not None}
        # A later file that contradicts an earlier one is another configuration, run in the same folder.
        logged.values = logged.values | values if agree(logged.values, values) else values
        for data in _records(run, number, END):
            logged.end = data.end
        logged.experiments += [data.experiment for data in _records(run, number, EXPERIMENT)]
    return logged


def _records(run: Run, file_number: int, key: TagKey) -> Iterator[Any]:
    if (points := run.files[file_number].tags.get(key)) is None:
        return
    rows = points.rows
    if points.size > MOST_RECORDS_IN_FILE:
        half = MOST_RECORDS_IN_FILE // 2
        rows = np.hstack([rows[:, :half], rows[:, -half:]])
    for data in fetch(run, np.vstack([rows, np.full(rows.shape[1], file_number, np.int64)])):
        # TensorFlow 1's writer strips the metadata from all but a tag's first value.
        if content := parse("Value", data).metadata.plugin.content:
            yield parse("Hyperparameters", content)
