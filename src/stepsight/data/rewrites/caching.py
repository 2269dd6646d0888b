"""Cache after the repeatable work, and before shuffles and randomness.

Safe where every pass yields the same rows, is read to its end, and no error is ignored downstream: the cache would
not repeat the error, and with it the loss of the rest of a batch.
"""

from __future__ import annotations

import functools
import math
import shutil
from collections.abc import Iterator
from pathlib import Path

import tensorflow as tf

from stepsight.data import python_code, rehearsing
from stepsight.data.bounded_cache import stage_in_memory
from stepsight.data.disk_cache import stage_on_disk
from stepsight.data.draft import Draft, explain
from stepsight.data.effects import BARRIERS, UNREPEATABLE
from stepsight.data.flow import CACHES, PASSING, batches_groups, does_work, repeats, unit
from stepsight.data.probing import calls_python
from stepsight.data.rewrites import hoisting, splitting
from stepsight.model.units import file_size, seconds_text
from stepsight.tfgraph import building, elements, packing
from stepsight.tfgraph.stage import Stage

_COPYING = ("Batch", "Unbatch")
_SAFE_FACTOR = 4
"""An estimated size must fit this many times over to be trusted to a cache that has no limit."""


def rewrite(draft: Draft) -> None:
    for identity in [stage.identity for stage in _ends_of_repeatable_parts(draft)]:
        if (end := draft.find(identity)) is not None:
            _cache_near(draft, end)
    _explain_barriers(draft)


def _is_repeatable(draft: Draft, stage: Stage) -> bool:
    if draft.effects.up_to(stage, *UNREPEATABLE) or draft.flow.is_endless(stage):
        return False
    # A cache after a repeat would hold each row several times.
    return not any(repeats(upstream) for upstream in _since_last_cache(stage))


def _ends_of_repeatable_parts(draft: Draft) -> list[Stage]:
    def is_end(stage: Stage) -> bool:
        consumers = draft.flow.consumers(stage)
        return not any(_is_repeatable(draft, other) for other in consumers)

    return [s for s in draft.root.walk() if draft.is_open(s) and _is_repeatable(draft, s) and is_end(s)]


def _since_last_cache(stage: Stage) -> Iterator[Stage]:
    if stage.kind not in CACHES:
        yield stage
        for upstream in stage.inputs:
            yield from _since_last_cache(upstream)


def _cache_near(draft: Draft, end: Stage) -> None:
    """Try the places that save the most first: after a split, after hoisted maps, then back towards the source."""
    obstacles: list[tuple[Stage, str]] = []
    original = draft.root
    for place, shuffles, moves in _places(draft, end):
        if not draft.is_open(place) or not any(does_work(stage) for stage in _since_last_cache(place)):
            continue
        outcome = _obstacle(draft, place) or _insert(draft, place, shuffles, moves)
        if outcome is None:
            return
        obstacles.append((place, outcome))
    draft.root = original
    if obstacles:
        place, why = obstacles[0]
        draft.decline("cache", place, f"cache after {place}", why)


Move = tuple[str, Stage, str, str]


def _places(draft: Draft, end: Stage) -> Iterator[tuple[Stage, list[Stage], list[Move]]]:
    """Each place for a cache, with the draft arranged for it, the shuffles moved behind it, and what was done."""
    original = draft.root
    following = hoisting.followers(draft, end)
    mixed = draft.flow.only_consumer(following[-1] if following else end)
    if mixed is not None and not _is_read_once(draft, mixed) and (tail := splitting.split(draft, mixed)):
        draft.replace(mixed, tail)
        cause = draft.effects.own(tail, *UNREPEATABLE)
        why = f"only its second half {cause.deed if cause else 'varies'}, so the first can be cached"
        yield _hoisted(draft, end, [*following, tail.input], [("split", mixed, f"split {mixed} in two", why)])
    for count in range(len(following), 0, -1):
        draft.root = original
        if following[count - 1].kind == "Map":
            yield _hoisted(draft, end, following[:count], [])
    draft.root = original
    place: Stage | None = end
    while place is not None:
        if place.kind not in PASSING or place.kind == "AssertCardinality":
            yield place, [], []
        is_last = place.sealed or len(place.inputs) != 1 or place.kind in CACHES or place.label == "from_generator"
        place = None if is_last else place.input


def _hoisted(draft: Draft, end: Stage, stages: list[Stage], moves: list[Move]) -> tuple[Stage, list[Stage], list[Move]]:
    run = hoisting.Run(end, tuple(stages))
    last_map = hoisting.hoist(draft, run)
    for stage in run.stages:
        if stage.kind in ("Shuffle", "Repeat"):
            why = "the maps between give one row for each row, so the order is the same"
            moves = [*moves, ("move", stage, f"move {stage} behind the cache", why)]
    return last_map, run.shuffles, moves


def _is_read_once(draft: Draft, stage: Stage) -> bool:
    passes_again = any(repeats(other) for other in (*draft.flow.downstream(stage, until=CACHES), *stage.walk()))
    is_cached_later = draft.flow.first_downstream(stage, *CACHES) is not None
    return not passes_again and (draft.terms.epochs == 1 or is_cached_later)


def _obstacle(draft: Draft, place: Stage) -> str | None:
    if _is_read_once(draft, place):
        return "its rows are read only once"
    if draft.terms.checkpointable:
        return "with checkpointable=True, every checkpoint of the iterator would hold the cache"
    if ignorer := draft.flow.first_downstream(place, "IgnoreErrors"):
        return f"errors must reach {ignorer} in the same place each epoch"
    if stopper := draft.flow.stopper(place):
        return f"{stopper} stops reading early, so it would never fill"
    if elements.holds_datasets(place.spec):
        return "its rows are datasets"
    if (sample := draft.probe.sample(place)) is not None and sample.has_errors:
        return "some rows raise errors"
    return None


def _insert(draft: Draft, place: Stage, moved_shuffles: list[Stage], moves: list[Move]) -> str | None:
    """Returns why not, if it does not fit."""
    rows, row_bytes = draft.sizer.rows(place), draft.sizer.row_bytes(place)
    if rows == 0:
        return "it has no rows"
    if row_bytes is None or (rows is None and _may_be_endless(place)):
        return "it may be endless" if row_bytes else draft.why_unmeasured()
    buffers = row_bytes * sum(_rows_buffered(shuffle, rows) for shuffle in moved_shuffles)
    size, room = None if rows is None else rows * row_bytes, draft.memory_left - buffers
    needs = "its size is unknown" if size is None else f"it needs about {file_size(size)}"
    needs += f", the moved shuffle buffer needs {file_size(buffers)}" if 0 < buffers < math.inf else ""
    needs += f", and the budget is {file_size(draft.terms.memory_budget)}"
    can_store = packing.can_pack(place.spec) and not _shards_by_file(draft)
    is_roomy = size is not None and size * (1 if draft.sizer.is_exact(place) else _SAFE_FACTOR) <= room

    if size is not None and size <= room and (is_roomy or not can_store):
        cache, where, taken = building.new_stage("Cache", place, filename=""), "in memory", size
        cache = _copied(cache) if _may_be_written_to(draft, place) else cache
    elif can_store and (row_bytes if size is None else size) < room:
        taken = room if size is None else min(room, size * _SAFE_FACTOR)
        cache, where = stage_in_memory(place, taken, _rows_in_a_moment(draft, place)), "in memory, while it fits,"
    elif draft.terms.cache_dir is None:
        return f"{needs}; raise memory_budget, or give a cache_dir"
    elif not can_store or size is None or room < 0:
        return needs
    elif size > (free := _free_on_disk(draft.terms.cache_dir)):
        return f"{needs}; cache_dir has only {file_size(free)} free"
    else:
        cache, where, taken = stage_on_disk(place, draft.terms.cache_dir, draft.effects), "on disk", 0

    draft.memory_left = room - taken
    draft.replace(place, cache)
    for move in moves:
        draft.accept(*move)
    draft.accept("cache", place, f"cache {where} after {place}", f"the work up to here is the same each epoch; {needs}")
    if rows is None or cache.kind == "StoredCache":
        draft.measure_later(functools.partial(_time_spared, draft, place))
    else:
        draft.measure_later(functools.partial(_gain, draft, place, rows))
    return None


def _may_be_endless(place: Stage) -> bool:
    """For data that was not seen to end: whether its code gives reason to think that it does not."""
    for stage in _since_last_cache(place):
        for function in stage.functions:
            if any(node.op in ("RepeatDataset", "ScanDataset", "RandomDatasetV2") for node in function.nodes):
                return True
            if function.generator is not None and python_code.looks_endless(function.generator):
                return True
    return any(stage.kind in ("Unknown", "TakeWhile") for stage in place.walk())


def _rows_buffered(shuffle: Stage, rows: float | None) -> float:
    size = shuffle.setting("buffer_size")
    # After a repeat, a buffer can hold more than one pass.
    is_bounded = rows is not None and not any(repeats(upstream) for upstream in shuffle.walk())
    return float(min(math.inf if size < 0 else size, rows if is_bounded and rows else math.inf))


def _shards_by_file(draft: Draft) -> bool:
    """A distribution strategy cannot find the files behind a cache of ours."""
    policy = draft.flow.dataset(draft.root).options().experimental_distribute.auto_shard_policy
    return bool(policy == tf.data.experimental.AutoShardPolicy.FILE)


def _rows_in_a_moment(draft: Draft, place: Stage) -> int:
    samples = [draft.probe.sample(stage) for stage in _since_last_cache(place) if does_work(stage)]
    is_batched = any(stage.kind == "Batch" for stage in _since_last_cache(place))
    return 1 if is_batched else min((sample.rows_per_step for sample in samples if sample), default=1)


def _free_on_disk(folder: Path) -> int:
    return shutil.disk_usage(next(path for path in (folder, *folder.parents) if path.exists())).free


def _may_be_written_to(draft: Draft, place: Stage) -> bool:
    """Whether the cache's own tensors could reach a callback, or leave the pipeline for code that we cannot see."""
    if all(part.dtype == tf.string for part in elements.flat_specs(place.spec)):
        return False
    return _hands_out(draft, place)


def _hands_out(draft: Draft, stage: Stage) -> bool:
    readers = (reader for reader in draft.flow.consumers(stage) if reader.kind not in _COPYING)
    return stage is draft.root or any(
        calls_python(reader) or (not batches_groups(reader) and _hands_out(draft, reader)) for reader in readers
    )


def _copied(cache: Stage) -> Stage:
    function = building.copying(cache.spec)
    copy = "lambda t: tf.raw_ops.DeepCopy(x=t)"
    row = "*row" if type(cache.spec) is tuple else "row"
    plain = (
        "# A copy, so that no callback can write into the cache.",
        f"{{ds}} = {{ds}}.map(lambda {row}: tf.nest.map_structure({copy}, row, expand_composites=True))",
    )
    return Stage(kind="Copy", label="copy", spec=cache.spec, inputs=(cache,), plain=plain,
                 recipe=lambda rows: building.mapped(rows, function))  # fmt: skip


def _gain(draft: Draft, place: Stage, rows: float) -> float | str | None:
    """The cost of one pass over the stages that the cache stands in for, against a pass over stored rows."""
    total = 0.0
    for stage in dict.fromkeys(_since_last_cache(place)):
        if does_work(stage):
            cost, count = draft.probe.cost(stage), draft.sizer.rows(stage)
            if cost is None or count is None:
                return _time_spared(draft, place)
            total += cost * count
    sample, stored = draft.probe.sample(place), draft.probe.feed(place)
    if sample is None or stored is None:
        return None
    reading = draft.probe.time(stored, sample.taking(20e-6))
    return None if reading is None else total / (reading * rows)


def _time_spared(draft: Draft, place: Stage) -> str | None:
    if (times := rehearsing.row_seconds(draft.probe, place, tf.data.Options())) is None:
        return None
    return f"saves the {seconds_text(times[0])} that a {unit(place)} took on a sample, less the time to read it back"


def _explain_barriers(draft: Draft) -> None:
    """Say what declaring a callback pure would allow."""
    for stage in draft.each(lambda stage: bool(draft.effects.own(stage, *BARRIERS))):
        cause = draft.effects.own(stage, *BARRIERS)
        is_first = not any(draft.effects.up_to(upstream, *BARRIERS) for upstream in stage.inputs)
        if cause and is_first and not _is_read_once(draft, stage):
            draft.decline("cache", stage, f"cache after {stage}", explain(cause))
