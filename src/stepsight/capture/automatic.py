"""Finds the training loop of a script that nobody edited, and captures it. Runs inside the script's process.

Scripts also loop over their data to look at it or to compute statistics. So a loop that shows no sign of training is
captured only until a better one comes, which replaces it. No failure here may reach the script.
"""

import functools
import inspect
import sys
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from stepsight.capture import activity, job
from stepsight.capture.activity import Strength
from stepsight.capture.fetch_hooks import FetchHooks
from stepsight.capture.right_of_way import give_way_to_profilers
from stepsight.capture.session import SOURCE_FAILED, Session

WATCHED_LOOPS = 8
# What Keras's `fit` and a script's own capture rank as.
CERTAIN = Strength.TRAINS + 1


class _Automatic:
    def __init__(self, orders: job.Orders) -> None:
        self._orders = orders
        self._receipt = job.Receipt()
        self._loops: dict[int, Session] = {}
        self._best: Session | None = None
        self._best_rank = -1
        self._ranks: weakref.WeakKeyDictionary[Session, int] = weakref.WeakKeyDictionary()
        self._fetched_from: weakref.WeakSet[object] = weakref.WeakSet()
        self._watching_end: weakref.WeakSet[object] = weakref.WeakSet()
        self._inside_keras = False
        self._script_captures = False
        self.hooks = FetchHooks(self._around_fetch)
        Session.on_created = self._stand_back

    def _new_session(self) -> Session:
        Session.on_created = None
        try:
            session = Session(self._orders.logdir, warmup=self._orders.warmup, steps=self._orders.steps, strict=False)
        finally:
            Session.on_created = self._stand_back
        session.on_saved = lambda _: self._saved(session)
        session.on_trouble = self._trouble
        return session

    def _stand_back(self, session: Session) -> None:
        self._script_captures = True
        self._end_loops()
        self._ranks[session] = CERTAIN
        announce = session.on_saved

        def saved(result: Any) -> None:
            announce(result)
            self._saved(session, is_ours=False)

        session.on_saved = saved

    def _end_loops(self) -> None:
        for session in list(self._loops.values()):
            session.pause("The loop ended")

    def _saved(self, session: Session, *, is_ours: bool = True) -> None:
        for file in self._best.files if self._best else []:
            file.unlink(missing_ok=True)
        if self._best and self._best.files and self._best.files[0].parent != self._best.logdir:
            with suppress(OSError):
                self._best.files[0].parent.rmdir()
        self._best, self._best_rank = session if is_ours else None, self._ranks[session]
        assert session.result
        is_idle = self._best_rank == Strength.NONE
        self._receipt = job.Receipt(str(session.result.path), session.result.steps, is_idle=is_idle)
        job.write_receipt(self._orders.receipts, self._receipt)
        if self._best_rank >= Strength.TRAINS:
            self.hooks.remove()
            self._loops.clear()

    def _trouble(self, message: str) -> None:
        if message not in self._receipt.troubles:
            self._receipt.troubles = [*self._receipt.troubles[-2:], message]
            job.write_receipt(self._orders.receipts, self._receipt)

    @contextmanager
    def _around_fetch(self, source: object, iterator: object, setup_s: float) -> Iterator[None]:
        session = None
        if not self._inside_keras and not self._script_captures:
            with self.shielded():
                session = self._step(source, iterator)
        if session is None:
            yield
            return
        try:
            with session.fetching(setup_s):
                yield
            session.pace.watch(iterator)
        except BaseException as error:
            ending = _ending(error)
            session.cancel_step()
            session.pause(ending)
            if not session.finished and not self._best:
                self._trouble(session.too_few_steps(ending))
            raise
        finally:
            # A source that the script has dropped must go, with its memory and its workers.
            if not session.is_recording:
                session.source = None

    def _step(self, source: object, iterator: object) -> Session | None:
        """A fetch from a source ends a step of the loop over it, and begins the next, unless several go together."""
        session = self._loops.get(id(source))
        if session is None:
            session = self._loops[id(source)] = self._new_session()
            weakref.finalize(source, self._loops.pop, id(source), None)
            for key in [key for key, old in self._loops.items() if not old.is_recording][:-WATCHED_LOOPS]:
                del self._loops[key]
        session.source = source
        if session.fetch_joins_step():
            return session
        session.end_step()
        if session.finished:
            # The same data may be read again, this time to train.
            self._loops.pop(id(source), None)
            return None
        rank = session.activity.strength
        if session.is_due:
            if Session.recording_now or rank <= self._best_rank or not session.bursts.is_settled:
                session.postpone()
            self._ranks[session] = rank
        session.begin_step()
        if session.is_recording and iterator in self._fetched_from and iterator not in self._watching_end:
            # An iterator that is dropped marks a `break`, unless it was made for a single batch.
            self._watching_end.add(iterator)
            weakref.finalize(iterator, session.pause, "The loop ended")
        self._fetched_from.add(iterator)
        return session

    @contextmanager
    def shielded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.hooks.remove()
            self._trouble(f"Could not capture: {error!r}")

    def wrap_keras(self, method: Callable[..., Any], *, captures: bool) -> Callable[..., Any]:
        @functools.wraps(method)
        def call(*args: Any, **kwargs: Any) -> Any:
            if captures and not self._script_captures and self._best_rank < CERTAIN:
                with self.shielded():
                    args, kwargs = self._with_callback(inspect.signature(method).bind(*args, **kwargs))
            outer, self._inside_keras = self._inside_keras, True
            try:
                return method(*args, **kwargs)
            finally:
                self._inside_keras = outer

        return call

    def _with_callback(self, call: inspect.BoundArguments) -> tuple[tuple[Any, ...], dict[str, Any]]:
        import keras

        from stepsight.capture.keras_fit import FitCallback

        self._end_loops()
        session = self._new_session()
        self._ranks[session] = CERTAIN
        given, ours = call.arguments.get("callbacks"), FitCallback(session)
        if isinstance(given, keras.callbacks.CallbackList):
            # Keras takes such a list as it is: it adds no progress bar, and tells its members nothing.
            ours.set_model(call.args[0])
            ours.set_params(given.params or {})
            given.callbacks.append(ours)
        else:
            call.arguments["callbacks"] = [*(keras.tree.flatten(given) if given else []), ours]
        return call.args, call.kwargs


def _ending(fetch_error: BaseException) -> str:
    # tf.data's `get_next` ends with an error of its own.
    if isinstance(fetch_error, StopIteration) or type(fetch_error).__name__ == "OutOfRangeError":
        return "The data ended"
    return SOURCE_FAILED if isinstance(fetch_error, Exception) else "The loop ended"


@functools.cache
def _automatic() -> _Automatic | None:
    orders = job.orders()
    return _Automatic(orders) if orders and Path(orders.receipts).is_dir() else None


def attach(framework: str) -> None:
    automatic = _automatic()
    if automatic is None:
        return
    with automatic.shielded():
        automatic.hooks.install()
        give_way_to_profilers(framework)
        if framework == "tensorflow":
            from stepsight.tfgraph import sites

            sites.install()
            _count_gradients(sys.modules["tensorflow.python.eager.imperative_grad"])
        elif framework == "keras":
            model = sys.modules["keras"].Model
            for name in ("fit", "evaluate", "predict"):
                setattr(model, name, automatic.wrap_keras(getattr(model, name), captures=name == "fit"))


def _count_gradients(module: Any) -> None:
    original = module.imperative_grad

    @functools.wraps(original)
    def counted(*args: Any, **kwargs: Any) -> Any:
        activity.tensorflow_gradients += 1
        return original(*args, **kwargs)

    module.imperative_grad = counted
