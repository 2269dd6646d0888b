"""A log folder read once, for scripts."""

import os
import warnings
from collections.abc import Callable
from typing import NamedTuple

from stepsight.model.errors import StepsightError
from stepsight.model.series import Series
from stepsight.model.text import printable
from stepsight.runs.catalog import Catalog
from stepsight.runs.folder import LogFolder
from stepsight.runs.run import Run, natural_order
from stepsight.runs.tracks import SCALARS
from stepsight.storage.locations import open_store
from stepsight.storage.store import Mount


class Loaded(NamedTuple):
    runs: list[Run]
    problems: list[str]
    """What was damaged or unreadable."""


def read(logdir: str | os.PathLike[str]) -> dict[str, dict[str, Series]]:
    """Every scalar under `logdir`, as `{run: {tag: series}}`.

    `logdir` is a folder, one event file, or a bucket's URL. A series has the NumPy arrays `steps`, `values` and
    `wall_times`; `superseded` holds the points that restarts replaced. Damage is skipped, with a warning.
    Raises StepsightError if there are no event files to read.
    """
    runs, problems = load(logdir)
    for problem in problems:
        warnings.warn(printable(problem), stacklevel=2)
    return {run.name: {tag: run.series(tag) for tag in run.tags(SCALARS)} for run in runs}


def load(logdir: str | os.PathLike[str], *, chosen: Callable[[str], bool] | None = None) -> Loaded:
    """The runs whose names are `chosen`, in the order of their names."""
    store = open_store(logdir)
    catalog = Catalog([""])
    LogFolder(Mount("", store), catalog, chosen=chosen).refresh()
    snapshot = catalog.snapshot
    runs = [snapshot.runs[name].run for name in sorted(snapshot.runs, key=natural_order)]
    problems = [notice.text for notice in snapshot.notices[""]]
    if not runs:
        absent = "No run's name matches" if chosen else "There are no event files"
        raise StepsightError(problems[0] if problems else f"{absent} in {store.location}.")
    problems += [
        f"Run {run.name}: {notice.text}" for run in runs for notice in run.notices if notice.level != "restart"
    ]
    return Loaded(runs, problems)
