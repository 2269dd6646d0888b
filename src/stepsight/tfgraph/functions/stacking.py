"""Turns functions of one element into functions of a batch of elements."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.ops.parallel_for import pfor

from stepsight.tfgraph.element_ops import flat_specs
from stepsight.tfgraph.functions import callbacks
from stepsight.tfgraph.functions.replay import ancestors, create_like
from stepsight.tfgraph.functions.traced_function import Function, specs_of, trace

Call = Callable[..., list[Any]]
CallEach = Callable[[Call, Sequence[Any], Sequence[tf.TensorSpec]], list[np.ndarray[Any, Any]]]
"""Takes a callback, its batched arguments and the specs of one call's results, and returns the batched results."""

# Element-wise ops that TensorFlow cannot vectorise, each with the index of the input that holds the values.
_TAKE_ANY_SHAPE = {
    "LookupTableFindV2": 1,
    **dict.fromkeys(("StringLower", "StringUpper", "StringStrip", "StringLength", "StringToNumber"), 0),
    **dict.fromkeys(("StaticRegexReplace", "StaticRegexFullMatch", "StringToHashBucketFast"), 0),
    **dict.fromkeys(("Bucketize", "DecodeRaw"), 0),
}


def stacked_specs(spec: Any) -> tuple[tf.TensorSpec, ...]:
    return tuple(tf.TensorSpec([None, *part.shape], part.dtype) for part in flat_specs(spec))


def vectorised(function: Function) -> Function:
    """The function for a batch of elements. Raises ValueError if one of its ops has no batched form."""

    def one_element(element: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        return function.replay(list(zip(function.arguments, element, strict=True))).values(function.results)

    def body(*columns: tf.Tensor) -> list[tf.Tensor]:
        with _more_converters():
            results = tf.vectorized_map(one_element, list(columns), fallback_to_while_loop=False, warn=False)
        for result, spec in zip(results, stacked_specs(function.output_spec), strict=True):
            result.set_shape(spec.shape)
        return list(results)

    return trace(body, stacked_specs(specs_of(function.arguments)), part_of=function)


@contextmanager
def _more_converters() -> Iterator[None]:
    """Register our converters only temporarily, so that the user's own `vectorized_map` behaves as usual."""
    registry = pfor._pfor_converter_registry
    added = [op for op in _TAKE_ANY_SHAPE if op not in registry]
    registry.update(dict.fromkeys(added, _convert_as_it_is))
    # TensorFlow logs a traceback for each op that it cannot convert, which we expect here.
    was_disabled, tf.get_logger().disabled = tf.get_logger().disabled, True
    try:
        yield
    finally:
        tf.get_logger().disabled = was_disabled
        for op in added:
            registry.pop(op, None)


def _convert_as_it_is(given: Any) -> Any:
    if [index for index, one in enumerate(given.inputs) if one.is_stacked] != [_TAKE_ANY_SHAPE[given.op_type]]:
        raise ValueError(f"{given.op_type} has a setting that differs from element to element")
    return pfor.wrap(create_like(given.op, [one.t for one in given.inputs]).outputs[0], True)


class AroundCallback:
    """Splits a function around its one `numpy_function`: the ops before, the call on a chunk, and the ops after.

    Between the parts, an element holds the arguments that are still needed, then the call's arguments or results.
    """

    def __init__(self, function: Function, call: tf.Operation) -> None:
        self.function, self.call = function, call
        early = set(ancestors(call.inputs))
        self.ops_before = [op for op in function.ops if op in early]
        self.ops_after = [op for op in function.ops if op not in early and op is not call]
        needed = {tensor.ref() for op in self.ops_after for tensor in op.inputs}
        self.carried = [argument for argument in function.arguments if argument.ref() in needed]
        self.result_specs = [tf.TensorSpec(_promised_shape(result), result.dtype) for result in call.outputs]

    @property
    def specs_before(self) -> tuple[tf.TensorSpec, ...]:
        return specs_of([*self.carried, *self.call.inputs])

    @property
    def specs_after(self) -> tuple[tf.TensorSpec, ...]:
        return (*specs_of(self.carried), *self.result_specs)

    def before(self) -> Function:
        def body(*values: tf.Tensor) -> list[tf.Tensor]:
            replay = self.function.replay(list(zip(self.function.arguments, values, strict=True)))
            replay.copy(self.ops_before)
            return replay.values([*self.carried, *self.call.inputs])

        return trace(body, specs_of(self.function.arguments), part_of=self.function)

    def on_chunk(self, call_each: CallEach) -> Function:
        call, specs, carried = callbacks.caller(self.call.node_def), self.result_specs, len(self.carried)

        def in_python(*columns: Any) -> list[np.ndarray[Any, Any]]:
            return call_each(call, columns, specs)

        in_python.stands_for = callbacks.python_behind(self.call.node_def)  # type: ignore[attr-defined]

        def body(*columns: tf.Tensor) -> list[tf.Tensor]:
            results = tf.nest.flatten(tf.numpy_function(in_python, columns[carried:], [spec.dtype for spec in specs]))
            for result, spec in zip(results, stacked_specs(tuple(specs)), strict=True):
                result.set_shape(spec.shape)
            return [*columns[:carried], *results]

        return trace(body, stacked_specs(self.specs_before), part_of=self.function)

    def after(self) -> Function:
        def body(*values: tf.Tensor) -> list[tf.Tensor]:
            replay = self.function.replay(list(zip([*self.carried, *self.call.outputs], values, strict=True)))
            replay.copy(self.ops_after)
            return replay.values(self.function.results)

        return trace(body, self.specs_after, self.function.output_spec, part_of=self.function)


def _promised_shape(result: tf.Tensor) -> tf.TensorShape:
    checks = [op for op in result.consumers() if op.type == "EnsureShape"]
    return checks[0].outputs[0].shape if checks else result.shape
