"""Run a chain of cheap maps on many elements at once.

Each op must give the same bits on a batch (see `exactness`), or round within the caller's tolerance with nothing
downstream to amplify the difference. A bad element must lose the same elements as before, unless they can be read
again.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import tensorflow as tf

from stepsight.data.analysis import exactness, failures
from stepsight.data.analysis.effects import Effect
from stepsight.data.analysis.flow import CACHES, does_work, yields_views
from stepsight.data.analysis.verifying import difference_between
from stepsight.data.drafting.draft import Draft
from stepsight.data.drafting.marks import StreamMark, mark_of
from stepsight.data.drafting.rewrite import Rewrite
from stepsight.model.units import seconds_text
from stepsight.tfgraph import building, element_ops
from stepsight.tfgraph.functions import stacking
from stepsight.tfgraph.functions.cutting import element_dependent
from stepsight.tfgraph.functions.traced_function import Function
from stepsight.tfgraph.stage import Stage

CHUNK_ELEMENTS = 256
"""A judgement: enough to make the cost of one call negligible per element."""
CHUNK_BYTES = 2**20
"""Beyond this, the cost of a call no longer matters and stacking only adds copies."""
_SMALLEST_CHUNK = 8
"""A judgement: smaller batches save too few calls to pay for stacking."""
_CHUNKS_AHEAD = 2
_MIN_GAIN = 1.2
"""Meant to separate a real gain from the noise of a short trial."""
_ELEMENTS_TO_CHECK = 96
_TOLERANCE_MARGIN = 2
"""The sample's error must be this many times below the tolerance, since other elements may round further."""


def rewrite(draft: Draft) -> None:
    taken: set[object] = set()
    for first in draft.each(lambda stage: _is_candidate(draft, stage)):
        if first.identity in taken:
            continue
        run = _run_from(draft, first)
        taken |= {stage.identity for stage in run}
        if not any(does_work(stage) for stage in run) or draft.flow.cardinality(first) in (0, 1):
            continue
        if obstacle := _obstacle(draft, run) or _replace(draft, run):
            draft.decline("vectorise", first, f"vectorise {_names(run)}", obstacle)


REWRITE = Rewrite(id="vectorise", order=40, apply=rewrite)


def _is_candidate(draft: Draft, stage: Stage) -> bool:
    if stage.kind != "Map" or stage.layout is None or stage.sealed or draft.effects.own(stage, *Effect):
        return False
    if stage.identity in draft.memoized_maps:
        return False
    if not element_ops.has_fixed_shapes(stage.input.spec) or not element_ops.has_fixed_shapes(stage.spec):
        return False
    unsafe = exactness.first_unsafe_op([stage.function.inlined], allow_rounding=True)
    return unsafe is None


def _run_from(draft: Draft, first: Stage) -> list[Stage]:
    run = [first]
    while (following := draft.flow.only_consumer(run[-1])) and _is_candidate(draft, following):
        if not draft.options.tolerance and any(exactness.rounds(s.function.inlined) for s in (first, following)):
            break
        run.append(following)
    return run


def _obstacle(draft: Draft, run: list[Stage]) -> str | None:
    functions = [stage.function.inlined for stage in run]
    if unsafe := exactness.first_unsafe_op(functions, allow_rounding=draft.options.tolerance > 0):
        op, tolerance_helps = unsafe
        if tolerance_helps:
            return f"{op} may round differently on many elements at once; a tolerance would allow it"
        return f"{op} could turn a difference in rounding into a large one"
    if any(exactness.rounds(function) for function in functions):
        readers = (s for s in draft.flow.downstream(run[-1]) if does_work(s) or s.kind == "Unique")
        if reader := next(readers, None):
            return f"{reader} could turn a difference in rounding into a large one"
    batch = _batch_after(draft, run)
    loses_elements = batch is None or not _loses_same_elements(draft, run, batch)
    return draft.obstacle_to_grouping(run[-1], loses_elements=loses_elements, on_batches=batch is not None)


def _batch_after(draft: Draft, run: list[Stage]) -> Stage | None:
    """The user's batch that follows the maps, if they can run on it instead of on chunks of their own."""
    batch = draft.flow.only_consumer(run[-1])
    if batch is None or batch.layout != "Batch" or batch.sealed or batch.setting("batch_size") < _SMALLEST_CHUNK:
        return None
    hides_errors = not _loses_same_elements(draft, run, batch) and draft.fails_after_last_element(batch)
    return None if hides_errors or draft.hides_batch_size(batch) else batch


def _loses_same_elements(draft: Draft, run: list[Stage], batch: Stage) -> bool:
    """Whether a bad element loses the same elements as in the original when the maps run on whole batches."""
    return batch.identity in draft.fused or not any(map(failures.may_fail_itself, run))


def _replace(draft: Draft, run: list[Stage]) -> str | None:
    """Replace the maps, or return the reason why the vectorised form is wrong or no faster."""
    source, last = run[0].input, run[-1]
    if draft.probe.seconds_left <= 0:
        return draft.why_unmeasured()
    element_bytes = max(draft.sizer.element_bytes(stage) or CHUNK_BYTES for stage in (source, *run))
    element_bytes = max(element_bytes, *(_largest_tensor_bytes(stage.function.inlined) for stage in run))
    if (chunk_length := min(CHUNK_ELEMENTS, int(CHUNK_BYTES // element_bytes))) < _SMALLEST_CHUNK:
        return "its elements are too large to gain from it"
    try:
        functions = [exactness.without_startup_cost(stacking.vectorised(stage.function.inlined)) for stage in run]
    except (ValueError, NotImplementedError, TypeError):
        return "TensorFlow has no batched form of one of its ops"
    batch = _batch_after(draft, run)
    if batch is None:
        new = draft.with_fallback(last, _in_chunks(run, functions, chunk_length), chunk_length)
    elif _loses_same_elements(draft, run, batch) and not _is_cached(draft, batch):
        fusion_matters = failures.may_fail(source) or draft.read_ahead.loses_seeds(source) is not None
        as_fused = batch.identity in draft.fused and fusion_matters
        new = _on_batches(run, functions, batch, as_fused=as_fused)
    else:
        new = draft.with_fallback(batch, _on_batches(run, functions, batch, as_fused=False))
    old = run if batch is None else [*run, batch]

    def both(feed: tf.data.Dataset) -> tuple[tf.data.Dataset, tf.data.Dataset]:
        before = feed
        for stage in old:
            before = building.build_on(stage, before)
        return before, building.build_on(new, feed)

    feed, sample = draft.probe.feed(source), draft.probe.sample(old[-1])
    if feed is None or sample is None:
        return draft.why_unmeasured()
    checked = _ELEMENTS_TO_CHECK if batch is None else max(1, _ELEMENTS_TO_CHECK // batch.setting("batch_size"))
    if (gap := difference_between(draft.probe, *both(feed), checked)) * _TOLERANCE_MARGIN > draft.options.tolerance:
        is_late = draft.probe.seconds_left <= 0
        return draft.why_unmeasured() if is_late else f"its results on a sample differed by {gap:.2g}"
    batch_size = 1 if batch is None else batch.setting("batch_size")
    like = sample.taking(batch_size * 30e-6 * len(run))
    before, after = (draft.probe.time(dataset, like, at_least=2 * chunk_length // batch_size) for dataset in both(feed))
    gain = before / after if before and after else None
    if gain is not None and gain < _MIN_GAIN:
        return f"it ran {gain:.2f}x as fast on a sample"
    draft.replace(old[-1], new)
    why = "the call for each element costs more than its work"
    why += f": {seconds_text(before / batch_size)} per element" if before else ""
    why += f"; floats moved by at most {gap:.2g} on a sample" if gap else ""
    draft.accept("vectorise", run[0], f"vectorise {_names(run)}", why, gain)
    return None


def _largest_tensor_bytes(function: Function) -> int:
    """Intermediate results are batched too, and may be far larger than the element that the map returns."""
    tensors = (tensor for op in element_dependent(function) for tensor in op.outputs)
    return max(((tensor.shape.num_elements() or 0) * tensor.dtype.size for tensor in tensors), default=0)


def _is_cached(draft: Draft, stage: Stage) -> bool:
    """Whether a stream cache follows. It already falls back after a bad element, so a fallback here is free."""
    return any(isinstance(mark_of(other), StreamMark) for other in draft.flow.downstream(stage, until=CACHES))


def _in_chunks(run: list[Stage], functions: list[Function], size: int) -> Stage:
    spec = run[-1].spec

    def recipe(elements: tf.data.Dataset) -> tf.data.Dataset:
        whole = building.copies_of(elements) if yields_views(run[0].input) else elements
        chunks = _apply(functions, building.stacked(whole, size).prefetch(_CHUNKS_AHEAD))
        # Each prefetch gives the work before it its own thread, at the cost of one hand-over per chunk.
        return building.with_cardinality_of(elements, building.unbatched(chunks.prefetch(_CHUNKS_AHEAD), spec))

    plain = (f"{{ds}} = {{ds}}.batch({size})", *_plain_maps(run), "{ds} = {ds}.unbatch()")
    return _as_one(run, run[-1], recipe, plain)


def _on_batches(run: list[Stage], functions: list[Function], batch: Stage, *, as_fused: bool) -> Stage:
    size, drop = batch.setting("batch_size"), batch.setting("drop_remainder")

    def recipe(elements: tf.data.Dataset) -> tf.data.Dataset:
        elements = element_ops.flattened(building.prevent_fusion(elements))
        batches = elements.batch(size, drop)
        if as_fused:
            batches = building.batched_as_fused(elements, size, drop, batches.element_spec)
        return building.declared_as(_apply(functions, batches), batch.spec)

    plain = (f"{{ds}} = {{ds}}.batch({size}{', drop_remainder=True' if drop else ''})", *_plain_maps(run))
    return _as_one(run, batch, recipe, plain)


def _apply(functions: list[Function], chunks: tf.data.Dataset) -> tf.data.Dataset:
    # Keep one map per function, since TensorFlow would regroup their arithmetic if they were merged.
    for function in functions:
        chunks = building.mapped(chunks, function)
    return chunks


def _as_one(run: list[Stage], last: Stage, recipe: Any, plain: tuple[str, ...]) -> Stage:
    functions = tuple(stage.function for stage in run)
    return replace(last, kind="Vectorised", label="vectorised map", layout=None, inputs=run[0].inputs,
                   functions=functions, recipe=recipe, plain=plain, parts=tuple(run))  # fmt: skip


def _plain_maps(run: list[Stage]) -> list[str]:
    lines = []
    for index, stage in enumerate(run):
        star = "*" if type(stage.input.spec) is tuple else ""
        each = f"lambda element: ({{functions[{index}]}})(*element)" if star else f"{{functions[{index}]}}"
        lines.append(f"{{ds}} = {{ds}}.map(lambda {star}elements: tf.vectorized_map({each}, elements))")
    return lines


def _names(run: list[Stage]) -> str:
    return ", ".join(map(str, run))
