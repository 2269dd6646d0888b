"""The last check on a rewrite: that it gives what the original gave, on sampled rows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from stepsight.data.analysis.probing import Probe
from stepsight.tfgraph import building
from stepsight.tfgraph.element_ops import Row, to_arrays
from stepsight.tfgraph.stage import Stage

_ROWS_TO_CHECK = 8


def gives_the_same(probe: Probe, old: Stage, new: Stage) -> bool:
    """Bit for bit, on the first rows of their input."""
    if (feed := probe.feed(old.input, endless=False, copied=True)) is None:
        return False
    before, after = (building.build_on(one, feed.take(_ROWS_TO_CHECK)) for one in (old, new))
    return gap_between(probe, before, after, _ROWS_TO_CHECK) == 0


def gap_between(probe: Probe, old: tf.data.Dataset, new: tf.data.Dataset, rows: int) -> float:
    """See `largest_gap`. Infinite too if nothing could be compared."""
    expected = probe.collect(old, rows)
    found = probe.collect(new, len(expected.rows), seconds=math.inf)
    if not expected.rows or expected.has_errors or found.has_errors:
        return math.inf
    return largest_gap(old.element_spec, expected.rows, found.rows)


def largest_gap(spec: Any, a: Sequence[Row], b: Sequence[Row]) -> float:
    """0 if the rows are equal bit for bit, how far floats differ if only they do, and otherwise infinite."""
    if len(a) != len(b):
        return math.inf
    gaps = [0.0]
    for ours, theirs in zip(a, b, strict=True):
        gaps += [_gap(x, y) for x, y in zip(to_arrays(spec, ours), to_arrays(spec, theirs), strict=True)]
    return max(gaps)


def _gap(x: np.ndarray[Any, Any], y: np.ndarray[Any, Any]) -> float:
    if x.shape != y.shape or x.dtype != y.dtype:
        return math.inf
    if x.dtype.kind in "Obiu":
        return 0 if np.array_equal(x, y) else math.inf
    if x.tobytes() == y.tobytes():
        return 0
    x, y = x.astype(np.complex128), y.astype(np.complex128)
    with np.errstate(invalid="ignore"):
        gaps = np.where((x == y) | (np.isnan(x) & np.isnan(y)), 0, np.abs(x - y))
    # Equal values with other bits, such as 0 and -0, are still a difference.
    return max(float(np.nan_to_num(gaps, nan=math.inf, posinf=math.inf).max()), math.ulp(0))
