"""Where the loss of a traced step can be read after each call, with no change to its graph."""

import weakref
from typing import Any

import tensorflow as tf

from stepsight.checking.compiled import tensors
from stepsight.checking.keras.variables import is_plain, read_tf

_COPIES = ("Identity", "Cast")


def _origin(tensor: Any) -> Any:
    while tensor.op.type in _COPIES:
        tensor = tensor.op.inputs[0]
    return tensor


def _terms(result: Any, losses: set[int]) -> list[Any]:
    """A strategy adds up the replicas' losses."""
    origin = _origin(result)
    return (
        [_origin(one) for one in origin.op.inputs]
        if origin.op.type == "AddN" and id(origin) not in losses
        else [origin]
    )


class TracedLoss:
    def __init__(self, losses: list[Any], function: Any) -> None:
        """`losses` are what a tape differentiated on each replica, in the function, which has just been traced."""
        self._scalar_traces = 0
        """How many traces the function has, if all of them return a scalar at the loss's place."""
        self._place: tuple[int, int] | None = None
        self._bare_type: type | None = None
        """That of its result, if that is just the loss."""
        self._total: weakref.ref[Any] | None = None
        self.is_summed = False
        """The step adds it to a variable, as to that of a `Mean` metric, and does not return it."""
        if not all(map(tensors.is_symbolic_tf, losses)):
            return
        loss, graph = losses[-1], losses[-1].graph
        origins = {id(_origin(one)) for one in losses if one.graph is graph}
        # The graph of a loop's body or of an inner function has other results than the function that was called.
        if tensors.shape_of(loss) != () or getattr(graph.outer_graph, "building_function", False):
            return
        results = tf.nest.flatten(graph.structured_outputs)
        for place, result in enumerate(results):
            if tensors.is_symbolic_tf(result) and {id(one) for one in _terms(result, origins)} == origins:
                self._place = place, len(results)
        if self._place and all(map(self._returns_scalar, traces := function._function_cache.values())):
            self._scalar_traces = len(traces)
        if self._place is None and len(origins) == 1 and (variable := _variable_summing(loss)) is not None:
            self._total, self.is_summed = weakref.ref(variable), True

    def in_result(self, function: Any, result: object) -> Any:
        if type(result) is self._bare_type:
            return result
        if (place := self._place) is None:
            return None
        results = [result] if (is_tensor := tensors.is_eager_tf(result)) else tf.nest.flatten(result)
        if len(results) != place[1] or not (is_tensor or tensors.is_eager_tf(results[place[0]])):
            return None
        # Asking the tensor for its shape costs as much as all our other work on a step.
        is_scalar = function.experimental_get_tracing_count() == self._scalar_traces
        self._bare_type = type(result) if is_tensor and is_scalar else None
        return results[place[0]] if is_scalar or tensors.may_be_scalar(results[place[0]]) else None

    def _returns_scalar(self, trace: Any) -> bool:
        results = tf.nest.flatten(trace.graph.structured_outputs)
        place, count = self._place or (0, 0)
        return len(results) != count or tensors.shape_of(results[place]) == ()

    def total(self) -> Any:
        """The sum so far, as a tensor."""
        variable = self._total() if self._total else None
        return None if variable is None else read_tf(variable)


def _variable_summing(loss: Any) -> Any:
    reached = [_origin(loss)]
    for tensor in reached:
        for op in tensor.consumers():
            if op.type in (*_COPIES, "Sum") and op.inputs[0] is tensor:
                reached.append(op.outputs[0])
            elif op.type == "AssignAddVariableOp":
                return _variable_of(op.inputs[0])
            elif op.type == "AddV2":
                # Keras 3 reads the variable, adds to it and assigns the result.
                read = {id(one.op.inputs[0]) for one in op.inputs if one.op.type == "ReadVariableOp"}
                for later in op.outputs[0].consumers():
                    if later.type == "AssignVariableOp" and id(later.inputs[0]) in read:
                        return _variable_of(later.inputs[0])
    return None


def _variable_of(handle: Any) -> Any:
    outer = next((outer for outer, inner in handle.graph.captures if inner is handle), None)
    plain = (one for one in handle.graph.variables if is_plain(one))
    return next((one for one in plain if one.handle is outer and tensors.shape_of(one) == ()), None)
