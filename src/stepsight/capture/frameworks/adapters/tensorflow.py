"""TensorFlow: a step is a call of a `tf.function` that trains, or a gradient tape's result in eager mode."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from stepsight.capture.frameworks.compiled_calls import CompiledFunction
from stepsight.capture.frameworks.instrumentation import Instrumentation
from stepsight.capture.steps.shared_state import Signal
from stepsight.patching.guard import Call


def install(instrumentation: Instrumentation, tf: Any) -> None:
    clock, calls = instrumentation.clock, instrumentation.compiled_calls
    context = sys.modules["tensorflow.python.eager.context"]
    calls.is_tracing.append(lambda: not tf.executing_eagerly())

    class Calling:
        """It runs in every step, and a generator would cost four more calls."""

        __slots__ = ("_function",)

        def __init__(self, function: CompiledFunction) -> None:
            self._function = function

        def __enter__(self) -> None:
            calls.enter(self._function)

        def __exit__(self, kind: object, *_: object) -> None:
            calls.leave(self._function)
            if kind is None and tf.executing_eagerly():
                calls.called(self._function, "tensorflow")

    def calling(call: Call) -> Calling | None:
        function = calls.lookup(call.args[0])
        return None if calls.is_counted_by_fit(function) else Calling(function)

    @contextmanager
    def differentiating(_: Call) -> Iterator[None]:
        yield
        calls.computed(Signal.GRADIENT, "tape", "tensorflow")

    @contextmanager
    def initializing(_: Call) -> Iterator[None]:
        yield
        clock.state.uses_accelerator = bool(getattr(context.context(), "_num_gpus", 0))

    @contextmanager
    def making_replica_thread(call: Call) -> Iterator[None]:
        yield
        calls.continues_on(call.args[0])

    modules = {name.removeprefix("tensorflow.python."): module for name, module in list(sys.modules.items())}
    instrumentation.patch(modules["eager.polymorphic_function.polymorphic_function"].Function, "__call__", calling)
    instrumentation.patch(modules["eager.imperative_grad"], "imperative_grad", differentiating)
    instrumentation.patch(modules["ops.gradients_util"], "_GradientsHelper", differentiating)
    instrumentation.patch(context.Context, "_initialize_logical_devices", initializing)
    # A mirrored strategy traces each replica's part of a step on a thread of its own.
    instrumentation.patch(modules["distribute.mirrored_run"]._MirroredReplicaThread, "__init__", making_replica_thread)
