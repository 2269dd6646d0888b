"""Recognises a learning-rate search, which raises the rate until the loss blows up, from the rates alone."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

# These are judgements. A search takes about 100 steps, and tries rates over several orders of magnitude.
FEWEST_RATES, MOST_RATES, LONGEST_LINEAR = 4, 1000, 300
GEOMETRIC_RISE, LINEAR_RISE = 100, 5
# Searches end at a rate of 1 or 10. A schedule that goes on beyond this one multiplies where it should divide.
HIGHEST_RATE = 1e5
# How far the logarithm of the rate may stray from a straight line, as a share of its rise.
CURVATURE = 0.15


class Sweep(NamedTuple):
    first_step: int
    is_sure: bool
    """A geometric rise is a search. A linear one may as well be a warm-up, until the script starts over."""


def sweep_in(rates: Sequence[tuple[int, float]], step: int) -> Sweep | None:
    """The rise that is still going on at `step`. `rates` are by their steps, and may leave steps out."""
    stairs: list[tuple[int, float]] = []
    for at, rate in reversed(rates):
        if not 0 < rate < HIGHEST_RATE or (stairs and rate > stairs[-1][1]) or len(stairs) > MOST_RATES:
            break
        if stairs and rate == stairs[-1][1]:
            stairs.pop()
        stairs.append((at, rate))
    stairs.reverse()
    if not FEWEST_RATES <= len(stairs) <= MOST_RATES:
        return None
    # Some searches raise the rate once in each epoch. And the first rate may be that of a training before the search.
    longest = max(later[0] - earlier[0] for earlier, later in pairwise(stairs[1:]))
    stairs[0] = max(stairs[0][0], stairs[1][0] - longest), stairs[0][1]
    (first, lowest), (last, highest) = stairs[0], stairs[-1]
    if step - last > 2 * longest or last == first:
        return None
    rise = math.log(highest / lowest)
    strays = max(abs(math.log(rate / lowest) - rise * (at - first) / (last - first)) for at, rate in stairs)
    if highest >= GEOMETRIC_RISE * lowest and strays < CURVATURE * rise:
        return Sweep(first, is_sure=True)
    is_linear = highest >= LINEAR_RISE * lowest and last - first <= LONGEST_LINEAR
    return Sweep(first, is_sure=False) if is_linear else None
