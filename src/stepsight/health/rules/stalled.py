"""A run that was being written while a board watched, and has gone quiet. A finished run may look the same."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from stepsight.health.training import Logged
from stepsight.model.finding import Finding
from stepsight.model.rule import Rule

FEWEST_POINTS = 5
# PyTorch's writer flushes every two minutes.
SHORTEST_SILENCE_S = 300.0
LONGEST_PAUSES = 3
# So many trainings that ended on one step were meant to end there.
ALIKE_WHEN_FINISHED = 3
# A training may write for this long after it has logged its end.
WINDING_UP_S = 5.0


class Silence(NamedTuple):
    """Only a running dashboard can observe one, so it runs this rule itself."""

    run: str
    quiet_s: float
    patience_s: float


def patience_s(runs: list[Logged]) -> float | None:
    """How long a silence is normal for this training; None if it has written too little to tell."""
    longest = max((series for logged in runs for series in logged.scalars.values()), key=len, default=None)
    if longest is None or len(longest) < FEWEST_POINTS:
        return None
    with np.errstate(all="ignore"):
        pauses = np.diff(longest.wall_times)
    return max(SHORTEST_SILENCE_S, LONGEST_PAUSES * float(pauses[np.isfinite(pauses)].max(initial=0)))


def check(silence: Silence) -> Iterator[Finding]:
    if silence.quiet_s > silence.patience_s:
        yield Finding(
            rule=RULE.id,
            severity="info",
            run=silence.run,
            evidence=f"This run was being written, and has logged nothing for {silence.quiet_s / 60:,.0f} min: "
            f"over {LONGEST_PAUSES} times its longest earlier pause.",
            advice="Nothing, if it has finished. Otherwise see whether the job is alive, and whether it waits for "
            "its input or for another rank.",
        )


RULE = Rule[Silence](id="stalled", title="The run has stopped logging", part="speed", check=check)
