"""The run as a list of intervals whose number is bounded: as the run goes on, neighbours are merged."""

from collections import defaultdict
from dataclasses import dataclass, field

import msgspec

from stepsight.capture.monitor.sampling.locations import Stack
from stepsight.model.run_record import Phase, ResourceUse

# Enough for a chart a page wide. The newest intervals are never merged, so that a live page shows the present.
MAX_INTERVALS, NEWEST_KEPT = 160, 20
MAX_STACKS = 48
# Of a stretch of library frames, a stack keeps this many at each end.
LIBRARY_FRAMES_KEPT = 3
DEEPEST_STACK = 48
LEVELS = ("memory_bytes", "workers_memory_bytes", "available_bytes", "gpu_memory_bytes")


@dataclass
class Period:
    start: float
    seconds: float
    usage: ResourceUse
    steps: float = 0.0
    iterations: int = 0
    examples: float = 0.0
    overhead_s: float = 0.0
    stacks: dict[tuple[Phase, Stack], float] = field(default_factory=lambda: defaultdict(float))

    def add(self, phase: Phase, stack: Stack, seconds: float) -> None:
        self.stacks[phase, stack] += seconds

    @property
    def phases_s(self) -> dict[Phase, float]:
        totals: dict[Phase, float] = defaultdict(float)
        for (phase, _), seconds in self.stacks.items():
            totals[phase] += seconds
        return totals

    @property
    def is_startup(self) -> bool:
        return any(phase == "startup" for phase, _ in self.stacks)


class Timeline:
    def __init__(self) -> None:
        self.spans: list[Period] = []

    def add(self, span: Period) -> None:
        stacks, span.stacks = span.stacks, defaultdict(float)
        for (phase, stack), seconds in stacks.items():
            span.add(phase, _shortened(stack), seconds)
        self.spans.append(span)
        if len(self.spans) > MAX_INTERVALS:
            pairs = zip(self.spans[:-NEWEST_KEPT], self.spans[1:], strict=False)
            costs = [one.seconds + two.seconds if one.is_startup == two.is_startup else 1e18 for one, two in pairs]
            place = costs.index(min(costs))
            self.spans[place : place + 2] = [_merged(*self.spans[place : place + 2])]


def _merged(first: Period, second: Period) -> Period:
    seconds = first.seconds + second.seconds
    means = {}
    for name in set(ResourceUse.__struct_fields__) - set(LEVELS):
        one, two = getattr(first.usage, name), getattr(second.usage, name)
        means[name] = two if one is None or two is None else (one * first.seconds + two * second.seconds) / seconds
    merged = Period(
        first.start,
        seconds,
        msgspec.structs.replace(second.usage, **means),
        steps=first.steps + second.steps,
        iterations=first.iterations + second.iterations,
        examples=first.examples + second.examples,
        overhead_s=first.overhead_s + second.overhead_s,
    )
    for (phase, stack), part in (*first.stacks.items(), *second.stacks.items()):
        merged.add(phase, stack, part)
    _prune(merged)
    return merged


def _prune(span: Period) -> None:
    """The least costly stacks are cut back to the user's innermost line, and then to their phase."""
    for to_phase in (False, True):
        for key in sorted(span.stacks, key=span.stacks.__getitem__):
            if len(span.stacks) <= MAX_STACKS:
                return
            phase, stack = key
            depth = 0 if to_phase else max((place + 1 for place, one in enumerate(stack) if one.is_user), default=0)
            span.add(phase, stack[:depth], span.stacks.pop(key))


def _shortened(stack: Stack) -> Stack:
    """Without our own wrappers, and without the middle of each long stretch inside a library."""
    kept: list[object] = []
    stretch = []
    for one in (*stack, None):
        if one is not None and not one.is_user:
            is_wrapper = (one.module or "").startswith(("stepsight/patching/", "contextlib.py", "wrapt/", "<frozen"))
            stretch += [] if is_wrapper else [one]
            continue
        kept += stretch[:LIBRARY_FRAMES_KEPT] + stretch[LIBRARY_FRAMES_KEPT:][-LIBRARY_FRAMES_KEPT:] + [one]
        stretch = []
    return tuple(kept[:-1][-DEEPEST_STACK:])  # type: ignore[arg-type]
