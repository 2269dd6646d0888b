import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

from stepsight.model.series import Series
from stepsight.runs.views.derived_series import curve_along, downsample_curve, mean
from stepsight.runs.views.downsampling import View

VIEW = View("step", 100, 0, None)
NAN = math.nan


def series(steps, values) -> Series:
    steps = np.array(steps, np.int64)
    return Series(steps=steps, values=np.array(values, np.float64), wall_times=steps + 100.0)


def averaged(*runs, view=VIEW, spread="range"):
    return mean([curve_along(series(*run), view, None) for run in runs], view, spread)


def test_runs_with_other_steps_are_interpolated_and_never_extended():
    line = averaged(([0, 10, 20], [0, 10, 20]), ([5, 15, 30], [1, 1, 1]))
    assert line.xs.tolist() == [0, 5, 10, 15, 20, 30]
    assert line.values.tolist() == [0, 3, 5.5, 8, 10.5, 1]
    assert line.counts.tolist() == [1, 2, 2, 2, 2, 1]
    assert_allclose(line.upper, [NAN, 5, 10, 15, 20, NAN])


@pytest.mark.parametrize(("spread", "reach"), [("deviation", 2), ("error", 2 / math.sqrt(3)), ("range", 2)])
def test_bands_keep_their_precision(spread, reach):
    line = averaged(*(([0], [1e9 + offset]) for offset in (-2, 0, 2)), spread=spread)
    assert_allclose([line.lower[0] - 1e9, line.upper[0] - 1e9], [-reach, reach], atol=1e-6)


def test_non_finite_values_are_left_out_and_counted():
    line = averaged(([0, 1, 2, 3], [1, NAN, math.inf, 1]), ([0, 1, 2, 3], [3, 3, NAN, 3]))
    assert_allclose(line.values, [2, 3, NAN, 2])
    assert line.left_out.tolist() == [0, 1, 2, 0]


def test_a_repeated_step_gives_a_run_no_extra_weight():
    assert averaged(([0, 0, 0], [1, 2, 3]), ([0], [10])).values.tolist() == [6]


@pytest.mark.parametrize("count", [3, 300])
def test_a_reduced_mean_is_true_where_it_is_drawn_and_keeps_a_spike(count):
    random = np.random.default_rng(count)
    runs = [(np.sort(random.choice(10**6, 1000, replace=False)), random.random(1000)) for _ in range(count)]
    runs[1][1][567] = 1e6
    line = averaged(*runs, spread="deviation")
    each = [np.interp(line.xs, *run, left=NAN, right=NAN) for run in runs]
    assert not line.exact and len(line.xs) < 1300
    assert_allclose(line.values, np.nanmean(each, axis=0))
    assert line.xs[line.values.argmax()] == runs[1][0][567]


@pytest.mark.parametrize("other_steps", [[0, 10, 20, 30, 40], [0, 40]])
def test_a_zoomed_mean_has_a_neighbour_on_each_side(other_steps):
    steps = [0, 10, 20, 30, 40]
    line = averaged((steps, steps), (other_steps, [0] * len(other_steps)), view=VIEW._replace(zoom=(20, 20)))
    assert (line.xs.tolist(), line.values.tolist(), line.exact) == ([10, 20, 30], [5, 10, 15], True)


def test_a_metric_as_the_axis():
    loss = series([0, 5, 10, 15], [4, 3, 2, 1])
    tokens = downsample_curve(curve_along(loss, VIEW, series([0, 10], [0, 1000])), VIEW)
    assert (tokens.xs.tolist(), tokens.values.tolist()) == ([0, 500, 1000], [4, 3, 2])
    falling = curve_along(loss, VIEW._replace(smoothing=0.5), series([0, 15], [3, 0]))
    assert (falling.values.tolist(), falling.smoothed[-1], falling.doubles_back) == ([1, 2, 3, 4], 4, False)
    assert curve_along(loss, VIEW, series([0, 5, 10, 15], [0, 2, NAN, 1])).doubles_back
