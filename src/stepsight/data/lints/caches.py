"""Caches in the wrong place."""

from __future__ import annotations

from collections.abc import Iterator

from stepsight.data import memory
from stepsight.data.effects import NEW_ORDERS
from stepsight.data.flow import CACHES, does_work
from stepsight.data.lints.subject import Subject, draws_statelessly, finding, reshuffles
from stepsight.data.probing import Probe
from stepsight.data.sizing import MARGIN, Sizer
from stepsight.model.finding import Finding
from stepsight.model.units import file_size
from stepsight.tfgraph.stage import Stage

_SIZING_SECONDS = 1.0


def after_randomness(subject: Subject) -> Iterator[Finding]:
    for cache in subject.stages("Cache"):
        for stage in subject.upstream(cache, until=CACHES):
            seeds = (other for other in stage.walk() if other.kind == "Random")
            is_reseeded = draws_statelessly(stage) and any(subject.effects.own(one, *NEW_ORDERS) for one in seeds)
            if deed := subject.fresh_draws(stage) or (is_reseeded and "draws from seeds that change each epoch"):
                evidence = f"{cache} comes after {stage}, which {deed}: every epoch gets the first epoch's draws"
                advice = f"Move the cache ahead of {stage.title}, or split that function and cache its first half"
                yield finding("cache-after-random", "error", cache, evidence, advice)
                break


def after_shuffle(subject: Subject) -> Iterator[Finding]:
    for cache in subject.stages("Cache") if subject.is_training else ():
        if shuffle := next(filter(reshuffles, subject.upstream(cache, until=CACHES)), None):
            evidence = f"{cache} comes after {shuffle}, so every epoch gets the first epoch's order from it"
            is_batched = any(s.kind == "Batch" and shuffle in s.walk() for s in subject.upstream(cache))
            is_mended = any(map(reshuffles, subject.flow.downstream(cache))) and not is_batched
            if not is_mended:
                yield finding("cache-after-shuffle", "warning", cache, evidence, "Shuffle after the cache")


def after_endless_repeat(subject: Subject) -> Iterator[Finding]:
    for cache in subject.stages("Cache"):
        if subject.flow.is_endless(cache.input):
            cause = next((f", after {s}" for s in subject.upstream(cache) if s.kind == "Repeat"), "")
            space = "the disk" if cache.setting("filename") else "memory"
            evidence = f"{cache} holds an endless stream{cause}: it never fills, and grows until {space} runs out"
            yield finding("cache-after-repeat", "error", cache, evidence, "Put the cache before repeat()")


def never_filled(subject: Subject) -> Iterator[Finding]:
    for cache in (stage for stage in subject.stages(*CACHES) if not subject.flow.is_endless(stage)):
        take = subject.flow.stopper(cache) or _short_take_after_repeat(subject, cache)
        if take is not None and take.kind == "Take":
            certain = "" if subject.flow.cardinality(take.input) >= 0 else ", unless the data is no longer than that"
            evidence = (
                f"{take} stops after {take.setting('count')} elements, before {cache} has filled{certain}; "
                "TensorFlow throws a partly read cache away, so every epoch does the work again"
            )
            yield finding("cache-never-fills", "warning", cache, evidence, "Put take() before the cache")


def _short_take_after_repeat(subject: Subject, cache: Stage) -> Stage | None:
    take = subject.flow.stopper(cache, beyond_repeats=True)
    if take is None or take.kind != "Take":
        return None
    read = take.setting("count")
    for stage in subject.upstream(take, until=CACHES):
        if stage.kind == "Batch":
            read *= stage.setting("batch_size")
        elif stage.kind not in ("Map", "Repeat", "Prefetch", "Options"):
            return None
    return take if read < subject.flow.cardinality(cache) else None


def too_large(subject: Subject) -> Iterator[Finding]:
    caches = [cache for cache in subject.stages("Cache") if not cache.setting("filename")]
    if not caches:
        return
    can_run = not subject.stages("Other")
    sizer = Sizer(subject.flow, Probe(subject.effects, _SIZING_SECONDS if can_run else 0))
    free = memory.available_bytes()
    for cache in caches:
        size = sizer.total_bytes(cache.input)
        is_exact = sizer.is_exact(cache.input)
        if size is not None and size / (1 if is_exact else MARGIN) > free:
            bound = "up to" if any(s.kind in ("Filter", "TakeWhile", "Unique") for s in cache.walk()) else "about"
            evidence = f"{cache} needs {bound} {file_size(size)}, and {file_size(free)} of memory is free"
            advice = "Use ds.apply(stepsight.data.cache(folder))"
            advice += ", or cache earlier, where rows are smaller" if any(map(does_work, cache.walk())) else ""
            yield finding("cache-too-large", "error" if is_exact else "warning", cache, evidence, advice)


def unkeyed_file(subject: Subject) -> Iterator[Finding]:
    for cache in subject.stages("Cache"):
        if path := cache.setting("filename"):
            name = path.decode(errors="replace")
            evidence = f"{cache} serves what is in {name}, even after the code or the data before it has changed"
            advice = "Use ds.apply(stepsight.data.cache(folder)), which rebuilds when they do"
            yield finding("unkeyed-file-cache", "warning", cache, evidence, advice)


RULES = (after_randomness, after_shuffle, after_endless_repeat, never_filled, too_large, unkeyed_file)
