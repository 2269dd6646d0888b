"""A traced function written out as Python that calls `tf.raw_ops`."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.data.util import nest
from tensorflow.python.framework import op_def_registry

from stepsight.tfgraph.element_ops import leaf_specs
from stepsight.tfgraph.functions import callbacks, nodes
from stepsight.tfgraph.functions.traced_function import Function

_MAX_VALUES_IN_A_CONSTANT = 256
_MAX_OPS = 400
"""Beyond either limit, the generated code would be too long to read."""


class _UnwritableError(Exception):
    pass


class _Code(str):
    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)


def as_python(function: Function, name: str, input_spec: Any) -> list[str] | None:
    """The lines of a `def`; None if it holds a table, a callback, a loop, a large constant or a ragged value."""
    leaves = (*leaf_specs(input_spec), *leaf_specs(function.output_spec))
    if not all(isinstance(leaf, tf.TensorSpec) for leaf in leaves) or len(function.nodes) > _MAX_OPS:
        return None
    numbers = itertools.count(len(function.arguments))
    arguments = [f"t{index}" for index in range(len(function.arguments))]
    try:
        known = [*arguments, *(_constant(value) for value in function.captures)]
        lines, results = _body(function.graph, known, numbers)
    except _UnwritableError:
        return None
    checked = [
        _Code(result if tensor.shape.rank is None else f"tf.ensure_shape({result}, {tensor.shape.as_list()})")
        for result, tensor in zip(results, function.results, strict=True)
    ]
    unpack = f"[{', '.join(arguments)}] = tf.nest.flatten(element)"
    returned = f"return {nest.pack_sequence_as(function.output_spec, checked)!r}"
    return [f"def {name}(*element):", *(f"    {line}" for line in (unpack, *lines, returned))]


def as_literal(tensors: Sequence[tf.Tensor], spec: Any) -> str | None:
    """The tensors in the structure of this spec; None if one of them is large, ragged or sparse."""
    try:
        return repr(nest.pack_sequence_as(spec, [_Code(_constant(tensor)) for tensor in tensors]))
    except _UnwritableError:
        return None


def _body(graph: Any, inputs: Sequence[str], numbers: Iterator[int]) -> tuple[list[str], list[str]]:
    names = {tensor.ref(): name for tensor, name in zip(graph.inputs, inputs, strict=True)}
    lines: list[str] = []
    for op in graph.get_operations():
        if op.type in ("Placeholder", "NoOp"):
            continue
        given = [names[tensor.ref()] for tensor in op.inputs]
        if op.type in ("Const", "Identity"):
            names[op.outputs[0].ref()] = given[0] if given else _constant(op.outputs[0])
            continue
        made = [f"t{next(numbers)}" for _ in op.outputs]
        names.update((tensor.ref(), name) for tensor, name in zip(op.outputs, made, strict=True))
        if op.type in ("If", "StatelessIf"):
            definitions, call = _branches(op, given, numbers)
            lines += definitions
        else:
            call = _call(op, given)
        is_single = len(made) == 1 and op.type not in ("If", "StatelessIf") and not _returns_list(op)
        lines.append(
            f"{made[0]} = {call}" if is_single else f"[{', '.join(made)}] = tf.nest.flatten({call})" if made else call
        )
    return lines, [names[tensor.ref()] for tensor in graph.outputs]


def _branches(op: tf.Operation, given: list[str], numbers: Iterator[int]) -> tuple[list[str], str]:
    lines, names = [], []
    for key in ("then_branch", "else_branch"):
        names.append(f"{key}{next(numbers)}")
        body, results = _body(op.graph._functions[op.node_def.attr[key].func.name].graph, given[1:], numbers)
        lines += [f"def {names[-1]}():", *(f"    {line}" for line in (*body, f"return [{', '.join(results)}]"))]
    return lines, f"tf.cond({given[0]}, {names[0]}, {names[1]})"


def _returns_list(op: tf.Operation) -> bool:
    return any(arg.number_attr or arg.type_list_attr for arg in op_def_registry.get(op.type).output_arg)


def _call(op: tf.Operation, given: list[str]) -> str:
    if op.type in callbacks.OPS or nodes.functions_called_by(op.node_def) or not hasattr(tf.raw_ops, op.type):
        raise _UnwritableError
    definition, remaining = op_def_registry.get(op.type), iter(given)
    inputs = []
    for arg in definition.input_arg:
        if arg.number_attr or arg.type_list_attr:
            count = op.get_attr(arg.number_attr) if arg.number_attr else len(op.get_attr(arg.type_list_attr))
            inputs.append(f"[{', '.join(itertools.islice(remaining, count))}]")
        else:
            inputs.append(next(remaining))
    # The Python wrappers rename some arguments, such as Squeeze's squeeze_dims, but keep their order: inputs, required
    # attributes, optional ones.
    inferred = {name for arg in definition.input_arg for name in (arg.type_attr, arg.number_attr, arg.type_list_attr)}
    attributes = [attr for attr in definition.attr if attr.name not in inferred]
    attributes.sort(key=lambda attr: attr.HasField("default_value"))
    names = list(inspect.signature(getattr(tf.raw_ops, op.type)).parameters)[:-1]
    if len(names) != len(inputs) + len(attributes):
        raise _UnwritableError
    words = [f"{name}={value}" for name, value in zip(names, inputs, strict=False)]
    for name, attr in zip(names[len(inputs) :], attributes, strict=True):
        if not attr.HasField("default_value") or op.node_def.attr[attr.name] != attr.default_value:
            words.append(f"{name}={_literal(op.get_attr(attr.name))}")
    return f"tf.raw_ops.{op.type}({', '.join(words)})"


def _constant(tensor: tf.Tensor) -> str:
    if tensor.dtype in (tf.resource, tf.variant) or tensor.shape.num_elements() > _MAX_VALUES_IN_A_CONSTANT:
        raise _UnwritableError
    value = np.asarray(tf.get_static_value(tensor))
    value = value.astype(np.float32) if tensor.dtype == tf.bfloat16 else value
    shape = f", {list(value.shape)}" if value.size == 0 else ""
    return f"tf.constant({_literal(value.tolist())}, tf.{tensor.dtype.name}{shape})"


def _literal(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_literal, value))}]"
    if isinstance(value, tf.DType):
        return f"tf.{value.name}"
    if isinstance(value, float) and not np.isfinite(value):
        return f"float('{value}')"
    if hasattr(value, "unknown_rank"):
        shape = tf.TensorShape(value)
        return repr(None if shape.rank is None else shape.as_list())
    if not isinstance(value, bool | int | float | complex | bytes | str):
        raise _UnwritableError
    return repr(value)
