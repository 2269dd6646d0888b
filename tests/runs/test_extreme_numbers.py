"""Numbers at the ends of what a double holds, as fuzzing brings them. NumPy's warnings count as failures."""

import math
import sys

import numpy as np
import pytest
from runs.events import tensor_value

from stepsight.health.rules.stalled import patience_s
from stepsight.health.training import RunLogs
from stepsight.model.series import Series
from stepsight.runs.plugins import histograms, media
from stepsight.runs.views import derived_series
from stepsight.runs.views.downsampling import View, downsample, origin

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

LARGEST = sys.float_info.max


def written_at(*wall_times: float) -> Series:
    steps = np.arange(len(wall_times))
    return Series(steps=steps, values=steps.astype(float), wall_times=np.array(wall_times))


def test_a_point_whose_relative_time_overflows_is_left_off_that_axis():
    series, view = written_at(-LARGEST, 0, LARGEST), View("relative", 10, 0, None)
    assert downsample(series, view, origin(series)).steps.tolist() == [0, 1]
    assert derived_series.curve_along(series, view, None).steps.tolist() == [0, 1]


def test_times_that_are_not_finite_do_not_count_as_pauses():
    series = written_at(0, 1000, math.inf, math.inf, math.nan, -LARGEST, LARGEST)
    assert patience_s([RunLogs(run="a", scalars={"loss": series})]) == 3000


@pytest.mark.parametrize("edge", [LARGEST, -LARGEST, 0])
@pytest.mark.parametrize("count", [1, LARGEST])
def test_a_histogram_gets_a_finite_grid(edge, count):
    edges, [counts] = histograms.on_one_grid([np.array([[edge, edge, count]] * 2, float)], 4)
    assert np.isfinite([*edges, *counts]).all()
    assert edges[0] <= edge <= edges[-1]
    assert counts.max() == min(2 * count, LARGEST)


def test_a_signalling_nan_is_a_nan():
    value = tensor_value("h", "histograms", shape=[1, 3], dtype="DT_FLOAT", tensor_content=b"\x01\x00\x80\x7f" * 3)
    assert np.isnan(media.buckets(memoryview(value.SerializeToString()))).all()
