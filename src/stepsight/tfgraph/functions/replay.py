"""Copies a traced function's ops into the function being traced, to cut, inline or vectorise it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.python.ops import handle_data_util

from stepsight.tfgraph.functions import nodes

CALLS = frozenset({"PartitionedCall", "StatefulPartitionedCall"})

# These describe an op's place in its old graph.
_STALE_ATTRIBUTES = frozenset({"_class", "_acd_function_control_output", "_output_shapes"})


class Replay:
    def __init__(self, graph: Any, known: Iterable[tuple[tf.Tensor, tf.Tensor]]) -> None:
        self._graph = graph
        self._tensors = {old.ref(): new for old, new in known}
        self._effects: dict[tf.Operation, list[tf.Operation]] = {}

    def set(self, old: Sequence[tf.Tensor], new: Sequence[tf.Tensor]) -> None:
        self._tensors.update((a.ref(), b) for a, b in zip(old, new, strict=True))

    def values(self, tensors: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        """The new tensors for these old ones. Any ops that they need and that are still missing are copied."""
        self.copy(ancestors(tensors, lambda tensor: tensor.ref() in self._tensors))
        return [self._tensors[tensor.ref()] for tensor in tensors]

    def copy(self, ops: Iterable[tf.Operation]) -> None:
        """Copy ops, given in graph order, whether or not a result needs them."""
        for op in ops:
            if op in self._effects or op.type == "Placeholder":
                continue
            inputs = self.values(list(op.inputs))
            after = [new for old in op.control_inputs for new in self._effects.get(old, [])]
            with tf.control_dependencies(after):
                self.set(op.outputs, self._inline(op, inputs) if _can_inline(op) else self._create(op, inputs))

    def _inline(self, call: tf.Operation, inputs: list[tf.Tensor]) -> list[tf.Tensor]:
        body = self._graph._functions[call.node_def.attr["f"].func.name].graph
        inner = Replay(body, zip(body.inputs, inputs, strict=True))
        inner.copy(body.get_operations())
        self._effects[call] = [op for ops in inner._effects.values() for op in ops if nodes.is_stateful(op.type)]
        return inner.values(body.outputs)

    def _create(self, op: tf.Operation, inputs: list[tf.Tensor]) -> list[tf.Tensor]:
        new = create_like(op, inputs)
        self._effects[op] = [new]
        for old, output in zip(op.outputs, new.outputs, strict=True):
            output.set_shape(old.shape)
            handle_data_util.copy_handle_data(old, output)
        return list(new.outputs)


def create_like(op: tf.Operation, inputs: Sequence[tf.Tensor]) -> tf.Operation:
    """An op of the same type and attributes, on other inputs, in the function being traced."""
    graph, node = tf.compat.v1.get_default_graph(), op.node_def
    for name in nodes.functions_called_by(node):
        graph._add_function_recursive(op.graph._functions[name])
    attributes = {key: value for key, value in node.attr.items() if key not in _STALE_ATTRIBUTES}
    with tf.device(op.device):
        return graph._create_op_internal(op.type, list(inputs), [out.dtype for out in op.outputs], attrs=attributes)


def ancestors(tensors: Iterable[tf.Tensor], stop_at: Any = lambda tensor: False) -> list[tf.Operation]:
    """The ops that compute these tensors, in graph order, going no further back than `stop_at` allows."""
    found: set[tf.Operation] = set()
    pending = list(tensors)
    while pending:
        tensor = pending.pop()
        if not stop_at(tensor) and tensor.op not in found:
            found.add(tensor.op)
            pending += tensor.op.inputs
    return sorted(found, key=lambda op: op._id)


def _can_inline(op: tf.Operation) -> bool:
    # A function compiled by XLA rounds differently from its ops run one by one.
    attributes = op.node_def.attr if op.type in CALLS else None
    return attributes is not None and not ("_XlaMustCompile" in attributes and attributes["_XlaMustCompile"].b)
