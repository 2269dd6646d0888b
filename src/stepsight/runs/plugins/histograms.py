"""Views of histograms whose buckets differ from step to step. A bucket's values are taken to be spread evenly."""

import sys
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

# In hundredths of a percent: the extremes, the median, and a normal distribution's 0.5, 1 and 1.5 deviations.
BASIS_POINTS = (0, 668, 1587, 3085, 5000, 6915, 8413, 9332, 10000)
# Each bucket is compared with every edge, so this bounds the temporary array.
BUCKETS_AT_ONCE = 4096
LARGEST = sys.float_info.max


def quantiles(buckets: Floats) -> Floats:
    """The value at each of BASIS_POINTS."""
    if not len(buckets):
        return np.zeros(len(BASIS_POINTS))
    lefts, rights, counts = buckets.T
    with np.errstate(all="ignore"):
        reached = np.cumsum(counts)
        wanted = reached[-1] * (np.array(BASIS_POINTS) / 10000)
        index = np.minimum(reached.searchsorted(wanted, "right"), len(counts) - 1)
        before = reached[index] - counts[index]
        low = np.where(before > 0, lefts[index], lefts[0])
        values = low + (wanted - before) / counts[index] * (rights[index] - low)
    return np.asarray(np.where(wanted >= reached[-1], rights[-1], values))


def on_one_grid(histograms: Sequence[Floats], bins: int) -> tuple[Floats, list[Floats]]:
    """Common edges, and each histogram's counts between them. Buckets that are not finite are left out."""
    histograms = [buckets[np.isfinite(buckets).all(axis=1) & (buckets[:, 2] > 0)] for buckets in histograms]
    low = min((buckets[:, 0].min() for buckets in histograms if len(buckets)), default=0.0)
    high = max((buckets[:, 1].max() for buckets in histograms if len(buckets)), default=0.0)
    if high <= low:
        margin = abs(float(low)) / 10 or 1.0
        low, high = max(float(low) - margin, -LARGEST), min(float(low) + margin, LARGEST)
    edges = 2 * np.linspace(low / 2, high / 2, bins + 1)
    with np.errstate(all="ignore"):
        return edges, [np.nan_to_num(_spread(buckets, edges)) for buckets in histograms]


def _spread(buckets: Floats, edges: Floats) -> Floats:
    if len(buckets) > BUCKETS_AT_ONCE:
        starts = range(0, len(buckets), BUCKETS_AT_ONCE)
        return np.asarray(sum(_spread(buckets[start : start + BUCKETS_AT_ONCE], edges) for start in starts))
    lefts, rights, counts = buckets.T
    below = (edges[:, None] - lefts) / (rights - lefts)
    # A bucket without width lies wholly on one side of an edge.
    below = np.where(rights > lefts, np.nan_to_num(below).clip(0, 1), edges[:, None] > lefts)
    below[0], below[-1] = 0, 1
    return np.asarray(np.diff((below * counts).sum(axis=1)))
