"""Keras 3 and tf_keras: a step is a batch of `fit`, or an optimiser's update in a hand-written loop."""

import functools
import math
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from stepsight.capture.frameworks import keras_internals
from stepsight.capture.frameworks.instrumentation import Instrumentation
from stepsight.capture.steps.clock import Fit
from stepsight.capture.steps.shared_state import Signal
from stepsight.patching import torch_compile
from stepsight.patching.guard import Call


class _FitHooks:
    """Follows `fit` by hooking its `CallbackList`, which it calls for each batch on the training thread."""

    def __init__(self, instrumentation: Instrumentation, backend: str) -> None:
        self._clock, self._guard, self._backend = instrumentation.clock, instrumentation.guard, backend
        self._first_batch = 0

    def epoch_begins(self, call: Call) -> None:
        callbacks, epoch = call.args[0], int(call.args[1] if call.args[1:] else call.kwargs["epoch"])
        fit = self._clock.fit = self._clock.fit or self._describe(callbacks)
        if fit:
            parameters = getattr(callbacks, "params", None) or {}
            batches = fit.batches = parameters.get("steps")
            fit.calls_left = fit.calls_per_epoch = batches and -(-batches // _steps_per_call(callbacks.model))
            fit.has_next_epoch = epoch + 1 < parameters.get("epochs", 1)

    def batch_begins(self, call: Call) -> None:
        clock, args = self._clock, call.args
        # The clock may have been started in the middle of an epoch.
        fit = clock.fit = clock.fit or self._describe(args[0])
        if fit:
            clock.begin_step()
            self._first_batch, fit.is_in_batch = args[1] if args[1:] else call.kwargs["batch"], True

    def batch_ends(self, call: Call) -> None:
        if not (fit := self._clock.fit):
            return
        args, fit.is_in_batch = call.args, False
        fit.calls_left = fit.calls_left and fit.calls_left - 1
        last, steps = args[1] if args[1:] else call.kwargs["batch"], fit.steps_a_batch
        if last != self._first_batch:
            steps *= max(min(int(last) + 1, fit.batches or math.inf) - int(self._first_batch), 1)
        if not self._clock.routine_step("fit", steps):
            self._clock.report(Signal.UPDATE, "fit", self._backend, steps)

    def evaluation_begins(self, _: Call) -> None:
        if fit := self._clock.fit:
            fit.is_evaluating = True
        self._clock.end_pass("The epoch ended")

    def evaluation_ends(self, _: Call) -> None:
        if fit := self._clock.fit:
            fit.is_evaluating = False

    def epoch_ends(self, _: Call | None = None) -> None:
        if fit := self._clock.fit:
            fit.is_in_batch = False
            self._clock.end_pass("The epoch ended")

    @contextmanager
    def fitting(self, _: Call) -> Iterator[None]:
        try:
            yield
        finally:
            self.epoch_ends()
            self._clock.fit = None

    def _describe(self, callbacks: Any) -> Fit | None:
        """Returns None for a hand-written loop that drives a list of callbacks."""
        arguments = keras_internals.fit_locals(model := callbacks.model)
        if not arguments:
            return None
        clock, source = self._clock, keras_internals.data_source(arguments)
        if clock.signal < Signal.GRADIENT:
            clock.state.thread, clock.state.first_fetch_at = threading.get_ident(), time.monotonic()
        if "epoch_iterator" in arguments and self._backend != "tensorflow":
            epoch_iterator = arguments["epoch_iterator"]
            fetching = functools.partial(self._fetching, source, epoch_iterator)
            keras_internals.watch_fetches(epoch_iterator, self._backend, self._guard, fetching)
        return Fit(
            source,
            wraps_source=keras_internals.has_own_loader(arguments, self._backend),
            steps_a_batch=1 / (getattr(getattr(model, "optimizer", None), "gradient_accumulation_steps", None) or 1),
            batches=(getattr(callbacks, "params", None) or {}).get("steps"),
        )

    def _fetching(self, source: object, epoch_iterator: Any, _: Call) -> AbstractContextManager[object]:
        return self._clock.fetching(epoch_iterator if source is None else source, epoch_iterator, 0.0)


def install(instrumentation: Instrumentation, keras: Any) -> None:
    backend = keras.backend.backend()
    if backend not in ("tensorflow", "jax", "torch"):
        return
    hooks, callbacks = _FitHooks(instrumentation, backend), keras.callbacks.CallbackList
    instrumentation.patch(keras.Model, "fit", hooks.fitting)
    instrumentation.patch(callbacks, "on_epoch_begin", hooks.epoch_begins)
    instrumentation.patch(callbacks, "on_train_batch_begin", hooks.batch_begins)
    instrumentation.patch(callbacks, "on_train_batch_end", hooks.batch_ends)
    instrumentation.patch(callbacks, "on_epoch_end", hooks.epoch_ends)
    for name in ("test", "predict"):
        instrumentation.patch(callbacks, f"on_{name}_begin", hooks.evaluation_begins)
        instrumentation.patch(callbacks, f"on_{name}_end", hooks.evaluation_ends)

    @contextmanager
    def updating(call: Call) -> Iterator[None]:
        yield
        instrumentation.compiled_calls.computed(Signal.UPDATE, id(call.args[0]), backend)

    base = getattr(sys.modules.get("keras.src.optimizers.base_optimizer"), "BaseOptimizer", None)
    if backend == "torch" and hasattr(base, "_backend_apply_gradients"):
        # With `jit_compile`, an ordinary hook would break the step's graph.
        def updated(arguments: tuple[Any, ...], _: object) -> None:
            instrumentation.compiled_calls.computed(Signal.UPDATE, id(arguments[0]), backend)

        undo = torch_compile.around(
            instrumentation.guard, base, "_backend_apply_gradients", lambda *_: True, after=updated
        )
        instrumentation.undo.append(undo)
    elif base:
        instrumentation.patch(base, "_backend_apply_gradients", updating)
    else:
        for optimizer in (keras.optimizers.Optimizer, keras.optimizers.legacy.Optimizer):
            instrumentation.patch(optimizer, "apply_gradients", updating)


def _steps_per_call(model: Any) -> int:
    steps = getattr(model, "steps_per_execution", None)
    return steps if isinstance(steps, int) and steps else 1
