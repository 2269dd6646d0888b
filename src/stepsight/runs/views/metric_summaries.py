"""A metric in three numbers: where it ended, and its extremes."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from stepsight.runs.run import Run

# Lightning logs this only to make TensorBoard show hyperparameters. It would be every run's lowest value.
PLACEHOLDER_TAG, PLACEHOLDER = "hp_metric", -1


class Reading(NamedTuple):
    value: float
    step: int


class Outcome(NamedTuple):
    last: Reading
    """NaN stays NaN: a run that blew up did not end on its last good value."""
    lowest: Reading
    highest: Reading
    """Of the finite values, at the first step that reached them. NaN if there are none."""


def outcome(sources: Iterable[tuple[Run, str]]) -> Outcome | None:
    """Over the current attempts of runs and tags that continue one another."""
    parts = [(run.series(tag), tag) for run, tag in sources]
    steps = np.concatenate([series.steps for series, _ in parts]) if len(parts) > 1 else parts[0][0].steps
    values = np.concatenate([series.values for series, _ in parts]) if len(parts) > 1 else parts[0][0].values
    if parts[0][1] == PLACEHOLDER_TAG:
        steps, values = steps[values != PLACEHOLDER], values[values != PLACEHOLDER]
    if not len(values):
        return None
    last = Reading(float(values[-1]), int(steps[-1]))
    if not (finite := np.isfinite(values)).all():
        steps, values = steps[finite], values[finite]
    if not len(values):
        return Outcome(last, *[Reading(float("nan"), last.step)] * 2)
    return Outcome(last, *(Reading(float(values[at]), int(steps[at])) for at in (values.argmin(), values.argmax())))
