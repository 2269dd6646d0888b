"""Steps that take much longer than they did, by a logged throughput or else by the events' own times."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from stepsight.health import names
from stepsight.health.health_rule import HealthRule
from stepsight.health.robust_statistics import Curve, Floats, median
from stepsight.health.training import Training
from stepsight.health.wording import number
from stepsight.model.finding import Finding

FEWEST_POINTS = 20
MOST_STRETCHES = 200
SLOWER = 1.4
# A neighbour on the same core, or a warm GPU, costs a sound job up to about this much.
MUCH_SLOWER = 1.8
# Less than this is a hiccup of the machine.
LEAST_LOST_S = 10


def _signals(training: Training) -> tuple[list[Curve], list[Curve]]:
    """The logged throughputs, and the loss, whose timestamps can stand in for one."""
    logged = [curve for curve in training.having(names.THROUGHPUT) if len(curve) >= FEWEST_POINTS]
    # Elsewhere a step may be an episode, and those grow longer as the agent improves.
    timed = [curve for curve in training.losses[:1] if len(curve) >= FEWEST_POINTS]
    return logged, timed


def needs(training: Training) -> str | None:
    if any(_signals(training)):
        return None
    return f"Needs {FEWEST_POINTS} points of the training loss, or of a throughput such as `samples_per_second`."


def check(training: Training) -> Iterator[Finding]:
    logged, timed = _signals(training)
    # "Speed" may be seconds a step, or a simulated agent's.
    if timed or training.losses_are_free:
        logged = [curve for curve in logged if "speed" not in names.words_of(curve.tag)]
    for curve in (logged or timed)[:1]:
        places, rates = (np.arange(len(curve)), curve.values) if logged else _steps_per_second(curve)
        if len(rates) < FEWEST_POINTS // 2:
            return
        # The first steps are often quicker: no updates before a buffer has filled, or a queue that starts full.
        early, late = rates[len(rates) // 10 : len(rates) * 3 // 10], rates[-max(4, len(rates) // 5) :]
        before, now = median(early), median(late)
        if not (0 < SLOWER * now < before and np.quantile(late, 0.8) < np.quantile(early, 0.2)):
            return
        lead = np.cumsum(np.where(rates > np.sqrt(before * now), 1, -1))
        onset = int(places[min(int(lead.argmax()) + 1, len(places) - 1)])
        if (curve.wall_times[-1] - curve.wall_times[onset]) * (1 - now / before) < LEAST_LOST_S:
            return
        what = f"`{curve.tag}`" if logged else f"By the times of `{curve.tag}`, steps per second"
        yield Finding(
            rule=RULE.id,
            severity="warning" if before > MUCH_SLOWER * now else "info",
            run=curve.run,
            tag=curve.tag,
            step_range=(curve.step(onset), curve.step(-1)),
            evidence=f"{what} fell from {number(before)} to {number(now)}, by {1 - now / before:.0%}, from about "
            f"step {curve.step(onset):,}.",
            advice="Unless the batches grew, look for something that piles up (tensors kept with their graph, "
            "retracing, memory that swaps) or another job on the machine. Profile a late step and an early one, and "
            "compare them with `stepsight diff`.",
        )


def _steps_per_second(curve: Curve) -> tuple[NDArray[np.intp], Floats]:
    """Over short stretches, so that a pause for validation or a checkpoint spoils only a few."""
    places = np.arange(0, len(curve), max(1, len(curve) // MOST_STRETCHES))
    steps, seconds = np.diff(curve.steps[places].astype(float)), np.diff(curve.wall_times[places])
    timed = (steps > 0) & (seconds > 0)
    return places[:-1][timed], steps[timed] / seconds[timed]


RULE = HealthRule(
    id="slowdown",
    title="Training has slowed down",
    part="speed",
    needs=needs,
    check=check,
    order=90,
)
