"""The last check on a rewrite: it must give the same results as the original on sampled elements."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from stepsight.data.analysis.probing import Probe
from stepsight.tfgraph import building
from stepsight.tfgraph.element_ops import FlatElement, to_arrays
from stepsight.tfgraph.stage import Stage

_ELEMENTS_TO_CHECK = 8


def gives_same_elements(probe: Probe, old: Stage, new: Stage) -> bool:
    """Whether both stages give the same bits for the first elements of their input."""
    if (feed := probe.feed(old.input, endless=False, copied=True)) is None:
        return False
    before, after = (building.build_on(one, feed.take(_ELEMENTS_TO_CHECK)) for one in (old, new))
    return difference_between(probe, before, after, _ELEMENTS_TO_CHECK) == 0


def difference_between(probe: Probe, old: tf.data.Dataset, new: tf.data.Dataset, count: int) -> float:
    """The `largest_difference` between the first elements of two datasets. Infinite if nothing could be compared."""
    expected = probe.collect(old, count)
    found = probe.collect(new, len(expected.elements), seconds=math.inf)
    if not expected.elements or expected.has_errors or found.has_errors:
        return math.inf
    return largest_difference(old.element_spec, expected.elements, found.elements)


def largest_difference(spec: Any, a: Sequence[FlatElement], b: Sequence[FlatElement]) -> float:
    """0 if the elements are equal bit for bit, the largest gap if only floats differ, and otherwise infinite."""
    if len(a) != len(b):
        return math.inf
    gaps = [0.0]
    for ours, theirs in zip(a, b, strict=True):
        gaps += [_difference_of(x, y) for x, y in zip(to_arrays(spec, ours), to_arrays(spec, theirs), strict=True)]
    return max(gaps)


def _difference_of(x: np.ndarray[Any, Any], y: np.ndarray[Any, Any]) -> float:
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
