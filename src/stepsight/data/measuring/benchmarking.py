"""`benchmark`: how fast a pipeline yields batches when nothing else waits, and which stage takes the time."""

from __future__ import annotations

import itertools
import statistics
import time
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from stepsight.data.analysis.flow import CACHES, Flow
from stepsight.data.analysis.probing import Probe
from stepsight.data.analysis.sizing import Sizer
from stepsight.data.measuring.comparing import is_endless
from stepsight.data.support.arguments import check_count, check_dataset, check_flag
from stepsight.model.errors import StepsightError
from stepsight.model.text import printable
from stepsight.model.units import seconds_text
from stepsight.tfgraph import reading
from stepsight.tfgraph.stage import Stage

DEFAULT_BATCHES = 100
_STAGE_SECONDS = 5.0
_UNLISTED = ("Options", "Restructure", "AssertCardinality", "ThreadPool")


@dataclass(frozen=True, kw_only=True)
class StageCost:
    """One stage's cost, measured alone on a sample. None if it only passes elements on, or could not be measured."""

    name: str
    source: str | None
    seconds_per_row: float | None
    seconds_per_batch: float | None
    """The stage's total time for one batch of the pipeline's output."""
    cached: bool
    """A cache follows, so only the first epoch pays."""


@dataclass(frozen=True, kw_only=True)
class Benchmark:
    seconds: float
    batches: int
    examples: int
    first_batch_seconds: float
    epoch_seconds: tuple[float, ...]
    batch_seconds: dict[str, float]
    """The spread of the waits after each epoch's first batch: min, median, p95, max and stdev."""
    shapes: dict[str, int]
    """How many batches had each shape."""
    stages: tuple[StageCost, ...]

    @property
    def batches_per_second(self) -> float:
        return self.batches / self.seconds

    @property
    def examples_per_second(self) -> float:
        return self.examples / self.seconds

    @property
    def first_epoch_seconds(self) -> float:
        return self.epoch_seconds[0]

    @property
    def later_epoch_seconds(self) -> float | None:
        """The median time of the epochs after the first."""
        return statistics.median(self.epoch_seconds[1:]) if self.epoch_seconds[1:] else None

    def __str__(self) -> str:
        lines = [
            f"{self.batches:,} batches, {self.examples:,} examples in {seconds_text(self.seconds)}: "
            f"{self.batches_per_second:,.1f} batches/s, {self.examples_per_second:,.0f} examples/s",
            f"First batch   {seconds_text(self.first_batch_seconds)}",
        ]
        if (median := self.later_epoch_seconds) is not None:
            later = self.epoch_seconds[1:]
            spread = f" (median of {len(later)}, {seconds_text(min(later))} to {seconds_text(max(later))})"
            lines.append(f"First epoch   {seconds_text(self.first_epoch_seconds)}")
            lines.append(f"Later epochs  {seconds_text(median)}{spread if len(later) > 1 else ''}")
        if self.batch_seconds:
            lines.append(f"Each batch    {', '.join(f'{k} {seconds_text(v)}' for k, v in self.batch_seconds.items())}")
        common = Counter(self.shapes).most_common(3)
        lines += [f"{'Shapes' if not i else '':<14}{count:,} x {shape}" for i, (shape, count) in enumerate(common)]
        if len(self.shapes) > len(common):
            lines.append(f"{'':<14}and {len(self.shapes) - len(common):,} more shapes")
        return "\n".join(map(printable, [*lines, *self._stage_lines()]))

    def _stage_lines(self) -> list[str]:
        if not self.stages:
            return []
        total = sum(stage.seconds_per_batch or 0 for stage in self.stages)
        titles = [f"{stage.name} ({stage.source})" if stage.source else stage.name for stage in self.stages]
        width = max(len("Each stage alone"), *map(len, titles))
        lines = ["", f"{'Each stage alone':<{width}}  {'an element':>10}  {'a batch':>9}  share"]
        for title, stage in zip(titles, self.stages, strict=True):
            per_element, per_batch = (
                "-" if t is None else seconds_text(t) for t in (stage.seconds_per_row, stage.seconds_per_batch)
            )
            share = f"{stage.seconds_per_batch / total:.0%}" if stage.seconds_per_batch else "-"
            lines.append(
                f"{title:<{width}}  {per_element:>10}  {per_batch:>9}  {share:>5}{'  first epoch only' * stage.cached}"
            )
        return lines


def benchmark(
    dataset: tf.data.Dataset, *, batches: int | None = None, epochs: int | None = None, stages: bool = True
) -> Benchmark:
    """Read `epochs` whole passes, or up to `batches` batches (100 if neither is given), or that many in each pass.

    With `stages`, each stage then runs alone on a sample, which calls the pipeline's callbacks some more times.
    """
    check_dataset(dataset, "benchmark")
    check_count(batches, "batches")
    check_count(epochs, "epochs")
    check_flag(stages, "stages")
    if not tf.executing_eagerly():
        raise StepsightError("call `benchmark` outside tf.function")
    if batches is None and epochs is None:
        batches = DEFAULT_BATCHES
    if batches is None and is_endless(dataset):
        raise StepsightError("this dataset is endless, so it has no epochs; give a number of batches")
    root = reading.read(dataset)
    passes = [_read_pass(dataset, batches) for _ in range(epochs or 1)]
    if not passes[0].waits:
        raise StepsightError("this dataset is empty")
    shapes = Counter(shape for one in passes for shape in one.shapes)
    is_batched = _is_batched(reading.with_hidden_inputs(root))
    can_probe = stages and reading.obstacle_to_reading(dataset) is None
    return Benchmark(
        seconds=sum(one.seconds for one in passes),
        batches=shapes.total(),
        examples=sum(count * (_leading(shape) if is_batched else 1) for shape, count in shapes.items()),
        first_batch_seconds=passes[0].waits[0],
        epoch_seconds=tuple(one.seconds for one in passes),
        batch_seconds=_spread([wait for one in passes for wait in one.waits[1:]]),
        shapes={_show_shapes(dataset.element_spec, shape): count for shape, count in shapes.items()},
        stages=_stage_costs(root) if can_probe else (),
    )


Shapes = tuple[tuple[int | None, ...], ...]


@dataclass(frozen=True)
class _Pass:
    seconds: float
    waits: list[float]
    shapes: list[Shapes]


def _read_pass(dataset: tf.data.Dataset, limit: int | None) -> _Pass:
    waits, shapes = [], []
    started = last = time.perf_counter()
    try:
        # Hold the iterator until the clock has stopped, because closing it waits for prefetched elements.
        iterator = iter(dataset)
        for element in itertools.islice(iterator, limit):
            now = time.perf_counter()
            waits.append(now - last)
            shapes.append(tuple(_shape(leaf) for leaf in tf.nest.flatten(element)))
            last = now
    except tf.errors.OpError as error:
        raise StepsightError(f"the dataset failed at batch {len(waits)}: {error.message}") from error
    return _Pass(time.perf_counter() - started, waits, shapes)


def _shape(leaf: Any) -> tuple[int | None, ...]:
    return tuple(getattr(leaf, "shape", ()))


def _leading(shapes: Shapes) -> int:
    return next((shape[0] for shape in shapes if shape and shape[0] is not None), 1)


def _is_batched(stage: Stage) -> bool:
    if stage.kind in ("Batch", "GroupByWindow") or "Batch" in stage.label or "Rebatch" in stage.label:
        return True
    if stage.kind in ("FlatMap", "Interleave"):
        return any("BatchDataset" in node.op for node in stage.function.nodes) and stage.input.kind != "Window"
    return stage.kind != "Unbatch" and any(map(_is_batched, stage.inputs))


def _show_shapes(spec: Any, shapes: Shapes) -> str:
    types = (getattr(getattr(leaf, "dtype", None), "name", "") for leaf in tf.nest.flatten(spec))
    return ", ".join(f"{dtype}{list(shape)}" for dtype, shape in zip(types, shapes, strict=True))


def _spread(waits: list[float]) -> dict[str, float]:
    if not waits:
        return {}
    points = np.percentile(waits, [0, 50, 95, 100]).tolist()
    return {**dict(zip(("min", "median", "p95", "max"), points, strict=True)), "stdev": float(np.std(waits))}


def _stage_costs(root: Stage) -> tuple[StageCost, ...]:
    flow, probe = Flow(root, as_built=True), Probe(None, _STAGE_SECONDS)
    listed = [stage for stage in root.walk() if stage.kind not in _UNLISTED and not _is_inside_another(flow, stage)]
    costs = {stage: probe.cost(stage) for stage in listed}
    sizer, per_batch = Sizer(flow, probe), {root: 1.0}
    for stage in reversed(list(root.walk())):
        for upstream in stage.inputs if stage in per_batch else ():
            if (ratio := _elements_in_for_each_out(stage, upstream, sizer, probe)) is not None:
                per_batch[upstream] = per_batch.get(upstream, 0) + per_batch[stage] * ratio
    return tuple(
        StageCost(
            name=stage.title,
            source=stage.source,
            seconds_per_row=cost,
            seconds_per_batch=cost * per_batch[stage] if cost is not None and stage in per_batch else None,
            cached=flow.first_downstream(stage, *CACHES) is not None,
        )
        for stage, cost in costs.items()
    )


def _is_inside_another(flow: Flow, stage: Stage) -> bool:
    """Whether the stage is an internal source, such as the single tensor that `from_generator` starts from."""
    reader = flow.only_consumer(stage)
    return reader is not None and not stage.inputs and (reader.label == "from_generator" or "reader" in reader.settings)


def _elements_in_for_each_out(stage: Stage, upstream: Stage, sizer: Sizer, probe: Probe) -> float | None:
    if stage.kind == "Batch":
        return float(min(stage.setting("batch_size"), sizer.element_count(upstream) or np.inf))
    if stage.kind == "Filter":
        fed, offered = probe.fed(stage, endless=False), probe.sample(upstream)
        passed = None if fed is None else probe.collect(fed, 10**6, seconds=0.5)
        return (
            len(offered.elements) / len(passed.elements)
            if offered and passed and passed.elements and passed.is_complete
            else None
        )
    if stage.kind == "Choose":
        return 1 if upstream is stage.inputs[0] else 1 / (len(stage.inputs) - 1)
    if stage.kind in ("Unbatch", "FlatMap", "Interleave", "Concatenate", "Shard", "Window"):
        taken, given = sizer.element_count(upstream), sizer.element_count(stage)
        return taken / given if taken and given else None
    return None if stage.kind == "GroupByWindow" else 1
