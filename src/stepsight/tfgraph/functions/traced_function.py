"""A stage's traced function. Its arguments and results here are flat lists of tensors, as tf.data passes them."""

from __future__ import annotations

import copy
import functools
import inspect
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import tensorflow as tf
from tensorflow.python.data.ops import structured_function

from stepsight.tfgraph.element_ops import flat_specs
from stepsight.tfgraph.functions import callbacks, nodes
from stepsight.tfgraph.functions.replay import CALLS, Replay, ancestors

TRACES_KEPT = 256
"""How many traces of each helper function are cached. Tracing takes about 10 ms, and planning reuses them often."""
_ALLOCATING = ("MatMul", "BatchMatMul", "Conv", "Resize", "Decode", "Gather", "RFFT", "Shape")
_LIGHT = frozenset({"Placeholder", "Identity", "EnsureShape", "Const", "NoOp", "DeepCopy"})


class Function:
    def __init__(self, wrapper: Any) -> None:
        self.wrapper = wrapper
        self.concrete = wrapper.function
        self.graph = self.concrete.graph
        self.captures: list[tf.Tensor] = list(self.concrete.captured_inputs)
        self.arguments: list[tf.Tensor] = self.graph.inputs[: len(self.graph.inputs) - len(self.captures)]
        self.results: list[tf.Tensor] = list(self.graph.outputs)
        self.output_spec = wrapper.output_structure
        self.python: Any = getattr(wrapper._func, "stands_for", wrapper._func)
        """The user's function. It is only inspected, and never called."""

    @property
    def ops(self) -> list[tf.Operation]:
        return list(self.graph.get_operations())

    @cached_property
    def nodes(self) -> list[nodes.Node]:
        return list(nodes.reachable(op.node_def for op in self.ops))

    @cached_property
    def callbacks(self) -> list[Any]:
        """The Python that it calls while it runs; None for a callback that is gone."""
        found = (callbacks.python_behind(node) for node in self.nodes if node.op in callbacks.OPS)
        return list({id(python): python for python in found}.values())

    @cached_property
    def generator(self) -> Any:
        """The user's generator, if this is the function that `from_generator` maps."""
        is_tensorflows = getattr(self.python, "__qualname__", "") == "_from_generator.<locals>.flat_map_fn"
        return self.callbacks[0] if is_tensorflows else None

    @cached_property
    def users_python(self) -> Any:
        """The user's own code behind it, or None if TensorFlow or Keras wrote it."""
        python = self.generator or self.python
        while isinstance(python, functools.partial) or hasattr(python, "python_function"):
            python = python.func if isinstance(python, functools.partial) else python.python_function
        module = getattr(python, "__module__", None) or ""
        return None if python is None or module.startswith(("tensorflow.", "keras.", "stepsight.tfgraph")) else python

    @property
    def name(self) -> str | None:
        python = self.users_python
        return None if python is None else getattr(python, "__name__", type(python).__name__)

    @property
    def location(self) -> str | None:
        code = getattr(inspect.unwrap(self.users_python), "__code__", None) if self.users_python else None
        return f"{code.co_filename}:{code.co_firstlineno}" if code else None

    @cached_property
    def only_rearranges(self) -> bool:
        """Whether it just passes its arguments on. TensorFlow drops or short-circuits such a map."""
        passed = {argument.ref() for argument in self.arguments}
        for op in self.ops:
            if op.type == "Identity" and op.inputs[0].ref() in passed:
                passed.add(op.outputs[0].ref())
            elif nodes.is_stateful(op.type):
                return False
        return all(result.ref() in passed for result in self.results)

    @cached_property
    def aliased(self) -> set[tf.Operation]:
        """The ops whose memory a result may share. Most ops write into their input if nothing else holds it."""
        return set(ancestors(self.results, lambda tensor: tensor.op.type.startswith(_ALLOCATING)))

    @cached_property
    def is_light(self) -> bool:
        """Whether it only checks and copies, which takes less than handing it to another thread."""
        return all(node.op in _LIGHT for node in self.nodes)

    @cached_property
    def direct(self) -> Function:
        """The same function without TensorFlow's simplification, which takes 2 to 20 ms for each new iterator.

        Simplifying regroups float arithmetic, so only a function without any gives the same bits both ways.
        """
        # tf.data takes this attribute to mean a function for one device, which it neither places nor simplifies.
        attributes = {**self.concrete._attrs, "experimental_ints_on_device": True}
        # If this attribute stayed too, TensorFlow's rewrites would mistake an int32 function for the pipeline, and
        # fail.
        attributes.pop("_tf_data_function", None)
        clone = copy.copy(self)
        clone.concrete = self.concrete.from_func_graph(self.graph, self.concrete.function_type, attributes)
        return clone

    def bound(self, *last: tf.Tensor) -> Function:
        """Bind the last arguments to tensors that the dataset then keeps alive.

        Tracing would copy a small one's value.
        """
        clone = copy.copy(self)
        clone.arguments, clone.captures = self.arguments[: -len(last)], [*last, *self.captures]
        return clone

    def declaring(self, output_spec: Any) -> Function:
        """The same function, with its flat results declared under another structure."""
        clone = copy.copy(self)
        clone.wrapper, clone.output_spec = copy.copy(self.wrapper), output_spec
        clone.wrapper._output_structure = output_spec
        vars(clone).pop("direct", None)
        return clone

    def called_on(self, values: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        """Copy all of its ops into the function being traced."""
        replay = self.replay(list(zip(self.arguments, values, strict=True)))
        replay.copy(self.ops)
        return replay.values(self.results)

    def captured(self, tensor: tf.Tensor) -> tf.Tensor | None:
        """The captured value behind one of the graph's input tensors, or None."""
        inner = self.graph.inputs[len(self.arguments) :]
        return next((value for own, value in zip(inner, self.captures, strict=True) if own is tensor), None)

    def replay(self, known: Sequence[tuple[tf.Tensor, tf.Tensor]]) -> Replay:
        """Start copying ops into the function being traced. `known` pairs some of our tensors with new ones there."""
        captured = zip(self.graph.inputs[len(self.arguments) :], self.captures, strict=True)
        return Replay(self.graph, [*captured, *known])

    @cached_property
    def inlined(self) -> Function:
        """The same function, with the bodies of the `tf.function`s that it calls in place of the calls."""
        if not any(op.type in CALLS for op in self.ops):
            return self
        return trace(lambda *element: self.called_on(element), specs_of(self.arguments), self.output_spec, part_of=self)


def identity(spec: Any) -> Function:
    return _identity(tuple(flat_specs(spec))).declaring(spec)


@functools.lru_cache(TRACES_KEPT)
def _identity(parts: tuple[tf.TensorSpec, ...]) -> Function:
    return trace(lambda *element: list(element), parts).direct


def specs_of(tensors: Sequence[tf.Tensor]) -> tuple[tf.TensorSpec, ...]:
    return tuple(tf.TensorSpec(tensor.shape, tensor.dtype) for tensor in tensors)


def trace(
    body: Callable[..., Sequence[tf.Tensor]],
    input_spec: Any,
    output_spec: Any = None,
    *,
    part_of: Function | None = None,
) -> Function:
    """Trace a function from flat tensors to flat tensors; `output_spec` says what structure those make."""

    @tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
    def stepsight(*tensors: tf.Tensor) -> tuple[tf.Tensor, ...]:
        return tuple(body(*tensors))

    stepsight.stands_for = part_of.python if part_of else None
    structure = tuple(flat_specs(input_spec))
    wrapper = structured_function.StructuredFunctionWrapper(stepsight, "Dataset.map()", input_structure=structure)
    if output_spec is not None:
        wrapper._output_structure = output_spec
    return Function(wrapper)
