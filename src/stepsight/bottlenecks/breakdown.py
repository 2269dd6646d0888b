"""Gives every instant of every step to one part."""

from dataclasses import dataclass

import numpy as np

from stepsight.bottlenecks.intervals import NEVER, Intervals
from stepsight.bottlenecks.steps import Steps
from stepsight.model.report import PARTS
from stepsight.model.trace import PS_PER_MS, Floats, Role, Trace


@dataclass(frozen=True)
class Breakdown:
    parts_ms: dict[str, Floats]
    """For each step; the mean over the devices that worked."""
    devices: list[str]
    waiting: Intervals
    """The loop waits for a batch, whether or not a device is busy meanwhile."""
    idle: Intervals
    """The `host` part, of the first device where there are several."""
    covered_input_ms: float
    """Per step: the wait that falls while host ops which were launched earlier still run."""


def break_down(trace: Trace, steps: Steps) -> Breakdown:
    def during(device: str | None, *roles: Role) -> Intervals:
        return Intervals.of(trace, trace.on_device(device, *roles))

    window = Intervals.between(steps.edges[0], steps.edges[-1])
    waiting = Intervals.of(trace, steps.fetches) & window
    compiling = during(None, Role.COMPILE)
    # A call that traces goes on to optimise its graph, which leaves no event; what it then runs is still compute.
    tracing = during(None, Role.TRACED_CALL)
    devices = [
        name for name in trace.devices if (during(name, Role.OP, Role.PROGRAM, Role.COLLECTIVE) & window).total()
    ]
    covered = 0
    if devices:
        precedences = [
            [
                ("compute", during(device, Role.OP)),
                ("collective", during(device, Role.COLLECTIVE)),
                ("transfer", during(device, Role.TRANSFER)),
                ("input", during(device, Role.GRAPH_FETCH)),
                ("compute", during(device, Role.PROGRAM)),
                ("input", waiting),
                ("compile", compiling | tracing),
            ]
            for device in devices
        ]
    else:
        computing = during(None, Role.OP, Role.PROGRAM)
        precedences = [
            [
                ("input", waiting),
                ("compile", compiling),
                ("collective", during(None, Role.COLLECTIVE)),
                ("compute", computing),
                ("compile", tracing),
            ]
        ]
        covered = (waiting & computing).total() if trace.asynchronous_ops else 0
    parts = {part: np.zeros(len(steps)) for part in PARTS}
    idle: list[Intervals] = []
    for precedence in precedences:
        taken, before = NEVER, np.zeros(len(steps), np.int64)
        for part, instants in [*precedence, ("host", window)]:
            if part == "host" and not idle:
                idle.append(window - taken)
            if len(instants.start):
                taken |= instants
                after = taken.per_bin(steps.edges)
                parts[part] += (after - before) / PS_PER_MS / len(precedences)
                before = after
    return Breakdown(parts, devices, waiting, idle[0], covered / PS_PER_MS / len(steps))
