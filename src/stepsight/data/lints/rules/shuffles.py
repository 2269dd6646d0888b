"""Shuffles that leak data, or hardly shuffle."""

from __future__ import annotations

from collections.abc import Iterator

from stepsight.data.analysis.effects import is_seeded
from stepsight.data.analysis.flow import CACHES
from stepsight.data.lints import lineage
from stepsight.data.lints.context import Subject, finding, reshuffles
from stepsight.model.finding import Finding
from stepsight.tfgraph.stage import Stage

_AMPLE_BUFFER = 1000
_LEAST_SHARE = 0.05
_LEAST_BUFFER_FOR_UNKNOWN_SIZE = 64
_REGROUPING = ("Unbatch", "FlatMap", "Interleave")


def leaking_split(subject: Subject) -> Iterator[Finding]:
    reported: set[Stage] = set()
    for split in subject.stages("Take", "Skip", "Shard", "Filter", "TakeWhile", "Window"):
        counter = _counter_for(split)
        # After a repeat, take counts steps; a cache fixes the order.
        shuffle = counter and next(filter(reshuffles, subject.upstream(counter, until=("Repeat", *CACHES))), None)
        if shuffle is None or shuffle in reported or not _divides(subject, split, shuffle):
            continue
        reported.add(shuffle)
        how = "" if counter is split else " goes by position, and"
        evidence = f"{split}{how} picks other rows each epoch, because {shuffle} reshuffles"
        advice = "Split first and shuffle afterwards, or give that shuffle a seed and reshuffle_each_iteration=False"
        if split.kind == "Shard" and _shards_overlap(subject, shuffle):
            yield finding("split-after-shuffle", "error", split, f"{evidence}, and the shards overlap", advice)
        elif split.kind == "Shard" or (split.kind != "Skip" and subject.is_training):
            rest = "held out" if subject.is_training else "trained on"
            evidence += f". If the rest is {rest}, validation data leaks into training"
            yield finding("split-after-shuffle", "warning", split, evidence, advice)
        else:
            evidence += ": validation data leaks into training"
            yield finding("split-after-shuffle", "error", split, evidence, advice)


def _counter_for(split: Stage) -> Stage | None:
    """The stage that numbers the elements, if `split` chooses them by their numbers."""
    if not split.functions:
        return split
    if not (positions := lineage.positions(split.input)):
        return None
    (used,) = lineage.arguments_behind(split.function.inlined)
    # Python may be handed the position, and make no use of it.
    if split.function.callbacks and not used <= positions.keys():
        return None
    return next((positions[part] for part in sorted(used) if part in positions), None)


def _divides(subject: Subject, split: Stage, shuffle: Stage) -> bool:
    if split.kind == "Shard":
        # Workers that shuffle with one seed, and take a shard each, cover the data between them.
        return split.setting("num_shards") > 1 and (_shards_overlap(subject, shuffle) or not subject.is_training)
    if split.kind == "Window":
        return bool(split.setting("shift") > split.setting("size"))
    if split.functions:
        return True
    count, total = split.setting("count"), subject.flow.cardinality(split.input)
    return bool(count > 0 and not 0 <= total <= count)


def _shards_overlap(subject: Subject, shuffle: Stage) -> bool:
    """Each reader of a shuffle gets an order of its own, even with a seed, as when folds are joined."""
    shards = {stage for stage in subject.flow.downstream(shuffle, until=("Shard", *CACHES)) if stage.kind == "Shard"}
    return len(shards) > 1 or not is_seeded(shuffle)


def after_batch(subject: Subject) -> Iterator[Finding]:
    for shuffle in subject.stages("Shuffle") if subject.is_training else ():
        batch = next((s for s in subject.upstream(shuffle, until=_REGROUPING) if s.kind == "Batch"), None)
        # With a second batch, the first makes examples, such as sequences, out of rows.
        if batch is None or subject.flow.first_downstream(shuffle, "Batch", "Unbatch"):
            continue
        is_frozen = any(s.kind in CACHES and batch in s.walk() for s in subject.upstream(shuffle))
        if is_frozen or not any(map(reshuffles, subject.upstream(batch, until=(*_REGROUPING, *CACHES)))):
            evidence = f"{shuffle} comes after {batch}, so it reorders whole batches, which always hold the same rows"
            yield finding("shuffle-after-batch", "warning", shuffle, evidence, "Shuffle before batching")


def tiny_buffer(subject: Subject) -> Iterator[Finding]:
    # Keras's loaders shuffle their file lists beforehand.
    if not subject.is_training or any(hasattr(stage.original, "file_paths") for stage in subject.root.walk()):
        return
    for shuffle in subject.stages("Shuffle"):
        around = [*subject.upstream(shuffle, until=_REGROUPING), *subject.flow.downstream(shuffle)]
        if _is_tiny(subject, shuffle) and not any(s.kind == "Shuffle" and not _is_tiny(subject, s) for s in around):
            rows = _rows(subject, shuffle)
            size = f"{shuffle.setting('buffer_size'):,}" + (f" of {rows:,}" if rows >= 0 else "")
            evidence = f"{shuffle} holds {size} rows, so they come out nearly in the order in which they went in"
            advice = f"Use a buffer of {f'all {rows:,} rows' if rows >= 0 else 'some thousands of rows'}; "
            advice += "if they are large, shuffle their file names or indices instead"
            yield finding("small-shuffle-buffer", "warning", shuffle, evidence, advice)


def _rows(subject: Subject, shuffle: Stage) -> int:
    """In one pass over the data; negative if unknown."""
    stage = shuffle.input
    while subject.flow.cardinality(stage) < 0 and stage.kind in ("Repeat", "Map", "Prefetch", "Options"):
        stage = stage.input
    return subject.flow.cardinality(stage)


def _is_tiny(subject: Subject, shuffle: Stage) -> bool:
    size, rows = shuffle.setting("buffer_size"), _rows(subject, shuffle)
    if size < 0 or 0 <= rows <= 2 * size:
        return False
    following = subject.flow.first_downstream(shuffle, "Batch", *_REGROUPING)
    if following is not None and following.kind == "Batch" and size <= following.setting("batch_size"):
        return True
    if rows < 0:
        # What is expanded later is likely a list of files, which may be short.
        return bool(size < (2 if following and following.kind != "Batch" else _LEAST_BUFFER_FOR_UNKNOWN_SIZE))
    return bool(size == 1 or size < min(_AMPLE_BUFFER, rows * _LEAST_SHARE))


def never_reshuffled(subject: Subject) -> Iterator[Finding]:
    for shuffle in subject.stages("Shuffle") if subject.is_training else ():
        around = [shuffle, *subject.upstream(shuffle, until=CACHES), *subject.flow.downstream(shuffle)]
        if not any(map(reshuffles, around)) and not subject.flow.is_endless(shuffle):
            split = _split_after(subject, shuffle, "Take", "Skip")
            advice = f"Keep it for the split, and shuffle again after {split}" if split else "Remove that argument"
            evidence = f"{shuffle} has reshuffle_each_iteration=False, so every epoch has the same batches"
            yield finding("never-reshuffled", "warning", shuffle, evidence, advice)


def _split_after(subject: Subject, shuffle: Stage, *kinds: str) -> Stage | None:
    later = subject.flow.downstream(shuffle)
    return next((s for s in later if s.kind in kinds or (s.kind == "Filter" and _counter_for(s))), None)


def in_validation(subject: Subject) -> Iterator[Finding]:
    for shuffle in subject.stages("Shuffle") if not subject.is_training else ():
        if reshuffles(shuffle):
            evidence = (
                f"{shuffle} reorders validation data on each pass, so predictions do not line up with labels read in "
                "another pass, and a fixed number of steps sees other rows"
            )
            advice = "Remove the shuffle; for a loader or list_files, pass shuffle=False"
            yield finding("validation-shuffled", "warning", shuffle, evidence, advice)
        elif not _split_after(subject, shuffle, "Take", "Skip", "Shard"):
            evidence = f"{shuffle} costs time and memory, and changes no validation result"
            yield finding("validation-shuffled", "info", shuffle, evidence, "Remove the shuffle")


RULES = (leaking_split, after_batch, tiny_buffer, never_reshuffled, in_validation)
