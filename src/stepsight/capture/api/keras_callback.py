"""Drives a capture from inside Keras's `fit`."""

import functools
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

import keras

from stepsight.capture.api.profiler import watch_warm_up
from stepsight.capture.frameworks.fetch_hooks import FetchHooks
from stepsight.capture.tracing.saving import CaptureResult
from stepsight.capture.tracing.session import Session
from stepsight.patching.guard import Call, attempt


def _guarded(method: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(method)
    def guarded(self: "FitCallback", *args: Any, **kwargs: Any) -> None:
        self._session.guard.run(method, self, *args, **kwargs)
        if self._session.finished:
            attempt(self._stop_watching)

    return guarded


class FitCallback(keras.callbacks.Callback):  # type: ignore[misc]
    # On JAX and PyTorch, Keras waits for each batch's loss on another thread, unless a callback needs it at once.
    # Needing it would make the loop wait for its device after every batch, in the capture and ever after.
    async_safe = True

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self._hooks: FetchHooks | None = None
        self._steps_per_call = 1
        self._loop_thread = 0
        self._began_at_fetch = False
        self._has_batch = False

    @property
    def capture(self) -> CaptureResult | None:
        return self._session.result

    @_guarded
    def on_train_begin(self, logs: Any = None) -> None:
        session = self._session
        if session.finished:
            return
        backend = keras.backend.backend()
        session.framework = backend if backend in ("tensorflow", "jax", "torch") else None
        self._steps_per_call = int(getattr(self.model, "steps_per_execution", None) or 1)
        # Callbacks are told neither the data nor when it is fetched, nor of an exception. `fit`'s frame knows.
        arguments = _fit_locals(self.model)
        session.source = arguments.get("x") if _is_stream(arguments.get("x")) else None
        if backend == "torch" and "x" in arguments:
            session.keras_loader = not isinstance(arguments["x"], sys.modules["torch"].utils.data.DataLoader)
        if "epoch_iterator" in arguments:
            self._watch(arguments["epoch_iterator"])

    @_guarded
    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        session, batches = self._session, self.params.get("steps")
        if session.framework == "tensorflow" and not session.finished:
            self._hooks = watch_warm_up(session)
        if session.finished or not batches:
            return
        # A capture that ran into the next epoch would count validation as a step's time, so wait for one that fits.
        calls = -(-batches // self._steps_per_call)
        to_skip = max(session.warmup - session.begun, 0)
        has_next = epoch + 1 < self.params.get("epochs", 1)
        if to_skip and to_skip + session.steps > calls and has_next:
            session.warmup = max(session.warmup, session.begun + calls + (calls > session.steps))

    @_guarded
    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self._loop_thread = threading.get_ident()
        if not self._began_at_fetch:
            self._begin_step()
            self._has_batch = self._session.framework != "tensorflow"
        self._began_at_fetch = False

    @_guarded
    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        # Told on another thread, it is old news. The step then ends where the next begins.
        if threading.get_ident() == self._loop_thread:
            self._session.end_step()

    @_guarded
    def on_test_begin(self, logs: Any = None) -> None:
        self._end_epoch()

    @_guarded
    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._end_epoch()

    @_guarded
    def on_train_end(self, logs: Any = None) -> None:
        self._stop_watching()
        self._session.close("Training ended")
        self._session.raise_deferred()

    def _end_epoch(self) -> None:
        # With data of unknown length, the last step began and found no batch.
        if not self._has_batch:
            self._session.cancel_step()
        self._began_at_fetch = False
        self._stop_watching()
        self._session.pause("The epoch ended")

    def _begin_step(self) -> None:
        self._session.begin_step()
        if self._session.is_recording or self._session.finished:
            self._stop_watching()

    def _stop_watching(self) -> None:
        if self._hooks:
            self._hooks.remove()

    def _watch(self, epoch_iterator: Any) -> None:
        """Makes this one object's loop a generator of ours, which ends when the loop does, also by an exception."""
        base, guard = type(epoch_iterator), self._session.guard
        # Early releases of Keras 3 loop over a method's result, which on JAX also fetches the batch.
        method = "__iter__" if hasattr(base, "__iter__") else "enumerate_epoch"
        fetches = self._session.framework == "torch" or (self._session.framework == "jax" and method != "__iter__")
        next_batch = guard.wrap(next, functools.partial(self._next_batch, fetches=fetches))

        def batches(this: Any) -> Iterator[Any]:
            iterator = getattr(base, method)(this)
            try:
                while True:
                    yield next_batch(iterator)
            except StopIteration:
                return
            finally:
                guard.run(self._end_epoch)

        epoch_iterator.__class__ = type(base.__name__, (base,), {method: batches})

    @contextmanager
    def _next_batch(self, call: Call, *, fetches: bool) -> Iterator[None]:
        session = self._session
        if session.finished:
            yield
            return
        self._begin_step()
        self._began_at_fetch, self._has_batch = True, False
        if fetches:
            with self._fetching(call):
                yield
            return
        yield
        # The other trainers get an iterator here, and fetch from it within the batch. TensorFlow traces that itself.
        *numbers, batches = call.result
        if session.framework == "jax" and isinstance(batches, Iterator):
            call.result = (*numbers, _Timed(session.guard.wrap(batches.__next__, self._fetching)))

    @contextmanager
    def _fetching(self, _: Call) -> Iterator[None]:
        with self._session.fetching():
            yield
        self._has_batch = True


class _Timed:
    def __init__(self, fetch: Callable[[], Any]) -> None:
        self._fetch = fetch

    def __iter__(self) -> "_Timed":
        return self

    def __next__(self) -> Any:
        return self._fetch()


def _is_stream(data: object) -> bool:
    """The length of an array is not a number of batches."""
    return data is not None and not hasattr(data, "shape") and not isinstance(data, list | tuple | dict)


def _fit_locals(model: object) -> dict[str, Any]:
    frame: FrameType | None = sys._getframe()
    while frame and not (frame.f_code.co_name == "fit" and frame.f_locals.get("self") is model):
        frame = frame.f_back
    return dict(frame.f_locals) if frame else {}
