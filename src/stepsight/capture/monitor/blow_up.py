"""Finds a learning rate that is far too high. The health rules can miss it in the noisy loss of single batches."""

import numpy as np

from stepsight.health.wording import number
from stepsight.model.finding import Finding
from stepsight.model.series import Series

# These are judgements. For this many steps in a row, the loss is this many times that of the untrained model.
STEPS, FACTOR = 5, 10
# Outliers can do that too, but not with updates this large. The usual ratio is 0.001.
LARGE_UPDATE = 0.1
MIN_POINTS = 40


def blow_up(run: str, scalars: dict[str, Series]) -> Finding | None:
    """These curves start at the first step, so their first loss is known to be the untrained model's."""
    loss = scalars.get("train/loss")
    if loss is None or len(loss) < MIN_POINTS or loss.steps[0] != 1:
        return None
    return _from_the_start(run, loss, scalars) or _after_a_raise(run, loss, scalars.get("train/learning_rate"))


def _after_a_raise(run: str, loss: Series, rate: Series | None) -> Finding | None:
    """The rate leapt far above all that it had been, and a model that had learned lost more than it knew."""
    if rate is None or not np.isfinite(loss.values).all():
        return None
    highest = np.maximum.accumulate(rate.values)
    for place in np.flatnonzero(rate.values[1:] >= FACTOR * highest[:-1])[-3:]:
        # The rate may be sampled, so it was raised somewhere between these two points.
        start, end = loss.steps.searchsorted(rate.steps[place : place + 2])
        before, after = loss.values[max(start - 2 * STEPS, 0) : start], loss.values[start : end + MIN_POINTS]
        if len(before) < 2 * STEPS or len(after) < STEPS or not np.median(before) < loss.values[0] > 0:
            continue
        if np.sort(after)[-STEPS] > FACTOR * loss.values[0]:
            peak = start + int(after.argmax())
            return Finding(
                rule="diverging",
                severity="warning",
                run=run,
                tag="train/loss",
                step_range=(int(rate.steps[place]), int(loss.steps[peak])),
                evidence=f"The learning rate leapt from {number(rate.values[place])} to "
                f"{number(rate.values[place + 1])} by step {rate.steps[place + 1]:,}, and `train/loss` blew up from "
                f"{number(np.median(before))} to {number(loss.values[peak])} at step {loss.steps[peak]:,}.",
                advice="Check the schedule, or the code that sets the rate. Resume from a checkpoint before that step.",
            )
    return None


def _from_the_start(run: str, loss: Series, scalars: dict[str, Series]) -> Finding | None:
    ratios = [series.values[0] for tag, series in scalars.items() if tag.startswith("update_ratio/")]
    if not ratios or np.median(ratios) < LARGE_UPDATE:
        return None
    values, first = loss.values, loss.values[0]
    stretches = np.lib.stride_tricks.sliding_window_view(values[: len(values) // 2], STEPS)
    now = values[-len(values) // 4 :].mean()
    if not (
        np.isfinite(values).all() and np.median(stretches, axis=1).max() > FACTOR * first > 0 and now > 0.8 * first
    ):
        return None
    peak = int(values.argmax())
    return Finding(
        rule="diverging",
        severity="warning",
        run=run,
        tag="train/loss",
        step_range=(1, int(loss.steps[peak])),
        evidence=f"`train/loss` blew up from {number(first)} to {number(values[peak])} at step {loss.steps[peak]:,}, "
        f"and still averages {number(now)}. An early step changed the weights by {np.median(ratios):.0%}.",
        advice="Lower the learning rate until the update ratios are near 0.001, or add a warm-up.",
    )
