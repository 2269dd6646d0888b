"""Memory grows with every step, and has not stopped."""

import itertools
from collections.abc import Callable, Iterator

from stepsight.model.finding import Finding
from stepsight.model.run_record import Interval, Usage
from stepsight.model.units import counted, file_size, seconds_text
from stepsight.whole_run.run_rule import RunContext, RunRule

BLOCKS, FEWEST_STEPS = 5, 20
# Judgements. Allocators and caches grow by less than this while they warm up, or they level off: in a leak, even the
# slowest stretch grows at a good share of the mean rate.
SMALLEST_GROWTH_BYTES, SMALLEST_GROWTH_SHARE, STEADY_SHARE = 100e6, 0.05, 0.3
KEPT = (
    "Look for a list or a dict that gains an entry in each step. A loss or an output that is kept holds its whole "
    "graph: keep `loss.item()` or `tensor.detach()` instead."
)
IN_WORKERS = (
    "Look for a cache in the dataset. Also, a forked worker copies each Python object that it reads, so keep a "
    "dataset's index in NumPy arrays rather than in lists or dicts."
)
KINDS: list[tuple[str, Callable[[Usage], float], str]] = [
    ("The process's memory", lambda usage: usage.memory_bytes, KEPT),
    ("The workers' memory", lambda usage: usage.workers_memory_bytes, IN_WORKERS),
    ("GPU memory", lambda usage: usage.gpu_memory_bytes or 0, KEPT),
]


def check(context: RunContext) -> Iterator[Finding]:
    blocks = context.account.blocks(BLOCKS)
    if len(blocks) < BLOCKS - 1 or context.account.steps < FEWEST_STEPS:
        return
    for name, read, advice in KINDS:
        # The least that is in use in a stretch leaves out passing peaks, such as a checkpoint's.
        lows = [min((read(one.usage), one.start_s + one.seconds) for one in block) for block in blocks[1:]]
        lows.append((read(blocks[-1][-1].usage), blocks[-1][-1].start_s + blocks[-1][-1].seconds))
        points = sorted({(at, size) for size, at in lows})
        if len(points) < 3 or not points[0][1]:
            continue
        growth, seconds = points[-1][1] - points[0][1], points[-1][0] - points[0][0]
        steps = [_steps_between(blocks, start, end) for (start, _), (end, _) in itertools.pairwise(points)]
        rates = [
            (two[1] - one[1]) / max(count, 1)
            for (one, two), count in zip(itertools.pairwise(points), steps, strict=True)
        ]
        is_large = growth >= max(SMALLEST_GROWTH_BYTES, SMALLEST_GROWTH_SHARE * points[0][1])
        if not is_large or min(rates) < STEADY_SHARE * growth / max(sum(steps), 1):
            continue
        rate = growth / max(sum(steps), 1)
        evidence = f"{name} grows by {file_size(int(rate))} a step, to {file_size(int(points[-1][1]))} so far."
        if name != "GPU memory" and (room := blocks[-1][-1].usage.available_bytes):
            evidence += (
                f" At that rate the {file_size(int(room))} that is free runs out in "
                f"{seconds_text(room / growth * seconds)}, after {counted(int(room / rate), 'more step')}."
            )
        yield context.finding(RULE.id, "warning", evidence, advice, None, None)


def _steps_between(blocks: list[list[Interval]], start: float, end: float) -> float:
    return sum(one.steps for block in blocks for one in block if start < one.start_s + one.seconds <= end)


RULE = RunRule(id="memory-growth", title="Memory grows with every step", part=None, check=check)
