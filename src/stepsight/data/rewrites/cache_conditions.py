"""Conditions that both kinds of cache share: when one pays, which files it depends on, and who may write into it."""

from __future__ import annotations

import os
import shutil
from collections.abc import Sequence
from typing import TypedDict

import tensorflow as tf

from stepsight.data.analysis import timing
from stepsight.data.analysis.effects import Effect
from stepsight.data.analysis.flow import CACHES, batches_groups, repeats, unit
from stepsight.data.analysis.probing import calls_python
from stepsight.data.caching import keys, watching
from stepsight.data.drafting.draft import Draft
from stepsight.model.units import file_size, seconds_text
from stepsight.tfgraph import building, element_ops, paths
from stepsight.tfgraph.stage import Stage
from stepsight.tfgraph.transport import packing

_COPYING = ("Batch", "Unbatch")
_ELEMENTS_TO_INSPECT = 3


class FileSettings(TypedDict):
    reads_files: bool
    python_gets_names: bool


def is_read_once(draft: Draft, stage: Stage) -> bool:
    passes_again = any(repeats(other) for other in (*draft.flow.downstream(stage, until=CACHES), *stage.walk()))
    is_cached_later = draft.flow.first_downstream(stage, *CACHES) is not None
    return not passes_again and (draft.options.epochs == 1 or is_cached_later)


def obstacle(draft: Draft, place: Stage, stages: Sequence[Stage]) -> str | None:
    """Why a cache at this place cannot replace these stages."""
    if is_read_once(draft, place):
        return "its elements are read only once"
    if draft.options.checkpointable:
        return "checkpointable=True rules out changes that depend on free memory"
    if not packing.can_pack(place.spec):
        return "only dense, ragged and sparse tensors can be cached"
    # An earlier cache of ours is refilled when a file changes, and this one would not notice.
    earlier = [upstream for stage in stages for upstream in stage.inputs if upstream.kind == "StoredCache"]
    for stage in (*stages, *(cache for cache in earlier if cache.sealed)):
        is_hidden = stage.kind != "Files" and (stage.sealed or not draft.can_replace(stage))
        looked_at = draft.effects.up_to if stage.sealed else draft.effects.own
        if is_hidden and (cause := looked_at(stage, Effect.FILES)):
            return f"{cause} where Stepsight cannot watch them for changes"
        try:
            watching.names_of(stage, for_python=False)
        except paths.UntraceableError as error:
            return f"{stage} finds or reads files inside {error}, where Stepsight cannot watch them for changes"
    return draft.distribution.obstacle_to_python


def obstacle_to_disk(draft: Draft, size: float | None, needs: str) -> str | None:
    if (folder := draft.options.cache_dir) is None:
        return f"{needs}; raise memory_budget, or give a cache_dir"
    free = shutil.disk_usage(next(path for path in (folder, *folder.parents) if path.exists())).free
    return needs if size is None else f"{needs}; cache_dir has only {file_size(free)} free" if size > free else None


def files_behind(draft: Draft, stages: Sequence[Stage]) -> FileSettings:
    for_python = any(_gets_names(draft, stage) for stage in stages if calls_python(stage))
    reads = any(draft.effects.own(stage, Effect.FILES) for stage in stages) or bool(watching.fixed_names(stages))
    return {"reads_files": reads or for_python, "python_gets_names": for_python}


def _gets_names(draft: Draft, stage: Stage) -> bool:
    """Whether a callback gets file names, judging by a few elements. Watching plain text would be wasteful."""
    for names in watching.names_of(stage, for_python=True):
        if names.are_files or not any(tensor.dtype == tf.string for op in names.function.ops for tensor in op.inputs):
            continue
        if (feed := draft.probe.feed(stage.input, endless=False)) is None:
            return True
        elements = draft.probe.collect(building.mapped(feed, names.function), _ELEMENTS_TO_INSPECT).elements
        texts = [os.fsdecode(text) for (strings,) in elements for text in strings.numpy()]
        if not elements or any("://" in text or keys.is_file(text) for text in texts):
            return True
    return False


def with_protective_copy(draft: Draft, place: Stage, cache: Stage) -> Stage:
    """Add a copy after the cache if its tensors could reach a callback, or the user's code after the pipeline."""
    if all(part.dtype == tf.string for part in element_ops.flat_specs(place.spec)) or not _reaches_user_code(
        draft, place
    ):
        return cache
    copy = "lambda t: tf.raw_ops.DeepCopy(x=t)"
    element = "*element" if type(cache.spec) is tuple else "element"
    plain = (
        "# A copy, so that no callback can write into the cache.",
        f"{{ds}} = {{ds}}.map(lambda {element}: tf.nest.map_structure({copy}, element, expand_composites=True))",
    )
    is_listed = not cache.plain[0].startswith("#")
    return Stage(kind="Copy", label="copy", spec=cache.spec, inputs=(cache,), plain=plain if is_listed else ("",),
                 recipe=building.copies_of)  # fmt: skip


def _reaches_user_code(draft: Draft, stage: Stage) -> bool:
    readers = (reader for reader in draft.flow.consumers(stage) if reader.kind not in _COPYING)
    return stage is draft.root or any(
        calls_python(reader) or (not batches_groups(reader) and _reaches_user_code(draft, reader)) for reader in readers
    )


def time_saved(draft: Draft, place: Stage) -> str | None:
    if (times := timing.element_seconds(draft.probe, place, tf.data.Options())) is None:
        return None
    return f"saves the {seconds_text(times[0])} that one {unit(place)} took on a sample, less the time to read it back"
