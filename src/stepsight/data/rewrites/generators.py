"""Read a pure generator a chunk at a time, so that TensorFlow enters Python once for many elements.

Safe where it may be read ahead. An error is raised at its own position, and no other element is lost.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf

from stepsight.data.analysis.verifying import difference_between
from stepsight.data.drafting.draft import Draft
from stepsight.data.drafting.rewrite import Rewrite
from stepsight.model.units import seconds_text
from stepsight.tfgraph import building, element_ops
from stepsight.tfgraph.functions import callbacks, stacking
from stepsight.tfgraph.stage import Stage

CHUNK_ELEMENTS = 256
CHUNK_BYTES = 2**20
CHUNK_SECONDS = 0.01
"""A chunk ends at whichever limit comes first. This one keeps a slow generator from delaying its elements."""
_MIN_GAIN = 1.2
"""Meant to separate a real gain from the noise of a short trial."""


def rewrite(draft: Draft) -> None:
    for stage in draft.each(lambda stage: stage.label == "from_generator" and element_ops.has_fixed_shapes(stage.spec)):
        if obstacle := draft.obstacle_to_grouping(stage, loses_elements=False) or _replace(draft, stage):
            draft.decline("chunk", stage, f"read {stage} in chunks", obstacle)


REWRITE = Rewrite(id="chunk", order=30, apply=rewrite)


def _replace(draft: Draft, stage: Stage) -> str | None:
    elements, sample = callbacks.generator_elements(stage.function), draft.probe.sample(stage)
    if elements is None or sample is None:
        return "its elements or arguments are not plain arrays"
    new = _chunked(stage, elements, max(1, min(CHUNK_ELEMENTS, int(CHUNK_BYTES // max(sample.element_bytes, 1)))))
    if difference_between(draft.probe, building.build(stage), building.build(new), 16) > 0:
        return "chunks did not give the same elements"
    before, after = (draft.probe.time(building.build(one), sample) for one in (stage, new))
    if before is None or after is None:
        return draft.why_unmeasured()
    if before / after < _MIN_GAIN:
        return f"it ran {before / after:.2f}x as fast on a sample"
    draft.replace(stage, new)
    why = f"entering Python for each element costs more than making it: {seconds_text(before)} per element"
    draft.accept("chunk", stage, f"read {stage} in chunks", why, before / after)
    return None


def _chunked(stage: Stage, elements: Callable[[], Iterator[list[Any]]], size: int) -> Stage:
    specs = element_ops.flat_specs(stage.spec)
    shapes = [tuple(spec.shape) for spec in specs]

    def filled_chunks() -> Iterator[tuple[Any, ...] | Exception]:
        source, has_ended = elements(), False
        while not has_ended:
            columns = [np.empty((size, *spec.shape), spec.dtype.as_numpy_dtype) for spec in specs]
            filled, deadline, failure = 0, time.perf_counter() + CHUNK_SECONDS, None
            try:
                for element in source:
                    for column, shape, value in zip(columns, shapes, element, strict=True):
                        if value.shape != shape:
                            raise TypeError(f"the generator yielded shape {value.shape}, not {shape}")
                        column[filled, ...] = value
                    filled += 1
                    if filled == size or time.perf_counter() > deadline:
                        break
                else:
                    has_ended = True
            except Exception as error:
                failure = error
            if filled:
                yield tuple(column[:filled] for column in columns)
            if failure is not None:
                yield failure

    def chunks() -> Iterator[tuple[Any, ...]]:
        return map(_raised, filled_chunks())

    chunks.stands_for = stage.function.generator  # type: ignore[attr-defined]
    stacks = tf.data.Dataset.from_generator(chunks, output_signature=stacking.stacked_specs(stage.spec))
    return replace(stage, layout=None, recipe=lambda _: building.unbatched(stacks, stage.spec))


def _raised(item: tuple[Any, ...] | Exception) -> tuple[Any, ...]:
    """Raise a stored error. It is called from a `map`, which unlike a generator can continue afterwards."""
    if isinstance(item, Exception):
        raise item
    return item
