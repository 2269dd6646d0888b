"""Shuffles that leak data, or hardly shuffle."""

from __future__ import annotations

from collections.abc import Iterator

from stepsight.data.analysis.effects import is_seeded
from stepsight.data.analysis.flow import CACHES
from stepsight.data.lints import lineage
from stepsight.data.lints.context import LintContext, reshuffles
from stepsight.data.lints.rule import Violation, rule
from stepsight.tfgraph.stage import Stage

_AMPLE_BUFFER = 1000
_MIN_SHARE = 0.05
"""A buffer below both limits is reported. They are judgements, meant to flag only one that barely mixes."""
_MIN_BUFFER_FOR_UNKNOWN_SIZE = 64
"""A judgement too: about the size of a typical batch."""
_REGROUPING = ("Unbatch", "FlatMap", "Interleave")


@rule("split-after-shuffle", order=80)
def leaking_split(context: LintContext) -> Iterator[Violation]:
    reported: set[Stage] = set()
    for split in context.stages("Take", "Skip", "Shard", "Filter", "TakeWhile", "Window"):
        counter = _counter_for(split)
        # After a repeat, take counts steps; a cache fixes the order.
        shuffle = counter and next(filter(reshuffles, context.upstream(counter, until=("Repeat", *CACHES))), None)
        if shuffle is None or shuffle in reported or not _divides(context, split, shuffle):
            continue
        reported.add(shuffle)
        how = "" if counter is split else " goes by position, and"
        evidence = f"{split}{how} picks other elements each epoch, because {shuffle} reshuffles"
        advice = "Split first and shuffle afterwards, or give that shuffle a seed and reshuffle_each_iteration=False"
        if split.kind == "Shard" and _shards_overlap(context, shuffle):
            yield Violation("error", split, f"{evidence}, and the shards overlap", advice)
        elif split.kind == "Shard" or (split.kind != "Skip" and context.is_training):
            rest = "held out" if context.is_training else "trained on"
            evidence += f". If the rest is {rest}, validation data leaks into training"
            yield Violation("warning", split, evidence, advice)
        else:
            evidence += ": validation data leaks into training"
            yield Violation("error", split, evidence, advice)


def _counter_for(split: Stage) -> Stage | None:
    """The stage that numbers the elements, if `split` chooses them by their numbers."""
    if not split.functions:
        return split
    if not (positions := lineage.positions(split.input)):
        return None
    (used,) = lineage.arguments_behind(split.function.inlined)
    # A callback may be handed the position along with the data, and never use it.
    if split.function.callbacks and not used <= positions.keys():
        return None
    return next((positions[part] for part in sorted(used) if part in positions), None)


def _divides(context: LintContext, split: Stage, shuffle: Stage) -> bool:
    if split.kind == "Shard":
        # Workers that shuffle with one seed, and take a shard each, cover the data between them.
        return split.setting("num_shards") > 1 and (_shards_overlap(context, shuffle) or not context.is_training)
    if split.kind == "Window":
        return bool(split.setting("shift") > split.setting("size"))
    if split.functions:
        return True
    count, total = split.setting("count"), context.flow.cardinality(split.input)
    return bool(count > 0 and not 0 <= total <= count)


def _shards_overlap(context: LintContext, shuffle: Stage) -> bool:
    """Whether shards of this shuffle overlap.

    Each reader gets its own order even with a seed, as when folds are joined.
    """
    shards = {stage for stage in context.flow.downstream(shuffle, until=("Shard", *CACHES)) if stage.kind == "Shard"}
    return len(shards) > 1 or not is_seeded(shuffle)


@rule("shuffle-after-batch", order=90)
def after_batch(context: LintContext) -> Iterator[Violation]:
    for shuffle in context.stages("Shuffle") if context.is_training else ():
        batch = next((s for s in context.upstream(shuffle, until=_REGROUPING) if s.kind == "Batch"), None)
        # If a second batch follows, the first one builds examples, such as sequences.
        if batch is None or context.flow.first_downstream(shuffle, "Batch", "Unbatch"):
            continue
        is_frozen = any(s.kind in CACHES and batch in s.walk() for s in context.upstream(shuffle))
        if is_frozen or not any(map(reshuffles, context.upstream(batch, until=(*_REGROUPING, *CACHES)))):
            evidence = (
                f"{shuffle} comes after {batch}, so it reorders whole batches, which always hold the same elements"
            )
            yield Violation("warning", shuffle, evidence, "Shuffle before batching")


@rule("small-shuffle-buffer", order=100)
def tiny_buffer(context: LintContext) -> Iterator[Violation]:
    # Keras's loaders shuffle their file lists beforehand.
    if not context.is_training or any(hasattr(stage.original, "file_paths") for stage in context.root.walk()):
        return
    for shuffle in context.stages("Shuffle"):
        around = [*context.upstream(shuffle, until=_REGROUPING), *context.flow.downstream(shuffle)]
        if _is_tiny(context, shuffle) and not any(s.kind == "Shuffle" and not _is_tiny(context, s) for s in around):
            count = _element_count(context, shuffle)
            size = f"{shuffle.setting('buffer_size'):,}" + (f" of {count:,}" if count >= 0 else "")
            evidence = f"{shuffle} holds {size} elements, so they come out nearly in the order in which they went in"
            advice = f"Use a buffer of {f'all {count:,} elements' if count >= 0 else 'some thousands of elements'}; "
            advice += "if they are large, shuffle their file names or indices instead"
            yield Violation("warning", shuffle, evidence, advice)


def _element_count(context: LintContext, shuffle: Stage) -> int:
    """The number of elements that reach the shuffle in one pass over the data; negative if unknown."""
    stage = shuffle.input
    while context.flow.cardinality(stage) < 0 and stage.kind in ("Repeat", "Map", "Prefetch", "Options"):
        stage = stage.input
    return context.flow.cardinality(stage)


def _is_tiny(context: LintContext, shuffle: Stage) -> bool:
    size, count = shuffle.setting("buffer_size"), _element_count(context, shuffle)
    if size < 0 or 0 <= count <= 2 * size:
        return False
    following = context.flow.first_downstream(shuffle, "Batch", *_REGROUPING)
    if following is not None and following.kind == "Batch" and size <= following.setting("batch_size"):
        return True
    if count < 0:
        # If the elements are expanded later they are probably file names, and there may be few.
        return bool(size < (2 if following and following.kind != "Batch" else _MIN_BUFFER_FOR_UNKNOWN_SIZE))
    return bool(size == 1 or size < min(_AMPLE_BUFFER, count * _MIN_SHARE))


@rule("never-reshuffled", order=110)
def never_reshuffled(context: LintContext) -> Iterator[Violation]:
    for shuffle in context.stages("Shuffle") if context.is_training else ():
        around = [shuffle, *context.upstream(shuffle, until=CACHES), *context.flow.downstream(shuffle)]
        if not any(map(reshuffles, around)) and not context.flow.is_endless(shuffle):
            split = _split_after(context, shuffle, "Take", "Skip")
            advice = f"Keep it for the split, and shuffle again after {split}" if split else "Remove that argument"
            evidence = f"{shuffle} has reshuffle_each_iteration=False, so every epoch has the same batches"
            yield Violation("warning", shuffle, evidence, advice)


def _split_after(context: LintContext, shuffle: Stage, *kinds: str) -> Stage | None:
    later = context.flow.downstream(shuffle)
    return next((s for s in later if s.kind in kinds or (s.kind == "Filter" and _counter_for(s))), None)


@rule("validation-shuffled", order=120)
def in_validation(context: LintContext) -> Iterator[Violation]:
    for shuffle in context.stages("Shuffle") if not context.is_training else ():
        if reshuffles(shuffle):
            evidence = (
                f"{shuffle} reorders validation data on each pass, so predictions do not line up with labels read in "
                "another pass, and a fixed number of steps sees other elements"
            )
            advice = "Remove the shuffle; for a loader or list_files, pass shuffle=False"
            yield Violation("warning", shuffle, evidence, advice)
        elif not _split_after(context, shuffle, "Take", "Skip", "Shard"):
            evidence = f"{shuffle} costs time and memory, and changes no validation result"
            yield Violation("info", shuffle, evidence, "Remove the shuffle")
