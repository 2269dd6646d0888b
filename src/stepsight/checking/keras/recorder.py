"""Records the first forward passes of a training, while they are traced or run eagerly.

Its hooks are in place only during those passes, so that later steps pay nothing. They add no op to a graph.
"""

import functools
import math
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from stepsight.checking.checker import Checker
from stepsight.checking.compiled import tensors, transfer
from stepsight.checking.compiled.marks import before_rearranging, is_graph_input
from stepsight.checking.compiled.traced_line import traced_line
from stepsight.checking.keras import layer_kinds
from stepsight.checking.keras.forward import (
    ForwardPass,
    LayerCall,
    ModelInput,
    Output,
)
from stepsight.checking.keras.loss_input import LossInputs
from stepsight.checking.keras.variables import key_of
from stepsight.patching.guard import Call, Hook

KEPT_PASSES, MAX_CALLS = 32, 5000
# Enough for each model of a GAN whose critic gets five steps for each of the generator's.
EAGER_PASSES = 12
INPUT_VALUES = 2**16


class _OnThread(threading.local):
    forward: ForwardPass | None = None
    depth = 0


class Recorder:
    def __init__(self, checker: Checker) -> None:
        self._guard = checker.guard
        self._thread = _OnThread()
        self._lock = threading.Lock()
        self._open_passes = 0
        self._undo: list[Callable[[], None]] = []
        self.finished: deque[ForwardPass] = deque(maxlen=KEPT_PASSES)
        self.losses = LossInputs(checker)
        self.eager_passes_left = EAGER_PASSES
        """Of the tapes that are opened in eager mode, this many more are recorded."""

    @property
    def is_recording(self) -> bool:
        return self._thread.depth > 0

    def begin(self, *, is_traced: bool = False) -> None:
        """Calls may nest, as tapes do. A strategy makes a pass on each replica's thread."""
        self._thread.depth += 1
        if self._thread.depth == 1:
            self._thread.forward = ForwardPass(is_traced=is_traced)
            with self._lock:
                self._open_passes += 1
                if self._open_passes == 1:
                    self._install()

    def end(self) -> None:
        self._thread.depth -= 1
        if self._thread.depth == 0 and (forward := self._thread.forward):
            self._thread.forward = None
            self.finished.append(forward)
            with self._lock:
                self._open_passes -= 1
                while self._undo and not self._open_passes:
                    self._undo.pop()()

    def drop_traced_passes(self) -> None:
        """Their tapes gave no gradient for weights, so they must not pass for the next training step's."""
        while self.finished and self.finished[-1].is_traced:
            self.finished.pop()

    def _install(self) -> None:
        hooks: list[tuple[object, str, Callable[..., Any]]] = list(self.losses.hooks())
        for module, owner, name, hook in (
            ("keras.src.layers.layer", "Layer", "__call__", self._inspect_layer),
            ("keras.src.layers.layer", "Layer", "stateless_call", self._inspect_stateless),
            ("tf_keras.src.engine.base_layer", "Layer", "__call__", self._inspect_layer),
            ("keras.src.models.functional", "Functional", "_standardize_inputs", self._converting),
            ("tf_keras.src.engine.functional", "Functional", "_conform_to_reference_input", self._converting),
        ):
            hooks.append((getattr(sys.modules.get(module), owner, None), name, hook))
        self._undo = [
            self._guard.patch(owner, name, self._in_pass(hook)) for owner, name, hook in hooks if hasattr(owner, name)
        ]

    def _in_pass(self, hook: Callable[[ForwardPass, Call], Any]) -> Hook:
        return lambda call: hook(forward, call) if (forward := self._thread.forward) else None

    @contextmanager
    def _inspect_layer(self, forward: ForwardPass, call: Call) -> Iterator[None]:
        layer, given = call.args[0], tensors.leaves(call.args[1:2])
        is_building = None in forward.open or any(type(one).__name__.endswith("KerasTensor") for one in given)
        record = None if is_building or len(forward.calls) > MAX_CALLS else self._entered(forward, call, given)
        forward.open.append(record)
        try:
            yield
        finally:
            forward.open.pop()
        if record:
            _returned(forward, record, layer, given, call.result)

    @contextmanager
    def _inspect_stateless(self, forward: ForwardPass, call: Call) -> Iterator[None]:
        """On JAX the outermost model is called this way, with its weights ahead of its inputs."""
        plain = Call((call.args[0], *call.args[3:]), call.kwargs)
        weights = tensors.leaves(call.args[1:2])
        if weights and type(weights[0]).__name__ in ("JVPTracer", "LinearizeTracer"):
            forward.differentiated.update(map(key_of, call.args[0].trainable_variables))
        with self._inspect_layer(forward, plain):
            yield
            plain.result = call.result[0]

    def _entered(self, forward: ForwardPass, call: Call, given: list[Any]) -> LayerCall:
        layer, root = call.args[0], next(iter(forward.open), None)
        owners = tuple(one.name for one in forward.open if one)
        record = LayerCall(
            weakref.ref(layer), str(layer.name), layer_kinds.kind_of(layer), root, _mode_of(call), owners
        )
        if root is None:
            record.line = traced_line()
            for tensor in given:
                if forward.outputs.get(tensor) is None and (shape := tensors.shape_of(tensor)) is not None:
                    is_batch = self.losses.is_default_step or is_graph_input(before_rearranging(tensor))
                    forward.inputs.put(tensor, ModelInput(shape, is_batch))
        return record

    @contextmanager
    def _converting(self, forward: ForwardPass, call: Call) -> Iterator[None]:
        """A functional model casts and reshapes its inputs to those that it declared."""
        yield
        given = [forward.inputs.get(one) for one in tensors.leaves(call.args[1:2])]
        for tensor in tensors.leaves(call.result):
            alike = [one for one in given if one and _row_size(one.shape) == _row_size(tensors.shape_of(tensor))]
            if alike and None not in given and forward.inputs.exactly(tensor) is None:
                forward.inputs.put(tensor, alike[0])


@functools.cache
def recorder_of(checker: Checker) -> Recorder:
    return Recorder(checker)


def _row_size(shape: tensors.Shape | None) -> int:
    return math.prod(size or 1 for size in (shape or ())[1:])


def _mode_of(call: Call) -> object:
    """The `training` that the layer gets, by its arguments or from the layers around it. None if nothing sets it."""
    layer, mode = call.args[0], call.kwargs.get("training")
    code = getattr(getattr(type(layer).call, "__wrapped__", type(layer).call), "__code__", None)
    if code and "training" in (names := code.co_varnames[: min(code.co_argcount, len(call.args))]):
        mode = call.args[names.index("training")]
    if mode is not None:
        return _plain(mode)
    if layer_kinds.is_keras_2(layer):
        is_global = sys.modules["tf_keras.src.backend"].global_learning_phase_is_set()
        context = sys.modules["tf_keras.src.engine.base_layer_utils"].call_context()
        return "unknown" if is_global else _plain(context.training)
    state = sys.modules.get("keras.src.backend.common.global_state")
    return _plain(getattr(state.get_global_attribute("current_call_ctx"), "training", None)) if state else "unknown"


def _plain(mode: object) -> object:
    return None if mode is None else bool(mode) if isinstance(mode, bool | int) else "unknown"


def _returned(forward: ForwardPass, record: LayerCall, layer: Any, given: list[Any], result: object) -> None:
    first = given[0] if given else None
    record.weights = [key_of(one) for one in layer_kinds.own_weights(layer)]
    is_container = layer_kinds.is_model(layer) or not record.kind
    record.is_frozen = not record.weights and not is_container and bool(layer.weights) and "Random" not in record.kind
    record.depends_on_mode = layer_kinds.depends_on_mode(layer)
    record.model_input = forward.inputs.get(first)
    # The script may have reshaped or scaled an eager input, but its values show what arrives.
    is_first = not forward.weighted if len(forward.calls) < 64 else False
    if layer_kinds.multiplies_input(record.kind) and (is_first or (record.model_input and record.root)):
        record.is_eager = tensors.is_tensor(first) or tensors.is_on_host(first)
        transfer.read(forward.queue, [transfer.some_rows(first, INPUT_VALUES)], functools.partial(_keep_input, record))
        record.takes_integers = "int" in str(getattr(first, "dtype", ""))
    forward.calls.append(record)
    if activation := layer_kinds.activation_of(layer):
        forward.outputs.put(result, Output(activation, f"the layer `{record.name}`"))
    elif layer_kinds.only_rearranges(layer) and (output := forward.outputs.get(first)):
        forward.outputs.put(result, output)
    if record.model_input and layer_kinds.keeps_scale(layer):
        forward.inputs.put(result, record.model_input)
    is_input_known = all(_is_readable(one) for one in given if tensors.is_tensor(one))
    if is_input_known and not forward.non_finite_layer and _has_nan(tensors.leaves(result)) and not _has_nan(given):
        forward.non_finite_layer = f"the layer `{record.name}`"


def _keep_input(record: LayerCall, arrays: transfer.Arrays) -> None:
    record.values = tensors.numbers(arrays[0], INPUT_VALUES)


def _is_readable(value: object) -> bool:
    return tensors.is_on_host(value) and tensors.is_at_hand(value)


def _has_nan(values: list[Any]) -> bool:
    """Only eager tensors in the host's memory are looked at. Infinity is usual in an attention mask."""
    arrays = (tensors.to_numpy(one) for one in values if _is_readable(one))
    return any(one is not None and one.dtype.kind == "f" and np.isnan(one).any() for one in arrays)
