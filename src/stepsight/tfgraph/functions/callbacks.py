"""The user's Python behind `numpy_function`, `py_function` and `from_generator` ops."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.data.util import nest
from tensorflow.python.ops import script_ops

from stepsight.tfgraph.functions.nodes import Node, registered_function

NUMPY_OPS = frozenset({"PyFunc", "PyFuncStateless"})
OPS = NUMPY_OPS | {"EagerPyFunc"}


def python_behind(node: Node) -> Callable[..., Any] | None:
    """What the user passed: the callback, or the generator that TensorFlow's own callbacks drive."""
    function = _registered(node)
    if (state := _generator_state(function)) is not None:
        function = state._generator
    elif getattr(function, "__qualname__", "") == "_wrap_for_composites.<locals>.wrapped_func":
        function = _without_wrapper(_closure(function)["func"])
    # A wrapper of ours is reported as the user's callback that it calls.
    return getattr(function, "stands_for", function)  # type: ignore[no-any-return]


def drives_generator(node: Node) -> bool:
    return _generator_state(_registered(node)) is not None


def caller(node: Node) -> Callable[..., list[Any]]:
    """A `numpy_function` op as a Python function: it returns a list of arrays, converted as TensorFlow does."""
    callback = script_ops._py_funcs.get(node.attr["token"].s.decode())

    def call(*arguments: Any) -> list[Any]:
        result = callback(*arguments)
        return [_to_array(value) for value in (result if isinstance(result, tuple | list) else [result])]

    return call


def _to_array(value: Any, dtype: np.dtype[Any] | None = None) -> Any:
    """Convert a result as TensorFlow does.

    Plain numbers take a shortcut, as TensorFlow parses NumPy's version each time.
    """
    if type(value) is np.ndarray and value.dtype == dtype and value.dtype.kind in "biuf":
        return value
    if type(value) is int and dtype is not None and dtype.kind in "iuf" and dtype.itemsize >= 4 and 0 <= value < 2**24:
        return np.array(value, dtype)
    if type(value) in (np.ndarray, int, float, bool) or isinstance(value, np.number):
        array = np.asarray(value)
        if array.dtype.kind in "biuf":
            if dtype is None or array.dtype == dtype:
                return array
            if dtype.kind in "iuf" and not array.ndim and (cast := _exactly(array, dtype)) is not None:
                return cast
    return script_ops.FuncRegistry._convert(value, dtype=dtype)


def _exactly(scalar: Any, dtype: np.dtype[Any]) -> Any:
    """Cast a scalar where all NumPy versions agree, as for a small whole number. Otherwise None."""
    is_small = scalar.dtype.kind in "biu" and dtype.itemsize >= 4 and 0 <= scalar.item() < 2**24
    return scalar.astype(dtype) if is_small or scalar.dtype.kind == dtype.kind == "f" else None


def generator_elements(function: Any) -> Callable[[], Iterator[list[Any]]] | None:
    """A function that starts a pass over the generator behind `from_generator`. None unless its elements are dense.

    Elements are flattened and converted as TensorFlow does it, but their shapes are not checked.
    """
    (op,) = (op for op in function.ops if op.type == "GeneratorDataset")
    advance = registered_function(op.node_def.attr["next_func"].func.name)
    arguments = _generator_arguments(op)
    if arguments is None or not any(node.op in NUMPY_OPS for node in advance.node_def):
        return None
    generator, spec = function.generator, function.output_spec.element_spec
    types = [np.dtype(leaf.dtype.as_numpy_dtype) for leaf in nest.flatten(spec)]
    is_single = isinstance(spec, tf.TensorSpec)
    is_flat = isinstance(spec, tuple) and all(isinstance(part, tf.TensorSpec) for part in spec)

    def converted(element: Any) -> list[Any]:
        is_plain = is_flat and type(element) is tuple and len(element) == len(types)
        values = [element] if is_single else element if is_plain else nest.flatten_up_to(spec, element)
        return [_to_array(value, dtype) for value, dtype in zip(values, types, strict=True)]

    def elements() -> Iterator[list[Any]]:
        # Unlike a generator, a `map` can continue after it has raised.
        return map(converted, generator(*(np.copy(a) if isinstance(a, np.ndarray) else a for a in arguments)))

    return elements


def _generator_arguments(op: tf.Operation) -> list[Any] | None:
    """The `args` of `from_generator`, read back from the graph, which is the only place that still has them."""
    start = op.graph._functions[op.node_def.attr["init_func"].func.name].graph
    (call,) = (inner for inner in start.get_operations() if inner.type in OPS)
    values = [tf.get_static_value(tensor) for tensor in call.inputs]
    if any(value is None for value in values):
        return None
    return [tf.constant(value, tensor.dtype).numpy() for value, tensor in zip(values, call.inputs, strict=True)]


def _registered(node: Node) -> Any:
    function = script_ops._py_funcs.get(node.attr["token"].s.decode())
    if isinstance(function, script_ops.EagerFunc):
        function = function._func
        if getattr(function, "__qualname__", "").startswith("_wrap_for_composites"):
            return function
    return _without_wrapper(function)


def _without_wrapper(function: Any) -> Any:
    """TensorFlow wraps every callback once, to keep AutoGraph out of it."""
    is_wrapper = inspect.isfunction(function) and function.__code__.co_qualname == "do_not_convert.<locals>.wrapper"
    return _closure(function)["func"] if is_wrapper else function


def _generator_state(function: Any) -> Any:
    if not getattr(function, "__module__", None) or not function.__module__.startswith("tensorflow.python.data.ops"):
        return None
    owner = getattr(function, "__self__", None)
    return owner if hasattr(owner, "_generator") else _closure(function).get("generator_state")


def _closure(function: Any) -> dict[str, Any]:
    return dict(inspect.getclosurevars(function).nonlocals) if inspect.isfunction(function) else {}
