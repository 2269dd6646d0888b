"""Derived curves for comparing runs: one tag against another, and the mean of several runs.

Values between a run's points are interpolated linearly, as a chart draws them. Nothing is extrapolated.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stepsight.model.series import Series
from stepsight.runs.views.downsampling import View, in_view, origin, since, visible
from stepsight.wire.envelope import smooth_at

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]
Spread = Literal["deviation", "error", "range"]

# A bound on positions times runs, to keep a chart responsive. Above it, the mean uses a subset of the positions.
MAX_INTERPOLATIONS = 4_000_000


class RunCurve(NamedTuple):
    """One run's points, in the order of `xs`."""

    xs: Floats
    steps: Indices
    wall_times: Floats
    values: Floats
    smoothed: Floats
    doubles_back: bool
    """Whether x both rises and falls during training, so that one x can belong to unrelated steps."""


class ChartLine(NamedTuple):
    """What a chart needs of a curve or a mean. A mean has no steps or wall times of its own."""

    steps: Indices
    wall_times: Floats
    values: Floats
    smoothed: Floats
    xs: Floats
    lower: Floats
    upper: Floats
    counts: Floats
    """How many runs have a finite value here."""
    left_out: Floats
    """How many have NaN or an infinity."""
    exact: bool


def curve_along(series: Series, view: View, metric: Series | None) -> RunCurve:
    """Puts the series against `metric`'s value at the same step, or along the view's axis if `metric` is None."""
    steps, wall_times, values = series.steps, series.wall_times, series.values
    if metric is not None:
        xs = _metric_at_steps(steps, metric)
    elif view.axis == "step":
        xs = steps.astype(np.float64)
    else:
        xs = since(wall_times, origin(series)) if view.axis == "relative" else wall_times
    smoothed = smooth_at(values, np.arange(len(values), dtype=np.int64), view.smoothing) if view.smoothing else values
    columns = (xs, steps, wall_times, values, smoothed)
    if (finite := np.isfinite(xs)).all() and (xs[1:] >= xs[:-1]).all():
        return RunCurve(*columns, False)
    placed = np.flatnonzero(finite)
    later, earlier = xs[placed[1:]], xs[placed[:-1]]
    rises, falls = bool((later > earlier).any()), bool((later < earlier).any())
    order = placed[::-1] if falls and not rises else placed[np.argsort(xs[placed], kind="stable")]
    doubles_back = metric is not None and rises and falls
    return RunCurve(xs[order], steps[order], wall_times[order], values[order], smoothed[order], doubles_back)


def downsample_curve(curve: RunCurve, view: View) -> ChartLine:
    chosen, exact = visible(curve.xs, [curve.values], view)
    values, smoothed = curve.values[chosen], curve.smoothed[chosen]
    finite = np.isfinite(values).astype(np.float64)
    where = (curve.steps[chosen], curve.wall_times[chosen])
    return ChartLine(*where, values, smoothed, curve.xs[chosen], smoothed, smoothed, finite, 1 - finite, exact)


def mean(curves: Sequence[RunCurve], view: View, spread: Spread) -> ChartLine:
    """The mean at each position where any run has a point. Every run has the same weight, however often it logs."""
    tables = []
    for curve in curves:
        xs, values = _average_duplicates(curve.xs, curve.values)
        tables.append((xs, values, _average_duplicates(curve.xs, curve.smoothed)[1] if view.smoothing else values))
    grid, complete = _grid([(xs, values) for xs, values, _ in tables], view)
    raw, left_out = _Moments(len(grid)), np.zeros(len(grid))
    smooth = _Moments(len(grid)) if view.smoothing else raw
    for xs, values, smoothed in tables:
        span = slice(int(grid.searchsorted(xs[0])), int(grid.searchsorted(xs[-1], "right")))
        here = np.interp(grid[span], xs, values)
        left_out[span] += ~np.isfinite(here)
        raw.add(span, here)
        if view.smoothing:
            smooth.add(span, np.interp(grid[span], xs, smoothed))
    values, (lower, upper) = raw.means(), smooth.band(spread)
    chosen, exact = visible(grid, [values, lower, upper, np.where(left_out > 0, np.nan, raw.count)], view)
    columns = [column[chosen] for column in (values, smooth.means(), grid, lower, upper, raw.count, left_out)]
    values, smoothed, xs, lower, upper, counts, left_out = columns
    where = (np.zeros(len(chosen), np.int64), np.full(len(chosen), np.nan))
    return ChartLine(*where, values, smoothed, xs, lower, upper, counts, left_out, exact and complete)


class _Moments:
    """Welford's running mean and variance at each position, which keep their precision when runs nearly agree."""

    def __init__(self, size: int) -> None:
        self.count, self._mean, self._squares = np.zeros(size), np.zeros(size), np.zeros(size)
        self._lowest, self._highest = np.full(size, np.nan), np.full(size, np.nan)

    def add(self, span: slice, values: Floats) -> None:
        finite = np.isfinite(values)
        at = span if finite.all() else np.flatnonzero(finite) + span.start
        values = values[finite]
        self.count[at] += 1
        with np.errstate(over="ignore", invalid="ignore"):
            change = values - self._mean[at]
            self._mean[at] += change / self.count[at]
            self._squares[at] += change * (values - self._mean[at])
        self._lowest[at], self._highest[at] = np.fmin(self._lowest[at], values), np.fmax(self._highest[at], values)

    def means(self) -> Floats:
        return np.where(self.count > 0, self._mean, np.nan)

    def band(self, spread: Spread) -> tuple[Floats, Floats]:
        """NaN where there are fewer than two runs."""
        count = np.where(self.count > 1, self.count, np.nan)
        if spread == "range":
            return self._lowest + 0 * count, self._highest + 0 * count
        with np.errstate(over="ignore", invalid="ignore"):
            reach = np.sqrt(self._squares / (count - 1) / (count if spread == "error" else 1))
            return self._mean - reach, self._mean + reach


def _grid(tables: list[tuple[Floats, Floats]], view: View) -> tuple[Floats, bool]:
    """The positions at which to compute a mean, and whether they include every point in view."""
    max_positions = max(MAX_INTERPOLATIONS // len(tables), 64)
    first = tables[0][0]
    if all(np.array_equal(xs, first) for xs, _ in tables[1:]):
        start, stop = in_view(first, view)
        return first[max(start - 1, 0) : stop + 1], True
    # Each run's own extremes are among the positions, so that a spike in one of them still shows.
    each = view._replace(columns=max(view.columns, max_positions // len(tables) // 2))
    picks = [(xs, *visible(xs, [values], each)) for xs, values in tables]
    grid = np.unique(np.concatenate([xs[chosen] for xs, chosen, _ in picks]))
    start, stop = in_view(grid, view)
    grid = grid[max(start - 1, 0) : stop + 1]
    if len(grid) <= max_positions:
        return grid, all(exact for _, _, exact in picks)
    extremes = [xs[[0, int(values.argmin()), int(values.argmax()), -1]] for xs, values in tables]
    return np.unique(np.concatenate([grid[:: len(grid) // max_positions + 1], *extremes])), False


def _metric_at_steps(steps: Indices, metric: Series) -> Floats:
    if np.array_equal(steps, metric.steps):
        return metric.values
    if not len(metric):
        return np.full(len(steps), np.nan)
    # If a step has several values, use the one written last.
    last = np.append(metric.steps[1:] != metric.steps[:-1], True)
    return np.asarray(np.interp(steps, metric.steps[last], metric.values[last], left=np.nan, right=np.nan))


def _average_duplicates(xs: Floats, values: Floats) -> tuple[Floats, Floats]:
    """Replaces the points that share a position by their mean."""
    if (new := xs[1:] != xs[:-1]).all():
        return xs, values
    starts = np.flatnonzero(np.append(True, new))
    with np.errstate(over="ignore", invalid="ignore"):
        return xs[starts], np.add.reduceat(values, starts) / np.diff(starts, append=len(xs))
