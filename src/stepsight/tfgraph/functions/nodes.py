"""Every op that a function or dataset may run, those in branches, loops and inner datasets included."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import context
from tensorflow.python.framework import op_def_registry

Node = Any
"""A NodeDef."""

UNREADABLE = "Unreadable"
"""The op of a placeholder node for anything that could not be inspected."""


def reachable(start: Iterable[Node], find_function: Callable[[str], Any] | None = None) -> Iterator[Node]:
    """These nodes, and those of the functions that they call."""
    find_function = find_function or registered_function
    pending, seen = list(start)[::-1], set()
    while pending:
        node = pending.pop()
        is_call = op_def_registry.get(node.op) is None and node.op != UNREADABLE
        if not is_call:
            yield node
        for name in [node.op] if is_call else functions_called_by(node):
            if name not in seen:
                seen.add(name)
                definition = find_function(name)
                pending += [unreadable()] if definition is None else list(definition.node_def)[::-1]


def functions_called_by(node: Node) -> list[str]:
    attributes = (node.attr[key] for key in sorted(node.attr))
    return [function.name for value in attributes for function in (value.func, *value.list.func) if function.name]


def registered_function(name: str) -> Any:
    """The FunctionDef of that name, or None."""
    try:
        return context.context().get_function_def(name)
    except tf.errors.NotFoundError:
        return None


def serialized(variant: tf.Tensor) -> Any:
    """A dataset's GraphDef, or None if it has none. This copies its in-memory sources."""
    ignore_external_state = 1
    try:
        graph = tf.raw_ops.DatasetToGraphV2(input_dataset=variant, external_state_policy=ignore_external_state)
    except tf.errors.OpError:
        return None
    definition = tf.compat.v1.GraphDef.FromString(graph.numpy())
    return definition if definition.node else None


def of_dataset(variant: tf.Tensor) -> list[Node]:
    graph = serialized(variant)
    if graph is None:
        return [unreadable()]
    library = {function.signature.name: function for function in graph.library.function}
    return list(reachable(graph.node, library.get))


def behind(dataset: tf.data.Dataset) -> list[Node]:
    """The nodes of a dataset that we cannot take apart."""
    # A subclass that iterates in Python may yield anything, whatever its graph says.
    if type(dataset).__iter__ is not tf.data.Dataset.__iter__:
        return [unreadable()]
    return of_dataset(dataset._variant_tensor)


def is_stateful(op: str) -> bool:
    definition = op_def_registry.get(op)
    return definition is None or bool(definition.is_stateful)


def has_seeds(op: str) -> bool:
    """Whether the op has its own random generator. Some such ops, like FractionalMaxPool, are not flagged stateful."""
    definition = op_def_registry.get(op)
    return definition is not None and "Dataset" not in op and any(attr.name == "seed2" for attr in definition.attr)


def unreadable() -> Node:
    return tf.compat.v1.NodeDef(op=UNREADABLE)
