"""One process's run over time, as the Run page and the HTML report draw it: its phases, and the system's curves."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from stepsight.model.run_record import PHASES, Interval, Phase, ResourceUse
from stepsight.whole_run.account import Account

# Charts take this out of `host`, or a run would look host-bound wherever a trace is saved.
OVERHEAD = "overhead"
BANDS = (*PHASES, OVERHEAD)
# An interval of the record may hold one step or none, so step time is a mean over at least this many,
# unless the run is too short for that.
STEPS_PER_POINT, FEWEST_POINTS = 8, 8

Unit = Literal["ms", "per second", "cores", "bytes", "bytes per second", "percent"]


class Point(NamedTuple):
    start_s: float
    end_s: float
    value: float


@dataclass(frozen=True)
class Curve:
    name: str
    points: list[Point]


@dataclass(frozen=True)
class RunChart:
    title: str
    unit: Unit
    curves: list[Curve]


@dataclass(frozen=True)
class TimeColumn:
    start_s: float
    seconds: float
    steps: float
    bands_s: dict[str, float]


def bands_of(account: Account) -> dict[str, float]:
    return _bands(account.phases_s, account.tracing_s)


def phase_columns(account: Account) -> list[TimeColumn]:
    return [
        TimeColumn(one.start_s, one.seconds, one.steps, _bands(one.phases_s, one.overhead_s))
        for one in account.record.intervals
        if one.seconds
    ]


def _bands(phases_s: Mapping[Phase, float], overhead_s: float) -> dict[str, float]:
    bands: dict[str, float] = {phase: phases_s.get(phase, 0.0) for phase in PHASES}
    overhead_s = min(overhead_s, bands["host"])
    return bands | {"host": bands["host"] - overhead_s, OVERHEAD: overhead_s}


def system_charts(account: Account) -> list[RunChart]:
    """Charts and curves that the record has no data for are left out."""

    def usage(name: str, read: Callable[[ResourceUse], float | None]) -> Curve:
        values = ((one, read(one.usage)) for one in account.record.intervals if one.seconds)
        return Curve(name, [Point(one.start_s, _end(one), value) for one, value in values if value is not None])

    def unless_zero(curve: Curve) -> Curve:
        return curve if any(point.value for point in curve.points) else Curve(curve.name, [])

    cpu = [usage("this process and its workers", lambda one: one.cpu_cores)]
    cpu += [usage("other programs", lambda one: one.other_cpu_cores)]
    memory = [usage("process", lambda one: one.memory_bytes), usage("workers", lambda one: one.workers_memory_bytes)]
    disk = [usage("read", lambda one: one.read_bytes_per_s), usage("written", lambda one: one.written_bytes_per_s)]
    charts = [
        *_speed_charts(account),
        RunChart("CPU", "cores", [unless_zero(curve) for curve in cpu]),
        RunChart("Memory", "bytes", [unless_zero(curve) for curve in memory]),
        RunChart("Disk", "bytes per second", [unless_zero(curve) for curve in disk]),
        RunChart("GPU use", "percent", [usage("busy", lambda one: one.gpu_percent)]),
        RunChart("GPU memory", "bytes", [usage("in use", lambda one: one.gpu_memory_bytes)]),
    ]
    return [
        RunChart(chart.title, chart.unit, curves)
        for chart in charts
        if (curves := [curve for curve in chart.curves if curve.points])
    ]


def _speed_charts(account: Account) -> Iterable[RunChart]:
    has_examples = any(interval.samples for interval in account.training)
    step_ms, rates = [], []
    for block in _blocks(account.training, min(STEPS_PER_POINT, account.steps / FEWEST_POINTS)):
        steps, seconds = sum(one.steps for one in block), sum(one.seconds - one.overhead_s for one in block)
        if steps and seconds > 0:
            done = sum(one.samples for one in block) if has_examples else steps
            step_ms.append(Point(block[0].start_s, _end(block[-1]), 1000 * seconds / steps))
            rates.append(Point(block[0].start_s, _end(block[-1]), done / seconds))
    yield RunChart("Step time", "ms", [Curve("mean, with every phase", step_ms)])
    yield RunChart("Throughput", "per second", [Curve("examples" if has_examples else "steps", rates)])


def _blocks(intervals: list[Interval], fewest_steps: float) -> list[list[Interval]]:
    """A rest of fewer steps joins the last block. What follows the last step is left out."""
    blocks: list[list[Interval]] = []
    block, steps = [], 0.0
    for interval in intervals:
        block.append(interval)
        steps += interval.steps
        if steps and steps >= fewest_steps:
            blocks.append(block)
            block, steps = [], 0.0
    while block and not block[-1].steps:
        block.pop()
    return [*blocks[:-1], blocks[-1] + block] if blocks else []


def _end(interval: Interval) -> float:
    return interval.start_s + interval.seconds
