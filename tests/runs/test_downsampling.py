import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stepsight.model.series import Series
from stepsight.runs.plugins.histograms import on_one_grid
from stepsight.runs.views.downsampling import View, downsample, origin


def series(values, wall_times=None) -> Series:
    steps = np.arange(len(values), dtype=np.int64)
    times = 1000.0 + steps if wall_times is None else np.array(wall_times, float)
    return Series(steps=steps, values=np.array(values, float), wall_times=times)


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.lists(st.floats(), min_size=30, max_size=200), st.integers(1, 12))
def test_each_column_keeps_its_extremes_and_a_non_finite_point(values, columns):
    whole = series(values)
    line = downsample(whole, View("step", columns, 0, None), 0)
    assert np.array_equal(line.values, whole.values[line.steps], equal_nan=True)
    assert (line.steps[0], line.steps[-1]) == (0, len(values) - 1)
    assert len(line.steps) <= 3 * columns + 2
    edges = (len(values) - 1) / columns * np.arange(1, columns)
    for column in np.split(whole.steps, np.ceil(edges).astype(int)):
        all_values, kept = whole.values[column], line.values[np.isin(line.steps, column)]
        finite = all_values[np.isfinite(all_values)]
        assert np.isfinite(all_values).all() == np.isfinite(kept).all()
        assert not len(finite) or (finite.min() in kept and finite.max() in kept)


def test_zooming_reaches_the_exact_points_and_one_more_each_side():
    line = downsample(series(np.sin(np.arange(100_000))), View("step", 100, 0, (500, 600)), 0)
    assert line.exact
    assert line.steps.tolist() == list(range(499, 602))


def test_smoothing_is_over_all_points_and_not_only_those_drawn():
    values = np.random.default_rng(0).normal(size=3000)
    values[100] = np.nan
    average, count, expected = 0.0, 0, []
    for value in values:
        if np.isfinite(value):
            average, count = 0.9 * average + 0.1 * value, count + 1
        expected.append(average / (1 - 0.9**count) if np.isfinite(value) else value)
    line = downsample(series(values), View("step", 20, 0.9, (50, 2000)), 0)
    np.testing.assert_allclose(line.smoothed, np.array(expected)[line.steps])


def test_a_time_axis_orders_points_by_time():
    whole = series([1, 2, 3, 4], wall_times=[30, 10, np.nan, 20])
    assert downsample(whole, View("relative", 9, 0, None), origin(whole)).values.tolist() == [2, 4, 1]


@pytest.mark.parametrize("axis", ["step", "relative", "wall"])
def test_a_series_that_a_restart_emptied_is_an_empty_line(axis):
    assert len(downsample(series([]), View(axis, 9, 0.5, (0, 1)), origin(series([]))).steps) == 0


def test_histograms_on_one_grid_keep_their_counts():
    tables = [np.array([[0, 2, 4], [2, 4, 8.0]]), np.array([[4, 4, 5.0]]), np.array([[np.nan, np.nan, 3]])]
    edges, counts = on_one_grid(tables, 4)
    assert edges.tolist() == [0, 1, 2, 3, 4]
    assert [row.tolist() for row in counts] == [[2, 2, 4, 4], [0, 0, 0, 5], [0, 0, 0, 0]]
