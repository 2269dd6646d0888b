"""Reduces a series to what a chart of some width can show, without losing a spike."""

import math
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stepsight.model.series import Series
from stepsight.wire.envelope import envelope, smooth_at

Axis = Literal["step", "relative", "wall"]


class View(NamedTuple):
    axis: Axis
    columns: int
    smoothing: float
    zoom: tuple[float, float] | None
    """In the axis's own unit: steps, or seconds."""


class SampledLine(NamedTuple):
    """A subset of the logged points, in the order of the axis. Nothing is interpolated."""

    steps: NDArray[np.int64]
    wall_times: NDArray[np.float64]
    values: NDArray[np.float64]
    smoothed: NDArray[np.float64]
    exact: bool
    """Whether these are all the points in view."""


def origin(series: Series) -> float:
    """The wall time at which relative time is zero. All attempts share it, so that they line up."""
    starts = [float(np.fmin.reduce(part.wall_times)) for part in (series, *series.superseded) if len(part)]
    return min(filter(math.isfinite, starts), default=0.0)


def since(wall_times: NDArray[np.float64], origin_s: float) -> NDArray[np.float64]:
    with np.errstate(all="ignore"):
        return wall_times - origin_s


def downsample(series: Series, view: View, origin_s: float) -> SampledLine:
    steps, wall_times, values = series.steps, series.wall_times, series.values
    if view.axis == "step":
        xs = steps.astype(np.float64)
    else:
        xs = since(wall_times, origin_s) if view.axis == "relative" else wall_times
        if not ((xs[1:] >= xs[:-1]).all() and np.isfinite(xs[[0, -1][: len(xs)]]).all()):
            order = np.argsort(xs, kind="stable")
            order = order[np.isfinite(xs[order])]
            xs, steps, wall_times, values = xs[order], steps[order], wall_times[order], values[order]

    chosen, exact = visible(xs, [values], view)
    raw = values[chosen]
    smoothed = smooth_at(values, chosen, view.smoothing) if view.smoothing else raw
    return SampledLine(steps[chosen], wall_times[chosen], raw, smoothed, exact)


def in_view(xs: NDArray[np.float64], view: View) -> tuple[int, int]:
    if view.zoom is None:
        return 0, len(xs)
    return int(xs.searchsorted(view.zoom[0])), int(xs.searchsorted(view.zoom[1], "right"))


def visible(xs: NDArray[np.float64], curves: list[NDArray[np.float64]], view: View) -> tuple[NDArray[np.int64], bool]:
    """The indices to draw, and whether they are all the points in view. If too many, each pixel column's extremes."""
    start, stop = in_view(xs, view)
    # One more point on each side lets the line run to the chart's edges.
    before, after = max(start - 1, 0), min(stop + 1, len(xs))
    if stop - start <= 2 * view.columns:
        return np.arange(before, after, dtype=np.int64), True
    low, high = view.zoom or (xs[0], xs[-1])
    extremes = [envelope(xs, values, start, stop, view.columns, low, high) for values in curves]
    chosen = extremes[0] if len(extremes) == 1 else np.unique(np.concatenate(extremes))
    return np.concatenate([np.arange(before, start), chosen, np.arange(stop, after)]), False
