"""Read the inner datasets of an interleave or flat_map in parallel, in the same order.

Safe where the stage may read ahead and has no seeded random op. The parallel op counts an error as an element of its
block, and the serial one does not. So if the elements cannot be read again after an error, a serial interleave stays
serial, and each inner dataset gets a prefetch instead.
"""

from __future__ import annotations

import math
from dataclasses import replace

import tensorflow as tf

from stepsight.data.analysis.effects import Effect
from stepsight.data.analysis.probing import Sample
from stepsight.data.drafting.draft import Draft
from stepsight.data.drafting.rewrite import Rewrite
from stepsight.data.rewrites.parallel_maps import IN_FLIGHT_BYTES, MIN_GAIN, plain_pool
from stepsight.model.units import seconds_text
from stepsight.tfgraph import building, element_ops, internals
from stepsight.tfgraph.functions.traced_function import specs_of, trace
from stepsight.tfgraph.stage import Stage

MAX_OPEN = 32
"""The most inner datasets that are read at once."""
MAX_BUFFERED = 64
"""The most elements that are read ahead from each inner dataset."""
_CHEAP_ELEMENT_SECONDS = 20e-6
"""Cheaper elements are read serially: the parallel op's own cost per element is close to this."""


def rewrite(draft: Draft) -> None:
    for stage in draft.each(lambda s: s.kind in ("FlatMap", "Interleave") and s.label != "from_generator"):
        if stage.layout is None or not (stage.function.callbacks or draft.effects.own(stage, Effect.FILES)):
            continue
        if obstacle := draft.obstacle_to_reading_ahead(stage) or _improve(draft, stage):
            draft.decline("parallel-read", stage, f"read {stage} in parallel", obstacle)


REWRITE = Rewrite(id="parallel-read", order=80, apply=rewrite)


def counts_errors_as_elements(stage: Stage) -> bool:
    """Whether an error leaves the order as the parallel op would.

    With one input at a time, it cannot shift the order.
    """
    return stage.kind == "FlatMap" or stage.is_parallel or internals.cycle_length(stage) == 1


def _improve(draft: Draft, stage: Stage) -> str | None:
    """Make the stage parallel, or return the reason why that is no faster."""
    if stage.layout == "LegacyInterleave" or (stage.kind == "FlatMap" and draft.flow.cardinality(stage.input) == 1):
        return None
    cycle = 1 if stage.kind == "FlatMap" else internals.cycle_length(stage)
    sample, before = draft.probe.sample(stage), draft.probe.cost(stage)
    if sample is None or before is None:
        if stage.is_parallel or cycle == 1:
            return None
        draft.replace(stage, _prefetching_inside(stage, cycle, 2))
        draft.accept("parallel-read", stage, f"read {stage} in parallel", "its inner datasets are independent")
        return None
    if before < _CHEAP_ELEMENT_SECONDS:
        return (
            None
            if stage.is_parallel
            else f"at {seconds_text(before)} per element, threads would cost more than they save"
        )
    new, opened = _reading_ahead(stage, cycle, sample)
    if not counts_errors_as_elements(stage):
        if draft.obstacle_to_grouping(stage) is None:
            new = draft.with_fallback(stage, new, opened)
        else:
            new, opened = _prefetching_inside(stage, cycle, new.setting("buffer_output_elements")), cycle
            new = _on_own_threads(stage, new, cycle, (*new.plain, *plain_pool(cycle))) if sample.waits else new
    dataset = draft.probe.fed(new)
    after = (dataset is not None and draft.probe.time(dataset, sample, at_least=8 * opened)) or math.inf
    if before / after < MIN_GAIN:
        return None if stage.is_parallel else "it ran no faster on a sample"
    draft.replace(stage, new)
    why = f"each element takes {seconds_text(before)}" + (", mostly waiting" if sample.waits else "")
    draft.accept("parallel-read", stage, f"read {stage} from up to {opened} inputs at once", why, before / after)
    return None


def _reading_ahead(stage: Stage, cycle: int, sample: Sample) -> tuple[Stage, int]:
    """The cycle length fixes the order, so further inputs are opened early and buffered until their turn."""
    affordable = max(2, int(IN_FLIGHT_BYTES // max(sample.element_bytes, 1)))
    opened = max(cycle, min(MAX_OPEN if sample.waits else cycle + 4, affordable // 2))
    buffered = max(2, min(MAX_BUFFERED, affordable // opened))
    parallel = _parallel(stage, cycle, cycle, buffered, opened - cycle)
    if not sample.waits:
        return parallel, opened
    return _on_own_threads(stage, parallel, opened, plain_on_threads(parallel, cycle, opened)), opened


def _on_own_threads(old: Stage, new: Stage, threads: int, plain: tuple[str, ...]) -> Stage:
    def recipe(inputs: tf.data.Dataset) -> tf.data.Dataset:
        return building.on_own_threads(building.build_on(new, inputs), threads)

    return replace(new, layout=None, recipe=recipe, plain=plain, parts=(old,))


def _prefetching_inside(stage: Stage, cycle: int, buffered: int) -> Stage:
    inner = stage.function

    def body(*element: tf.Tensor) -> list[tf.Tensor]:
        dataset = element_ops.from_variant(inner.called_on(element)[0], stage.spec)
        return [element_ops.to_variant(dataset.prefetch(buffered))]

    function = trace(body, specs_of(inner.arguments), inner.output_spec, part_of=inner)
    plain = (
        f"{{ds}} = {{ds}}.interleave(lambda *element: ({{functions[0]}})(*element).prefetch({buffered}), "
        f"cycle_length={cycle}, block_length={stage.setting('block_length')})",
    )
    return replace(stage, functions=(function,), plain=plain, parts=(stage,))


def plain_on_threads(interleave: Stage, cycle: int, threads: int) -> tuple[str, ...]:
    return (
        f"{{ds}} = {{ds}}.interleave({{functions[0]}}, cycle_length={cycle}, "
        f"block_length={interleave.setting('block_length')}, num_parallel_calls={cycle}, deterministic=True)",
        *plain_pool(threads),
    )


def _parallel(stage: Stage, cycle: int, calls: int, buffered: int, ahead: int) -> Stage:
    settings = {
        "cycle_length": cycle,
        "block_length": stage.settings.get("block_length", 1),
        "num_parallel_calls": calls,
        "buffer_output_elements": buffered,
        "prefetch_input_elements": ahead,
        "deterministic": "true",
        "name": stage.settings.get("name"),
    }
    return replace(stage, kind="Interleave", layout="ParallelInterleave", settings={**stage.settings, **settings})
