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

    is_eager = tf.executing_eagerly

    @contextmanager
    def calling(call: Call) -> Iterator[None]:
        calls.enter(function := calls.lookup(call.args[0]))
        traces = call.args[0].experimental_get_tracing_count()
        try:
            yield
            function.was_traced = call.args[0].experimental_get_tracing_count() != traces
        finally:
            calls.leave(function, call.args[1:], call.kwargs)
        if is_eager():
            calls.called(function, "tensorflow", evaluates=function.variants.evaluates(call.args[1:], call.kwargs))

    def routine_call_ended(function: CompiledFunction, _result: object, error: BaseException | None) -> None:
        if error is None and is_eager() and not clock.routine_step(function.source):
            calls.called(function, "tensorflow")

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
    function = modules["eager.polymorphic_function.polymorphic_function"].Function
    instrumentation.undo.append(
        instrumentation.guard.patch_with_shortcut(function, "__call__", calling, calls.routine, routine_call_ended)
    )
    instrumentation.patch(modules["eager.imperative_grad"], "imperative_grad", differentiating)
    instrumentation.patch(modules["ops.gradients_util"], "_GradientsHelper", differentiating)
    instrumentation.patch(context.Context, "_initialize_logical_devices", initializing)
    # A mirrored strategy traces each replica's part of a step on a thread of its own.
    instrumentation.patch(modules["distribute.mirrored_run"]._MirroredReplicaThread, "__init__", making_replica_thread)
