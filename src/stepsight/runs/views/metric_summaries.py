"""Summarises a metric by its last, lowest and highest values."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from stepsight.runs.run import Run

# Lightning logs this only to make TensorBoard show hyperparameters. It would be every run's lowest value.
PLACEHOLDER_TAG, PLACEHOLDER = "hp_metric", -1


class ValueAtStep(NamedTuple):
    value: float
    step: int


class MetricSummary(NamedTuple):
    last: ValueAtStep
    """It may be NaN: a run that diverged did not end on its last good value."""
    lowest: ValueAtStep
    highest: ValueAtStep
    """The extremes of the finite values, each at the first step that reached it. NaN if there are none."""


def summarise_metric(sources: Iterable[tuple[Run, str]]) -> MetricSummary | None:
    """Treats the current attempts of the given runs and tags as one series. None if it has no points."""
    parts = [(run.series(tag), tag) for run, tag in sources]
    steps = np.concatenate([series.steps for series, _ in parts]) if len(parts) > 1 else parts[0][0].steps
    values = np.concatenate([series.values for series, _ in parts]) if len(parts) > 1 else parts[0][0].values
    if parts[0][1] == PLACEHOLDER_TAG:
        steps, values = steps[values != PLACEHOLDER], values[values != PLACEHOLDER]
    if not len(values):
        return None
    last = ValueAtStep(float(values[-1]), int(steps[-1]))
    if not (finite := np.isfinite(values)).all():
        steps, values = steps[finite], values[finite]
    if not len(values):
        return MetricSummary(last, *[ValueAtStep(float("nan"), last.step)] * 2)
    return MetricSummary(
        last, *(ValueAtStep(float(values[at]), int(steps[at])) for at in (values.argmin(), values.argmax()))
    )
