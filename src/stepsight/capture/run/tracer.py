"""Finds the training loop of a script that nobody edited, and captures it. Runs inside the script's process.

Scripts also loop over their data to look at it or to compute statistics. So a loop that shows no sign of training is
captured only until a better one comes, which replaces it.
"""

import functools
import inspect
import sys
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from stepsight.capture.frameworks.fetch_hooks import FetchHooks
from stepsight.capture.run import job
from stepsight.capture.run.profiler_conflicts import give_way_to_profilers
from stepsight.capture.tracing import activity
from stepsight.capture.tracing.activity import Strength
from stepsight.capture.tracing.session import SOURCE_FAILED, Session, failure_note, unsupported_note
from stepsight.model.versions import OLDEST, release, too_old
from stepsight.patching.guard import Call, Guard, Hook, attempt

WATCHED_LOOPS = 8
# A capture may fail for a passing reason, such as another profiler. Trying for ever would slow the whole run.
MOST_FAILURES = 3
# After this many fetches from other sources within one step, the recorded loop is taken to have been left.
MOST_OTHER_FETCHES = 100
# What Keras's `fit` and a script's own capture rank as.
CERTAIN = Strength.TRAINS + 1


class Automatic:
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
        self._failures = 0
        self._announced_batches = 0
        self._other_fetches = 0
        self._undo: list[Callable[[], None]] = []
        self.guard = Guard(self._failed)
        self._hooks = FetchHooks(self._around_fetch, self.guard)
        self.guard.in_forked_child(self._forget_parent)
        Session.on_created = self._on_created = functools.partial(self.guard.run, self._stand_back)

    def attach(self, framework: str) -> None:
        if framework == "transformers.trainer":
            # Releases before 4.46 lack it, and fetch one batch at a time.
            if hasattr(trainer := sys.modules[framework].Trainer, "get_batch_samples"):
                self._patch(trainer, "get_batch_samples", self._around_trainer_batches)
            return
        version = sys.modules[framework].__version__
        if framework in OLDEST and (reason := too_old(framework, version)):
            self._receipt.unsupported.append(unsupported_note(reason))
        self._write_receipt()
        self._hooks.install()
        self._undo += give_way_to_profilers(framework)
        if framework == "tensorflow":
            self._patch(sys.modules["tensorflow"].data.Dataset, "__init__", _noting_site)
            self._patch(sys.modules["tensorflow.python.eager.imperative_grad"], "imperative_grad", _count_gradient)
        elif framework == "keras" and release(version) >= (3,):
            model = sys.modules["keras"].Model
            self._patch(model, "fit", functools.partial(self._around_fit, inspect.signature(model.fit)))
            self._patch(model, "evaluate", self._around_keras)
            self._patch(model, "predict", self._around_keras)

    def detach(self) -> None:
        Session.on_created = None
        attempt(self._hooks.remove)
        while self._undo:
            attempt(self._undo.pop())

    def _patch(self, owner: object, name: str, hook: Hook) -> None:
        self._undo.append(self.guard.patch(owner, name, hook))

    def _failed(self, error: Exception) -> None:
        self.detach()
        if Session.recording_now and not self._script_captures:
            attempt(Session.recording_now.fail, error)
        self._trouble(failure_note(error))

    def _forget_parent(self) -> None:
        """A child may train too, but it must not replace its parent's capture, nor report it as its own."""
        self._receipt, self._best = job.Receipt(), None
        self._loops.clear()

    def _write_receipt(self) -> None:
        job.write_receipt(self._orders.receipts, self._receipt)

    def _new_session(self) -> Session:
        Session.on_created = None
        try:
            session = Session(self._orders.logdir, warmup=self._orders.warmup, steps=self._orders.steps, strict=False)
        finally:
            Session.on_created = self._on_created
        session.on_saved = lambda _: self._saved(session)
        session.on_trouble = self._trouble
        session.on_staging = self._note_staging
        return session

    def _stand_back(self, session: Session) -> None:
        self._script_captures = True
        self._end_loops()
        self._ranks[session] = CERTAIN
        announce = session.on_saved

        def saved(result: Any) -> None:
            announce(result)
            self.guard.run(self._saved, session, is_ours=False)

        session.on_saved = saved
        session.on_staging = functools.partial(self.guard.run, self._note_staging)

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
        self._write_receipt()
        self._stop_if_settled()

    def _stop_if_settled(self) -> None:
        if self._best_rank >= Strength.TRAINS:
            self._hooks.remove()
            self._loops.clear()

    def _note_failure(self, session: Session) -> None:
        self._failures += 1
        if session.is_unsupported or self._failures >= MOST_FAILURES:
            self._best_rank = max(self._best_rank, self._ranks.get(session, Strength.NONE))
            self._stop_if_settled()

    def _note_staging(self, folder: Path | None) -> None:
        self._receipt.staging = str(folder) if folder else None
        self._write_receipt()

    def _trouble(self, message: str) -> None:
        if message not in self._receipt.troubles:
            self._receipt.troubles = [*self._receipt.troubles[-2:], message]
            self._write_receipt()

    @contextmanager
    def _around_fetch(self, source: object, iterator: object, setup_s: float) -> Iterator[None]:
        session = None if self._inside_keras or self._script_captures else self._step(source, iterator)
        if session is None:
            yield
            return
        try:
            with session.fetching(setup_s):
                yield
        except BaseException as error:
            ending = _ending(error)
            session.cancel_step()
            session.pause(ending)
            if not session.finished and self._best_rank < 0:
                self._trouble(session.too_few_steps(ending))
            raise
        else:
            session.pace.watch(iterator)
        finally:
            # A source that the script has dropped must go, with its memory and its workers.
            if not session.is_recording:
                session.source = None

    def _step(self, source: object, iterator: object) -> Session | None:
        """A fetch from a source ends a step of the loop over it, and begins the next, unless several go together."""
        session = self._loops.get(id(source))
        if session is None:
            session = self._loops[id(source)] = self._new_session()
            self.guard.when_dropped(source, self._loops.pop, id(source), None)
            for key in [key for key, old in self._loops.items() if not old.is_recording][:-WATCHED_LOOPS]:
                del self._loops[key]
        session.source = source
        if self._announced_batches:
            session.bursts.step_announced(self._announced_batches)
            self._announced_batches = 0
        self._end_forgotten_loop(session)
        if session.fetch_joins_step():
            return session
        session.end_step()
        if session.finished:
            # The same data may be read again, this time to train.
            self._loops.pop(id(source), None)
            if not session.result:
                self._note_failure(session)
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
            self.guard.when_dropped(iterator, session.pause, "The loop ended")
        self._fetched_from.add(iterator)
        return session

    def _end_forgotten_loop(self, fetching: Session) -> None:
        """A script may read a few batches and keep the iterator. The profiler would then fill the memory."""
        recording = Session.recording_now
        self._other_fetches = 0 if recording in (None, fetching) else self._other_fetches + 1
        if recording and self._other_fetches > MOST_OTHER_FETCHES:
            recording.cancel_step()
            recording.pause("The loop ended")

    @contextmanager
    def _around_trainer_batches(self, call: Call) -> Iterator[None]:
        """Hugging Face's `Trainer` fetches all of a step's batches in this call."""
        self._announced_batches = call.args[2] if len(call.args) > 2 else call.kwargs.get("num_batches", 1)
        try:
            yield
        finally:
            self._announced_batches = 0

    @contextmanager
    def _around_fit(self, signature: inspect.Signature, call: Call) -> Iterator[None]:
        if not self._script_captures and self._best_rank < CERTAIN:
            try:
                arguments = signature.bind(*call.args, **call.kwargs)
            except TypeError:
                pass  # Keras will say what is wrong with them.
            else:
                call.args, call.kwargs = self._with_callback(arguments)
        with self._around_keras(call):
            yield

    @contextmanager
    def _around_keras(self, _: Call) -> Iterator[None]:
        outer, self._inside_keras = self._inside_keras, True
        try:
            yield
        finally:
            self._inside_keras = outer

    def _with_callback(self, call: inspect.BoundArguments) -> tuple[tuple[Any, ...], dict[str, Any]]:
        import keras

        from stepsight.capture.api.keras_callback import FitCallback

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


@contextmanager
def _noting_site(call: Call) -> Iterator[None]:
    from stepsight.tfgraph import sites

    yield
    # What `sites.install` does, but behind the guard. The frame before this one is contextlib's.
    sites.remember(call.args[0], sys._getframe(2))


def _count_gradient(_: Call) -> None:
    activity.tensorflow_gradients += 1


@functools.cache
def _automatic() -> Automatic | None:
    orders = job.orders()
    return Automatic(orders) if orders and Path(orders.receipts).is_dir() else None


def attach(framework: str) -> None:
    if automatic := _automatic():
        automatic.guard.run(automatic.attach, framework)
