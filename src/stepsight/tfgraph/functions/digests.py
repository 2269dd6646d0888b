"""Digests of traced functions and tensors that stay the same from one process to the next.

A serialised graph does not, because its names and callback tokens are numbered by what was built before it.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from stepsight.tfgraph.functions import callbacks, nodes
from stepsight.tfgraph.functions.traced_function import Function


def of_parts(parts: Iterable[Any]) -> bytes:
    digest = hashlib.sha256()
    for part in parts:
        data = part if isinstance(part, bytes) else repr(part).encode(errors="backslashreplace")
        digest.update(len(data).to_bytes(8, "little") + data)
    return digest.digest()


def of_array(array: np.ndarray[Any, Any]) -> bytes:
    if array.dtype == object:
        return of_parts([array.shape, *array.flat])
    return of_parts([str(array.dtype), array.shape, hashlib.sha256(array.tobytes()).digest()])


def of_tensor(tensor: tf.Tensor) -> bytes:
    if tensor.dtype == tf.variant:
        return of_parts([tf.io.serialize_tensor(tensor).numpy()])
    return of_array(np.asarray(tensor.numpy(), dtype=object if tensor.dtype == tf.string else None))


def of_function(function: Function) -> bytes:
    """A digest of the function's ops and constants. It leaves out captured values and Python callbacks."""
    return _of_definition(function.concrete.function_def)


def of_nodes(found: Sequence[nodes.Node]) -> bytes:
    """A digest of the nodes of a whole dataset."""
    return of_parts(part for node in found for part in (node.op, *_attributes(node, follow_calls=False)))


def _of_definition(definition: Any) -> bytes:
    signature = definition.signature
    names = [*(arg.name for arg in signature.input_arg), *(node.name for node in definition.node_def)]
    numbers = {name: number for number, name in enumerate(names)}

    def renamed(reference: str) -> tuple[int, str]:
        name, _, output = reference.lstrip("^").partition(":")
        return numbers[name], output

    parts: list[Any] = [[arg.type for arg in signature.input_arg]]
    for node in definition.node_def:
        is_call = (called := nodes.registered_function(node.op)) is not None
        inputs = [renamed(name) for name in node.input if not name.startswith("^")]
        parts += [_of_definition(called) if is_call else node.op, inputs, *_attributes(node, follow_calls=True)]
    return of_parts([*parts, [renamed(definition.ret[arg.name]) for arg in signature.output_arg]])


def _attributes(node: nodes.Node, *, follow_calls: bool) -> list[Any]:
    parts: list[Any] = []
    for key in sorted(node.attr):
        value = node.attr[key]
        is_incidental = key == "metadata" or (key.startswith("_") and key != "_XlaMustCompile")
        if is_incidental or (key == "token" and node.op in callbacks.OPS):
            continue
        if called := [function.name for function in (value.func, *value.list.func) if function.name]:
            parts += [key, *(_of_definition(nodes.registered_function(name)) for name in called if follow_calls)]
        else:
            parts += [key, value.SerializeToString(deterministic=True)]
    return parts
