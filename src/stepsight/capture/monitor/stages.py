"""Cuts the curves of a training into the stages within which its loss can be compared with itself."""

import math

import numpy as np

from stepsight.mistakes.rate_search import sweep_in
from stepsight.model.series import Series

Scalars = dict[str, Series]
MAX_STAGES = 4
# A judgement. A loss that climbs past each of these multiples of its first values in turn is running away.
RUNAWAY = (10, 100, 1000)


def stages_of(scalars: Scalars) -> list[Scalars]:
    """A rate search is left out, and so are the steps during which the terms of the loss changed."""
    end = _start_of_search(scalars.get("train/learning_rate"))
    spans, first = [], 0.0
    if (terms := scalars.get("train/terms")) and not _runs_away(scalars.get("train/loss")):
        for place in np.flatnonzero(np.diff(terms.values)):
            spans.append((first, terms.steps[place] + 1))
            first = terms.steps[place + 1]
    spans = [span for span in (*spans, (first, math.inf)) if span[1] > span[0] + 1]
    stages = (_between(scalars, first, min(last, end)) for first, last in spans[-MAX_STAGES:])
    return list(filter(None, stages))


def _runs_away(loss: Series | None) -> bool:
    """A term that joins makes the loss jump once, and no annealing raises it this far."""
    if not loss:
        return False
    levels = np.abs(loss.values[:10]).max() * np.array(RUNAWAY)
    crossings = {int(np.argmax(loss.values > level)) for level in levels}
    return bool(loss.values[-1] > levels[-1]) and len(crossings) == len(RUNAWAY)


def _start_of_search(rate: Series | None) -> float:
    """A linear rise is a warm-up only once the training has gone on after it."""
    sweep = rate and sweep_in([*zip(rate.steps.tolist(), rate.values.tolist(), strict=True)], int(rate.steps[-1]))
    if not rate or not sweep:
        return math.inf
    # Keras's rate is first read some steps after its loss.
    return sweep.first_step if sweep.first_step > rate.steps[0] else 0


def _between(scalars: Scalars, first: float, end: float) -> Scalars:
    parts = {tag: slice(*one.steps.searchsorted([first, end])) for tag, one in scalars.items()}
    return {
        tag: Series(steps=one.steps[part], values=one.values[part], wall_times=one.wall_times[part])
        for tag, one in scalars.items()
        if (part := parts[tag]).stop > part.start
    }
