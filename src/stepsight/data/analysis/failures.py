"""Where a bad element can raise an error, and which good elements are lost with it.

A loop may catch the error and continue, so a rewrite has to lose the same elements as the original. A plain `batch`
drops the elements that it has gathered so far. One that TensorFlow has fused with a map drops a whole batch.
"""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from stepsight.data.analysis import exactness
from stepsight.tfgraph import building, element_ops
from stepsight.tfgraph.functions import nodes
from stepsight.tfgraph.functions.cutting import element_dependent
from stepsight.tfgraph.functions.traced_function import Function
from stepsight.tfgraph.layouts import LATER_SETTINGS
from stepsight.tfgraph.stage import Stage
from stepsight.tfgraph.transport import chunks

# fmt: off
_SAFE_KINDS = frozenset({
    "Slices", "Tensors", "Range", "Random", "Map", "Vectorised", "Filter", "TakeWhile", "Scan", "Shuffle", "Repeat",
    "Take", "Skip", "Shard", "Prefetch", "Options", "Restructure", "ThreadPool", "Copy", "Zip", "Concatenate", "Unique",
    "StoredCache",
})
# fmt: on
_DIVIDING = frozenset({"FloorDiv", "FloorMod", "TruncateDiv", "TruncateMod", "Div", "Mod"})
_DRAWING = frozenset({"RandomUniform", "RandomStandardNormal", "TruncatedNormal"})
_INDEXING = frozenset({"StridedSlice", "Slice", "Reshape", "Transpose", "ReverseV2", "Pad", "Tile", "BroadcastTo"})
_NEUTRAL = {"Take": ("count", -1), "Skip": ("count", 0), "Repeat": ("count", 1), "Prefetch": ("buffer_size", 0),
            "Shard": ("num_shards", 1)}  # fmt: skip


def may_fail(stage: Stage) -> bool:
    """Whether an error could come out of this stage. True when uncertain."""
    if stage.kind == "IgnoreErrors":
        return False
    return may_fail_itself(stage) or any(may_fail(upstream) for upstream in stage.inputs)


def may_fail_itself(stage: Stage) -> bool:
    if stage.kind == "Cache":
        return bool(stage.setting("filename"))
    if stage.kind == "Batch":
        return not element_ops.has_fixed_shapes(stage.input.spec)
    return stage.kind not in _SAFE_KINDS or not all(map(_is_safe, stage.functions))


def _is_safe(function: Function) -> bool:
    if function.only_rearranges:
        return True
    function = function.inlined
    varies = element_dependent(function)
    return all(_is_safe_op(op, varies) for op in function.ops if op.type not in ("Placeholder", "Const", "NoOp"))


def _is_safe_op(op: tf.Operation, varies: set[tf.Operation]) -> bool:
    # Shapes that are known were checked when the function was traced.
    if not all(tensor.shape.is_fully_defined() for tensor in (*op.inputs, *op.outputs)):
        return False
    if op.type in _DIVIDING and op.outputs[0].dtype.is_integer:
        divisor = tf.get_static_value(op.inputs[1])
        return divisor is not None and bool(np.all(divisor != 0))
    if op.type in _INDEXING and any(tensor.op in varies for tensor in list(op.inputs)[1:]):
        return False
    return op.type in _DRAWING or (not nodes.functions_called_by(op.node_def) and exactness.cannot_fail(op))


def feeding(stage: Stage) -> list[Stage]:
    """The stage's nearest input that does something, followed by the no-op stages that TensorFlow will remove."""
    upstream = stage.input
    return [*feeding(upstream), upstream] if _does_nothing(upstream) else [upstream]


def _does_nothing(stage: Stage) -> bool:
    if stage.kind in _NEUTRAL:
        name, neutral = _NEUTRAL[stage.kind]
        return bool(stage.setting(name) == neutral)
    return stage.kind == "Restructure" or (stage.kind == "Map" and stage.function.only_rearranges)


def is_fused(batch: Stage, options: tf.data.Options) -> bool:
    """Whether TensorFlow runs this batch and the map before it as one stage."""
    tuning, chain = options.experimental_optimization, feeding(batch)
    switches = (tuning.map_and_batch_fusion, tuning.apply_default_optimizations)
    if (not switches[0] and False in switches) or all(stage.kind != "Map" for stage in chain):
        return False
    return is_fed_by_plain_map(batch) or _turns_out_fused([*chain[chain[0].kind != "Map" :], batch], options)


def is_fed_by_plain_map(batch: Stage) -> bool:
    before = batch.input
    is_special = before.recipe is not None or any(before.settings.get(name) for name in LATER_SETTINGS)
    return before.kind == "Map" and not is_special and not _does_nothing(before)


def _turns_out_fused(stages: list[Stage], options: tf.data.Options) -> bool:
    """Ask TensorFlow, since what it removes and fuses depends on its version and on how a function was traced."""
    dataset = building.empty_dataset(stages[0].input.spec)
    for stage in stages:
        dataset = building.build_on(stage, dataset)
    rewritten = nodes.of_dataset(chunks.as_tensorflow_would_run(dataset.with_options(options)))
    return any(node.op == "MapAndBatchDataset" for node in rewritten)
