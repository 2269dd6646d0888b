"""Take the last map out of a function that returns a dataset, such as an interleave's."""

from __future__ import annotations

from dataclasses import dataclass

import tensorflow as tf

from stepsight.tfgraph.element_ops import from_variant
from stepsight.tfgraph.functions.replay import Replay
from stepsight.tfgraph.functions.traced_function import Function, specs_of, trace

_MAPS = ("MapDataset", "ParallelMapDatasetV2")


@dataclass(frozen=True)
class Lifted:
    opener: Function
    """Returns the dataset without its map. The `carried` values that the map captured are appended to each element."""
    mapper: Function
    carried: int


def lifted(function: Function) -> Lifted | None:
    """None unless the function's dataset ends in a map that nothing else reads."""
    (result,) = function.results
    dropped = [result.op]
    while dropped[-1].type == "Identity":
        dropped.append(dropped[-1].inputs[0].op)
    op = dropped[-1]
    if op.type not in _MAPS or any(len(one.outputs[0].consumers()) > 1 for one in dropped):
        return None
    # Without preserve_cardinality, an OutOfRange error ends the inner dataset. Without use_inter_op_parallelism, floats
    # round differently.
    if not op.get_attr("preserve_cardinality") or not op.get_attr("use_inter_op_parallelism"):
        return None
    inner = op.graph._functions[op.node_def.attr["f"].func.name].graph
    taken = list(op.inputs)[1 : 1 + len(op.get_attr("Targuments"))]
    own = inner.inputs[: len(inner.inputs) - len(taken)]
    pairs = list(zip(inner.inputs[len(own) :], taken, strict=True))
    captured = [(inside, value) for inside, outside in pairs if (value := function.captured(outside)) is not None]
    carried = [(inside, outside) for inside, outside in pairs if function.captured(outside) is None]
    arguments = [*own, *(inside for inside, _ in carried)]
    if any(argument.dtype in (tf.variant, tf.resource) for argument in arguments):
        return None

    def open_elements(*values: tf.Tensor) -> list[tf.Tensor]:
        replay = function.replay(list(zip(function.arguments, values, strict=True)))
        replay.copy(other for other in function.ops if other not in dropped)
        elements, *constants = replay.values([op.inputs[0], *(outside for _, outside in carried)])
        if constants:
            beside = tf.data.Dataset.from_tensors(tuple(constants)).repeat()
            elements = tf.data.Dataset.zip(from_variant(elements, specs_of(own)), beside)._variant_tensor
        return [elements]

    def map_element(*values: tf.Tensor) -> list[tf.Tensor]:
        replay = Replay(inner, [*captured, *zip(arguments, values, strict=True)])
        replay.copy(inner.get_operations())
        return replay.values(inner.outputs)

    spec = specs_of(arguments)
    return Lifted(
        trace(open_elements, specs_of(function.arguments), tf.data.DatasetSpec(spec), part_of=function),
        trace(map_element, spec, function.output_spec.element_spec, part_of=function),
        len(carried),
    )
