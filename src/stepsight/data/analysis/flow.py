"""How elements flow through a tree of stages: who reads whom, how far and how often."""

from __future__ import annotations

from collections.abc import Iterator

import tensorflow as tf

from stepsight.tfgraph.building import build
from stepsight.tfgraph.functions import callbacks, nodes
from stepsight.tfgraph.stage import Stage

INFINITE, UNKNOWN = tf.data.INFINITE_CARDINALITY, tf.data.UNKNOWN_CARDINALITY
CACHES = ("Cache", "StoredCache")
PASS_THROUGH = ("Prefetch", "Options", "Restructure", "ThreadPool", "AssertCardinality", "Copy")
"""Kinds of stage that yield all of their input's elements, unchanged and in order."""
_SLICING = ("StridedSlice", "Slice", "Split", "SplitV", "Unpack")
_LARGE = 4096
"""A slice of a tensor with fewer values than this keeps too little memory alive to be worth a copy."""


class Flow:
    def __init__(self, root: Stage, *, as_built: bool = False) -> None:
        """Pass `as_built` if no stage has been changed.

        The user's own datasets are then used, and nothing is rebuilt.
        """
        self.root = root
        self._built: dict[Stage, tf.data.Dataset] = {stage: stage.original for stage in root.walk() if as_built}

    def consumers(self, stage: Stage) -> list[Stage]:
        """The stages that read this one, once for each read: `zip(ds, ds)` appears twice."""
        return [other for other in self.root.walk() for upstream in other.inputs if upstream is stage]

    def only_consumer(self, stage: Stage) -> Stage | None:
        consumers = self.consumers(stage)
        return consumers[0] if len(consumers) == 1 else None

    def downstream(self, stage: Stage, *, until: tuple[str, ...] = ()) -> Iterator[Stage]:
        """The stages after this one, nearest first. A path ends at a stage whose kind is in `until`."""
        for consumer in dict.fromkeys(self.consumers(stage)):
            yield consumer
            if consumer.kind not in until:
                yield from self.downstream(consumer, until=until)

    def first_downstream(self, stage: Stage, *kinds: str) -> Stage | None:
        return next((other for other in self.downstream(stage) if other.kind in kinds), None)

    def dataset(self, stage: Stage) -> tf.data.Dataset:
        """The stage as a dataset. Use it only for its properties, and never iterate it."""
        return build(stage, self._built)

    def cardinality(self, stage: Stage) -> int:
        return int(self.dataset(stage).cardinality())

    def is_endless(self, stage: Stage) -> bool:
        """Whether the stage never ends. TensorFlow's own cardinality is unknown after the first filter."""
        if (count := self.cardinality(stage)) != UNKNOWN:
            return bool(count == INFINITE or count >= 2**62)
        if stage.kind == "Repeat" and stage.setting("count") < 0:
            return True
        if stage.kind == "TakeWhile" or (stage.kind == "Take" and stage.setting("count") >= 0):
            return False
        if stage.kind == "Choose":
            selector, *choices = (self.is_endless(upstream) for upstream in stage.inputs)
            return selector and (all(choices) if stage.setting("stop_on_empty_dataset") else any(choices))
        ends = [self.is_endless(upstream) for upstream in stage.inputs]
        return all(ends) if stage.kind == "Zip" else any(ends)

    def early_stop(self, stage: Stage, *, beyond_repeats: bool = False) -> Stage | None:
        """A stage downstream that may stop reading before this one has ended."""
        for consumer in dict.fromkeys(self.consumers(stage)):
            if self._stops(consumer, stage):
                return consumer
            if (beyond_repeats or not repeats(consumer)) and (
                found := self.early_stop(consumer, beyond_repeats=beyond_repeats)
            ):
                return found
        return None

    def read_past_the_end(self, stage: Stage) -> list[Stage]:
        """The inputs from which this stage reads and drops elements after it has yielded its last one."""
        if stage.kind == "Zip":
            return [upstream for upstream in stage.inputs if self.cardinality(upstream) != self.cardinality(stage)]
        if stage.kind == "Batch":
            count = self.cardinality(stage.input)
            is_even = count >= 0 and count % stage.setting("batch_size") == 0
            return [stage.input] if stage.settings.get("drop_remainder") and not is_even else []
        is_all_skipped = stage.kind == "Skip" and self.cardinality(stage) == 0
        return [stage.input] if is_all_skipped or stage.kind in ("Shard", "Window") else []

    def _stops(self, consumer: Stage, stage: Stage) -> bool:
        if consumer.kind == "Take":
            return bool(
                consumer.setting("count") >= 0 and not 0 <= self.cardinality(stage) <= consumer.setting("count")
            )
        if consumer.kind == "Zip":
            others = (other for other in consumer.inputs if other is not stage and not self.is_endless(other))
            return any(not 0 <= self.cardinality(stage) <= self.cardinality(other) for other in others)
        if consumer.kind == "Choose":
            selector = consumer.inputs[0]
            return stage is selector or consumer.setting("stop_on_empty_dataset") or not self.is_endless(selector)
        return consumer.kind == "TakeWhile"


def repeats(stage: Stage) -> bool:
    return stage.kind == "Repeat" and stage.setting("count") not in (0, 1)


def since_last_cache(stage: Stage) -> Iterator[Stage]:
    """This stage and those upstream of it, back to the last cache."""
    if stage.kind not in CACHES:
        yield stage
        for upstream in stage.inputs:
            yield from since_last_cache(upstream)


def unit(stage: Stage) -> str:
    """The word for one of the stage's elements in messages: "batch" or "element"."""
    if "batch_size" in stage.settings or batches_groups(stage):
        return "batch"
    is_new = not stage.inputs or stage.kind in ("Unbatch", "FlatMap", "Interleave", "Window")
    return "element" if is_new else unit(stage.inputs[-1])


def batches_groups(stage: Stage) -> bool:
    """Whether the stage only batches its groups of elements, as `bucket_by_sequence_length` does."""
    if stage.kind != "GroupByWindow":
        return False
    made = {node.op for node in stage.functions[1].nodes if "Dataset" in node.op}
    return bool(made) and made <= {"BatchDatasetV2", "PaddedBatchDatasetV2"}


def does_work(stage: Stage) -> bool:
    """Whether it computes or reads something, rather than passing elements on."""
    return stage.kind in ("Files", "ParseExample") or any(not function.only_rearranges for function in stage.functions)


def yields_views(stage: Stage) -> bool:
    """Whether its elements may be views of much larger tensors.

    Holding such an element keeps the whole tensor alive.
    """
    if stage.kind == "Map" and stage.recipe is None:
        aliased = stage.function.aliased
        if any(map(_may_cut, aliased)):
            return True
        if not any(argument.op in aliased for argument in stage.function.arguments):
            return False
    return stage.kind not in (*CACHES, "Batch", "Copy", "Vectorised") and any(map(yields_views, stage.inputs))


def _may_cut(op: tf.Operation) -> bool:
    if op.type in _SLICING:
        return bool((op.inputs[op.type == "Split"].shape.num_elements() or _LARGE) >= _LARGE)
    return any(node.op in _SLICING or node.op in callbacks.OPS for node in nodes.reachable([op.node_def]))


def tensorflow_prefetches(options: tf.data.Options) -> bool:
    tuning = options.experimental_optimization
    return False not in (options.autotune.enabled, tuning.inject_prefetch, tuning.apply_default_optimizations)


def tensorflow_parallelises(root: Stage, stage: Stage) -> bool:
    """TensorFlow parallelises a stateless map by itself, unless the options turn that off."""
    options = next((s.settings["options"] for s in reversed(list(root.walk())) if s.kind == "Options"), None)
    if options is not None:
        tuning = options.experimental_optimization
        switches = (options.autotune.enabled, tuning.map_parallelization, tuning.apply_default_optimizations)
        if False in switches:
            return False
    return not stage.settings.get("force_synchronous") and not any(
        nodes.is_stateful(node.op) and node.op not in ("Assert", "If", "While") for node in stage.function.nodes
    )
