"""TensorFlow: a step is a call of a `tf.function` that trains, or a gradient tape's result in eager mode."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from stepsight.capture.frameworks import iterator_counter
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

        def __init__(self, call: Call) -> None:
            self._function = calls.lookup(call.args[0])

        def __enter__(self) -> None:
            calls.enter(self._function)

        def __exit__(self, kind: object, *_: object) -> None:
            calls.leave(self._function)
            if kind is None and tf.executing_eagerly():
                calls.called(self._function, "tensorflow")

    @contextmanager
    def differentiating(_: Call) -> Iterator[None]:
        yield
        calls.computed(Signal.GRADIENT, "tape", "tensorflow")

    def fetching(_: Call) -> None:
        # A fetch that is being traced will run inside the graph, where only TensorFlow's own counter sees it.
        if not clock.state.iterator_counter_address and not tf.executing_eagerly():
            clock.state.iterator_counter_address = iterator_counter.address()

    @contextmanager
    def initializing(_: Call) -> Iterator[None]:
        yield
        clock.state.uses_accelerator = bool(getattr(context.context(), "_num_gpus", 0))

    @contextmanager
    def making_replica_thread(call: Call) -> Iterator[None]:
        yield
        calls.continues_on(call.args[0])

    modules = {name.removeprefix("tensorflow.python."): module for name, module in list(sys.modules.items())}
    instrumentation.patch(modules["eager.polymorphic_function.polymorphic_function"].Function, "__call__", Calling)
    instrumentation.patch(modules["eager.imperative_grad"], "imperative_grad", differentiating)
    instrumentation.patch(modules["ops.gradients_util"], "_GradientsHelper", differentiating)
    instrumentation.patch(context.Context, "_initialize_logical_devices", initializing)
    # A mirrored strategy traces each replica's part of a step on a thread of its own.
    instrumentation.patch(modules["distribute.mirrored_run"]._MirroredReplicaThread, "__init__", making_replica_thread)
    for name in ("_next_internal", "get_next_as_optional"):
        instrumentation.patch(modules["data.ops.iterator_ops"].OwnedIterator, name, fetching)
