"""Reads the runs of a log folder, and runs the health rules on them."""

import os
from collections.abc import Mapping
from functools import cache, partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from stepsight.health.names import matches
from stepsight.health.training import Histogram, RunLogs, trainings_among
from stepsight.model.errors import StepsightError
from stepsight.model.report import Problem
from stepsight.runs.loading.catalog import Catalog
from stepsight.runs.loading.folder import LogFolder
from stepsight.runs.points import HISTOGRAMS, SCALARS, STEP, TagKey
from stepsight.runs.run import Run, natural_order
from stepsight.storage.locations import open_store
from stepsight.storage.store import Mount, StoreError, readable

if TYPE_CHECKING:
    from stepsight.health.examination import Examination

# Histograms are read from disk on demand, so only these few are sampled. 0 is a tag's first and 1 its last.
SAMPLED_HISTOGRAMS = (0, 0.1, 0.2, 0.4, 0.6, 0.8, 0.9, 1)


class FolderHealth(NamedTuple):
    trainings: list["Examination"]
    problems: list[Problem]


def health_under(path: str | os.PathLike[str], overrides: Mapping[str, str]) -> FolderHealth:
    catalog = Catalog([""])
    LogFolder(Mount("", open_store(path)), catalog).refresh()
    runs = {name: catalog.snapshot.runs[name].run for name in sorted(catalog.snapshot.runs, key=natural_order)}
    problems = [
        Problem(path=file.path, message=f"Run {run.name}: {notice.text}")
        for run in runs.values()
        for file in run.files
        for notice in file.notices
        if notice.level in ("warning", "error")
    ]
    tags = {key.tag for run in runs.values() for key in run.keys}
    for pattern in overrides:
        if not any(matches(tag, pattern) for tag in tags):
            raise StepsightError(f"No run under {readable(os.fspath(path))} has a tag that matches {pattern!r}.")
    with_data = [name for name, run in runs.items() if run.tags(SCALARS) or run.tags(HISTOGRAMS)]
    if not with_data:
        return FolderHealth([], problems)
    # Imported here, so that a folder with only a profile does not load the health rules.
    from stepsight.health.examination import examine

    groups = ([logged(runs[name], problems) for name in group] for group in trainings_among(with_data))
    return FolderHealth([examine(group, overrides) for group in groups], problems)


def logged(run: Run, problems: list[Problem]) -> RunLogs:
    """A run's data for the rules. If a rule later fails to read a histogram, that is appended to `problems`."""
    return RunLogs(
        run=run.name,
        scalars={tag: run.series(tag) for tag in run.tags(SCALARS)},
        histograms={tag: cache(partial(_sampled_histograms, run, tag, problems)) for tag in run.tags(HISTOGRAMS)},
    )


def _sampled_histograms(run: Run, tag: str, problems: list[Problem]) -> list[Histogram]:
    from stepsight.runs.plugins.fetching import fetch
    from stepsight.runs.plugins.media import buckets
    from stepsight.wire.messages import UnreadableValueError

    rows = run.attempts(TagKey(HISTOGRAMS, tag)).current
    if not rows.shape[1]:
        return []
    rows = rows[:, np.unique(np.round(np.multiply(SAMPLED_HISTOGRAMS, rows.shape[1] - 1)).astype(int))]
    try:
        return list(zip(rows[STEP].tolist(), map(buckets, fetch(run, rows)), strict=True))
    except (UnreadableValueError, StoreError) as error:
        problems.append(Problem(path=run.name, message=f"The histogram {tag} of run {run.name}: {error}"))
        return []
