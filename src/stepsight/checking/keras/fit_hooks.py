"""The hooks around `compile`, `fit` and `evaluate`, for Keras 3 and tf_keras alike."""

import functools
import inspect
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from stepsight.capture.frameworks import keras_internals
from stepsight.checking.arguments import argument
from stepsight.checking.checker import Checker
from stepsight.checking.compiled.leftovers import leftovers_of
from stepsight.checking.keras.fit import Compiled, Fit
from stepsight.checking.keras.fit_data import FitData
from stepsight.checking.keras.folds import Folds
from stepsight.checking.naming import is_validating
from stepsight.checking.user_code import user_line
from stepsight.patching.guard import Call, Guard

_EPOCH_ITERATORS = {"jax": "JAXEpochIterator", "torch": "TorchEpochIterator"}


class _OnThread(threading.local):
    fit: Fit | None = None


class Fits:
    def __init__(self, checker: Checker) -> None:
        self._checker, self._guard = checker, checker.guard
        self._data, self._folds = FitData(checker), Folds(checker)
        self._compiled: dict[int, Compiled] = {}
        self.running: set[Fit] = set()
        """On any thread, since a strategy traces the step on threads of its own."""
        self.thread = _OnThread()
        self._latest_model: weakref.ref[Any] | None = None
        self._has_fitted_others = False

    def install(self, keras: Any) -> None:
        patch, callbacks = self._guard.patch, keras.callbacks.CallbackList
        # A loaded model is left uncompiled if its class's `compile` is not that of the class which defines it.
        patch(next(kind for kind in keras.Model.__mro__ if "compile" in vars(kind)), "compile", self._compiling)
        patch(keras.Model, "fit", functools.partial(self._fitting, inspect.signature(keras.Model.fit), callbacks))
        patch(keras.Model, "evaluate", self._evaluating)
        patch(callbacks, "on_epoch_begin", self._epoch_begins)
        patch(callbacks, "on_train_batch_end", self._batch_ends)
        patch(callbacks, "on_epoch_end", self._epoch_ends)

    def _compiling(self, call: Call) -> None:
        model = call.args[0]
        leftovers_of(self._checker).poll()
        if id(model) not in self._compiled:
            self._guard.when_dropped(model, self._compiled.pop, id(model), None)
        self._compiled[id(model)] = Compiled(user_line())

    @contextmanager
    def _fitting(self, signature: inspect.Signature, callbacks: type, call: Call) -> Iterator[None]:
        model, outer = call.args[0], self.thread.fit
        try:
            arguments = dict(signature.bind(*call.args, **call.kwargs).arguments)
        except TypeError:
            arguments = {}
        if not arguments or getattr(model, "optimizer", None) is None:
            yield
            return
        if id(model) not in self._compiled:
            self._compiling(call)
        fit = Fit(self._checker, model, self._compiled[id(model)], arguments)
        self._folds.fit_begins(model, self._data.inspect_fit(arguments, fit.line), fit.line, fit.training.queue)
        # These hooks are in place only while they are needed, since each costs some microseconds a step.
        first_batch: list[Callable[[], None]] = []
        hook = functools.partial(self._first_batch_begins, fit, first_batch)
        first_batch.append(self._guard.patch(callbacks, "on_train_batch_begin", hook))
        trainer = sys.modules.get(f"keras.src.backend.{fit.backend}.trainer")
        iterator = getattr(trainer, _EPOCH_ITERATORS.get(fit.backend, ""), None)
        is_fetched = not fit.has_arrays and hasattr(iterator, "__next__")
        fetches = [self._guard.patch(iterator, "__next__", self._fetching)] if is_fetched else []
        self._has_fitted_others |= self._latest_model is not None and self._latest_model() is not model
        self.thread.fit, self._latest_model = fit, weakref.ref(model)
        self.running.add(fit)
        has_failed = True
        try:
            yield
            has_failed = False
            self._folds.fit_ended(model)
        finally:
            self.thread.fit = outer
            self.running.discard(fit)
            for undo in (*first_batch, *fetches):
                undo()
            self._guard.run(fit.end, has_failed=has_failed)

    def _is_reloaded(self, model: Any) -> bool:
        """Whether it can only be a checkpoint of the model that was fitted, and not the model of another fold."""
        return not self._has_fitted_others and getattr(getattr(model, "optimizer", None), "built", False) is True

    @contextmanager
    def _evaluating(self, call: Call) -> Iterator[None]:
        if (fit := self.thread.fit) is None:
            leftovers_of(self._checker).poll()
            if self._latest_model and is_validating():
                is_latest = self._latest_model() is call.args[0] or self._is_reloaded(call.args[0])
                self._data.inspect_evaluation(argument(call, 1, "x"), user_line(), is_latest_model=is_latest)
            yield
            return
        if fit.model is call.args[0]:
            fit.losses.metrics_were_reset()
        was_training, fit.is_training = fit.is_training, False
        try:
            yield
        finally:
            fit.is_training = was_training

    def _fit_of(self, call: Call) -> Fit | None:
        # The `model` property would make a JAX model take its state back, which slows the next step.
        fit, own = self.thread.fit, vars(call.args[0])
        return fit if fit and own.get("_model", own.get("model")) is fit.model else None

    def _epoch_begins(self, call: Call) -> None:
        if fit := self._fit_of(call):
            fit.epoch_begins(call.args[0])

    @contextmanager
    def _first_batch_begins(self, fit: Fit, undo: list[Callable[[], None]], call: Call) -> Iterator[None]:
        # The script's callbacks come first, since they may run the model themselves.
        yield
        if undo and len(call.args) > 1 and self._fit_of(call) is fit:
            undo.pop()()
            fit.first_batch_begins(call.args[1])

    def _batch_ends(self, call: Call) -> None:
        if len(call.args) > 2 and (fit := self._fit_of(call)):
            fit.batch_ends(call.args[1], call.args[2])

    @contextmanager
    def _epoch_ends(self, call: Call) -> Iterator[None]:
        if fit := self._fit_of(call):
            fit.logs_were_read()
        yield
        if fit and len(call.args) > 2:
            fit.epoch_ends(call.args[0], call.args[2])

    def _fetching(self, call: Call) -> "_Fetch | None":
        fit = self.thread.fit
        if not fit or not fit.is_training:
            return None
        # A callback's `predict` has an iterator too.
        fit.iterator = fit.iterator or id(keras_internals.fit_locals(fit.model).get("epoch_iterator"))
        return _Fetch(self._checker, fit, call) if fit.iterator == id(call.args[0]) else None


class _Fetch:
    """On PyTorch the epoch's iterator yields a list of batches, and on JAX an iterator for the step to read."""

    def __init__(self, checker: Checker, fit: Fit, call: Call) -> None:
        self._guard, self._fit, self._call = checker.guard, fit, call

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, *_: object) -> None:
        if kind is None:
            *numbers, batches = self._call.result
            if type(batches) is list:
                self._fit.note_batch(batches[0] if batches else None)
            elif hasattr(batches, "__next__"):
                self._call.result = (*numbers, map(functools.partial(_passing, self._guard, self._fit), batches))


def _passing(guard: Guard, fit: Fit, batch: object) -> object:
    guard.run(fit.note_batch, batch)
    return batch


@functools.cache
def fits_of(checker: Checker) -> Fits:
    return Fits(checker)
