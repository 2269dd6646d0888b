"""Cache after the repeatable work that comes before shuffles and randomness.

Safe where every pass yields the same elements, and the files that they come from can be watched. See `stream_cache`.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator

from stepsight.data.analysis import failures, python_code
from stepsight.data.analysis.effects import BARRIERS, explain
from stepsight.data.analysis.flow import CACHES, PASS_THROUGH, does_work, since_last_cache
from stepsight.data.caching.disk_cache import stage_on_disk
from stepsight.data.drafting.draft import ENABLES_NEXT_CHANGE, Draft
from stepsight.data.drafting.marks import StreamMark, cache_after
from stepsight.data.drafting.rewrite import Rewrite
from stepsight.data.rewrites import cache_conditions, element_caching, splitting
from stepsight.model.units import file_size
from stepsight.tfgraph.stage import Stage

_PLAIN = "{ds} = {ds}.cache()  # this one has no limit, and does not notice when a file changes"


def rewrite(draft: Draft) -> None:
    for identity in [stage.identity for stage in _ends_of_repeatable_parts(draft)]:
        if (end := draft.find(identity)) is not None:
            _cache_near(draft, end)
    element_caching.rewrite(draft)
    _explain_barriers(draft)


REWRITE = Rewrite(id="cache", order=20, apply=rewrite, also_reports=("split",), rearranges=True)


def _ends_of_repeatable_parts(draft: Draft) -> list[Stage]:
    def is_end(stage: Stage) -> bool:
        return not any(draft.is_repeatable(other) for other in draft.flow.consumers(stage))

    return [s for s in draft.root.walk() if draft.can_replace(s) and draft.is_repeatable(s) and is_end(s)]


def _cache_near(draft: Draft, end: Stage) -> None:
    """Try the places that save the most first: after a split, then back towards the source."""
    obstacles: list[tuple[Stage, str]] = []
    original = draft.root
    for place, split in _places(draft, end):
        if not draft.can_replace(place) or not any(does_work(stage) for stage in since_last_cache(place)):
            continue
        outcome = _obstacle(draft, place) or _insert(draft, place, split)
        if outcome is None:
            return
        obstacles.append((place, outcome))
    draft.root = original
    if obstacles:
        place, why = obstacles[0]
        draft.decline("cache", place, f"cache after {place}", why)


def _places(draft: Draft, end: Stage) -> Iterator[tuple[Stage, splitting.Split | None]]:
    """Each candidate place for the cache. The draft is rearranged for a place before it is yielded."""
    original, mixed = draft.root, draft.flow.only_consumer(end)
    if (
        mixed is not None
        and not cache_conditions.is_read_once(draft, mixed)
        and (split := splitting.split(draft, mixed))
    ):
        yield split.head, split
    draft.root = original
    place: Stage | None = end
    while place is not None:
        if place.kind not in PASS_THROUGH or place.kind == "AssertCardinality":
            yield place, None
        is_last = place.sealed or len(place.inputs) != 1 or place.kind in CACHES or place.label == "from_generator"
        place = None if is_last else place.input


def _obstacle(draft: Draft, place: Stage) -> str | None:
    if obstacle := cache_conditions.obstacle(draft, place, list(since_last_cache(place))):
        return obstacle
    if ignorer := draft.flow.first_downstream(place, "IgnoreErrors"):
        return f"{ignorer} expects bad elements, and the first would disable the cache; move it before this point"
    if early_stop := draft.flow.early_stop(place):
        return f"{early_stop} stops reading early, so it would never fill"
    for repeat in (stage for stage in draft.flow.downstream(place) if stage.kind == "Repeat"):
        # A shuffle that is fused with a repeat fills its buffer from the next pass, and meets bad elements sooner.
        shuffle, *_ = chain = failures.feeding(repeat)
        if shuffle.kind == "Shuffle" and place in chain and failures.may_fail(shuffle):
            return f"it would separate {shuffle} from {repeat}, and errors would come at other positions"
    if (sample := draft.probe.sample(place)) is not None and sample.has_errors:
        return "some elements raise errors"
    return draft.obstacle_to_replaying(place)


def _insert(draft: Draft, place: Stage, split: splitting.Split | None) -> str | None:
    """Insert the cache, or return the reason why it does not fit."""
    length, element_bytes = draft.sizer.element_count(place), draft.sizer.element_bytes(place)
    if length == 0:
        return "it has no elements"
    if element_bytes is None or (length is None and _may_be_endless(place)):
        return "it may be endless" if element_bytes else draft.why_unmeasured()
    size = None if length is None else length * element_bytes
    needs = "its size is unknown" if size is None else f"it needs about {file_size(size)}"
    needs += f", and {file_size(draft.memory_left)} of the budget is left"
    if (element_bytes if size is None else size) <= draft.memory_left:
        files = cache_conditions.files_behind(draft, list(since_last_cache(place)))
        mark = StreamMark(
            bytes=size or 0, chunk_length=draft.chunk_length(place), longest_chunk=draft.longest_chunk(place), **files
        )
        cache = cache_conditions.with_protective_copy(draft, place, cache_after(place, mark, _PLAIN))
        where = "in memory" if draft.sizer.is_exact(place) else "in memory, while it fits,"
        draft.memory_left -= mark.bytes
    elif (obstacle := cache_conditions.obstacle_to_disk(draft, size, needs)) or draft.options.cache_dir is None:
        return obstacle
    else:
        cache, where = stage_on_disk(place, draft.options.cache_dir, draft.effects), "on disk"

    draft.replace(place, cache)
    if split is not None:
        draft.accept("split", split.whole, f"split {split.whole} in two", split.why, ENABLES_NEXT_CHANGE)
    why = f"the work up to here is the same each epoch; {needs}"
    draft.accept("cache", place, f"cache {where} after {place}", why, when="from the second pass on")
    if length is None or where == "on disk":
        draft.measure_later(functools.partial(cache_conditions.time_saved, draft, place))
    else:
        draft.measure_later(functools.partial(_gain, draft, place, length))
    return None


def _may_be_endless(place: Stage) -> bool:
    """Whether the code suggests that the data never ends. Used where counting did not reach an end."""
    for stage in since_last_cache(place):
        for function in stage.functions:
            if any(node.op in ("RepeatDataset", "ScanDataset", "RandomDatasetV2") for node in function.nodes):
                return True
            if function.generator is not None and python_code.looks_endless(function.generator):
                return True
    return any(stage.kind in ("Unknown", "TakeWhile") for stage in place.walk())


def _gain(draft: Draft, place: Stage, length: float) -> float | str | None:
    """The time of one pass over the stages that the cache replaces, divided by that of a pass over the cache."""
    total = 0.0
    for stage in dict.fromkeys(since_last_cache(place)):
        if does_work(stage):
            cost, count = draft.probe.cost(stage), draft.sizer.element_count(stage)
            if cost is None or count is None:
                return cache_conditions.time_saved(draft, place)
            total += cost * count
    sample, stored = draft.probe.sample(place), draft.probe.feed(place)
    if sample is None or stored is None:
        return None
    reading = draft.probe.time(stored, sample.taking(20e-6))
    return None if reading is None else total / (reading * length)


def _explain_barriers(draft: Draft) -> None:
    """Say what declaring a callback pure would allow."""
    for stage in draft.each(lambda stage: bool(draft.effects.own(stage, *BARRIERS))):
        cause = draft.effects.own(stage, *BARRIERS)
        is_first = not any(draft.effects.up_to(upstream, *BARRIERS) for upstream in stage.inputs)
        if cause and is_first and not cache_conditions.is_read_once(draft, stage):
            draft.decline("cache", stage, f"cache after {stage}", explain(cause))
