"""The step clock. The frameworks' hooks report fetches, gradients and updates, and it works out the steps.

It runs for the whole run, on the training thread, and never touches a tensor or a device. The monitor reads its
counters through shared memory, and subscribers such as the tracer are told where each step begins.
"""

import multiprocessing
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from threading import get_ident
from time import monotonic
from typing import Protocol

from stepsight.capture.steps import loaders, messages
from stepsight.capture.steps.monitor_link import MonitorLink
from stepsight.capture.steps.shared_state import SharedState, Signal
from stepsight.capture.steps.sources import MAX_FETCHES_A_STEP, SourceTracker, SourceUse

# Some scripts give each parameter an optimiser of its own. Beyond this many, they are being made anew in each step.
MAX_OPTIMIZERS = 4096
SOURCE_FAILED, DATA_ENDED, LOOP_ENDED = "The data source failed", "The data ended", "The loop ended"


def is_end_of_data(error: BaseException) -> bool:
    # tf.data's `get_next` ends with an error of its own.
    return isinstance(error, StopIteration) or type(error).__name__ == "OutOfRangeError"


class Subscriber(Protocol):
    def is_idle(self) -> bool:
        """Whether it can do without hearing of the next step and its fetches."""

    def step_begins(self) -> None: ...

    def fetching(self, source: object, iterator: object, setup_s: float) -> AbstractContextManager[object] | None:
        """Entered around each fetch for training."""

    def pass_ended(self, ending: str, *, step_is_complete: bool) -> None:
        """The loop has left its data, as at the end of an epoch. `ending` says how, as a sentence's subject."""

    def recounted(self) -> None:
        """A stronger signal has appeared, so what was counted as steps until now was not training."""


@dataclass
class Fit:
    """A call of Keras's `fit`, which knows more about its loop than the fetches show."""

    source: object
    wraps_source: bool
    """Keras has put a DataLoader of its own around the source."""
    steps_a_batch: float
    """Less than 1 if gradients are accumulated."""
    batches: int | None
    """In an epoch."""
    calls_left: int | None = None
    """In this epoch."""
    calls_per_epoch: int | None = None
    has_next_epoch: bool = False
    is_evaluating: bool = False
    is_in_batch: bool = False


class StepClock:
    def __init__(self, link: MonitorLink) -> None:
        self.subscribers: list[Subscriber] = []
        self.on_jitted_step: Callable[[object, object, object, object], object] | None = None
        """Gets the function, arguments, keywords and result of each cached JAX call that trains."""
        self._start(link, is_child=multiprocessing.parent_process() is not None)

    def _start(self, link: MonitorLink, *, is_child: bool) -> None:
        self.link = link
        self.state = SharedState()
        self.signal = Signal.NONE
        self.framework: str | None = None
        self.fit: Fit | None = None
        self.training_source: SourceUse | None = None
        self.fetches_per_step = 1
        self.state.thread = get_ident() if is_child else threading.main_thread().ident or 0
        # A loader's workers fetch and compute too. Only gradients show that a child process is a rank.
        self._weakest_signal = Signal.GRADIENT if is_child else Signal.FETCH
        self._sources = SourceTracker()
        self._described_source: SourceUse | None = None
        self._routine_source: SourceUse | None = None
        self._leader: tuple[Hashable, int] = None, 0
        self._followers: set[Hashable] = set()
        self._is_step_open = False
        self.is_step_complete = False
        self._began_at_fetch = False
        self._fetches_in_step = 0
        self._burst_left = 0
        self.wants_gradients = True
        """Once updates count the steps, most gradients would tell the clock nothing new, and need not be reported."""
        self._waiting_calls: dict[int, Callable[[], None]] = {}

    def start_in_forked_child(self) -> None:
        self._start(MonitorLink(self.link.address), is_child=True)

    @property
    def is_on_training_thread(self) -> bool:
        return get_ident() == self.state.thread

    def call_on_thread(self, thread: int, function: Callable[[], None]) -> None:
        """The function runs when that thread next fetches or trains."""
        self._waiting_calls[thread] = function

    def report(self, signal: Signal, key: Hashable, framework: str | None, steps: float = 1) -> None:
        """Call it when the work is done. `key` tells apart the optimisers or functions that give this signal."""
        if self._waiting_calls:
            self._run_waiting_call()
        if signal < self._weakest_signal or (self.fit and self.fit.is_in_batch):
            return
        if signal >= Signal.GRADIENT and (self.is_on_training_thread or signal > self.signal):
            self._note_gradient(signal)
        if signal > self.signal:
            self._count_by(signal, key, framework)
        if signal < self.signal:
            return
        # Without an optimiser to go by, the gradients of batches that were fetched together make one step.
        if signal == Signal.GRADIENT and self._burst_left and not self._fetches_in_step:
            self._burst_left -= 1
            return
        # With several optimisers, as in a GAN, one of them leads and the others' updates belong to its steps.
        # The leading optimiser itself, which is known by its id, makes a step on whichever thread of a pool it runs.
        is_leading = signal is Signal.UPDATE and type(key) is int and key == self._leader[0]
        key = (key, get_ident())
        if key != self._leader:
            if key not in self._followers and len(self._followers) < MAX_OPTIMIZERS:
                self.state.steps += steps * is_leading
                self.state.iterations += is_leading
                self._followers.add(key)
                self.link.note_path("gradient", always=True)
                return
            # The leader has stopped, and this one has taken over. Its first update was a step too.
            self._leader, self.state.thread, self.framework = key, get_ident(), framework or self.framework
            self.state.native_thread = threading.get_native_id()
            self.state.steps += steps * (not is_leading)
            self.state.iterations += not is_leading
        self._followers.clear()
        self._complete_step(steps)

    def begin_step(self) -> None:
        """The loop is about to fetch or train. The first such call after an update begins the next step."""
        self._began_at_fetch = True
        if self.is_step_complete or not self._is_step_open:
            self._open_step()

    def end_pass(self, ending: str) -> None:
        if self._is_step_open and self.is_on_training_thread:
            self._is_step_open = False
            for subscriber in self.subscribers:
                subscriber.pass_ended(ending, step_is_complete=self.is_step_complete)

    def fetching(self, source: object, iterator: object, setup_s: float) -> AbstractContextManager[object]:
        """Enter it around a fetch. `setup_s` is the time that making the iterator took, given with the first fetch."""
        if self._waiting_calls:
            self._run_waiting_call()
        if self.routine_fetch_begins(iterator):
            return _RoutineFetch(self)
        state = self.state
        if state.fetching_since or get_ident() != state.thread or (self.fit and self.fit.is_evaluating):
            return nullcontext()
        return self._timed_fetch(source, iterator, setup_s)

    # A step leaves the CPU's caches cold, so that each Python call costs microseconds. The routine methods make few.

    def routine_fetch_begins(self, iterator: object) -> SourceUse | None:
        """Nearly every fetch is the next one from the training iterator, with nobody listening. None if it is not."""
        use, state = self._described_source, self.state
        if not (use and use is self.training_source and use.is_training and use.iterator):
            return None
        if use.iterator() is not iterator or state.fetching_since or get_ident() != state.thread:
            return None
        if self._waiting_calls or self._sources.has_unused_fetches or (self.fit and self.fit.is_evaluating):
            return None
        for subscriber in self.subscribers:
            if not subscriber.is_idle():
                return None
        self._is_step_open = self._began_at_fetch = True
        self.is_step_complete, self._routine_source = False, use
        self._fetches_in_step += 1
        state.is_first_fetch, state.fetching_since = False, monotonic()
        return use

    def routine_fetch_ended(self, _begun: object, _batch: object, error: BaseException | None) -> None:
        # A child that was forked within the fetch has none.
        if not (use := self._routine_source):
            return
        state = self.state
        use.last_fetch_ended = now = monotonic()
        began, state.fetching_since = state.fetching_since, 0
        state.fetch_seconds += now - (began or now)
        if error is None:
            use.position += 1
            state.samples += use.batch_size
        else:
            self.fetch_failed(use, error, is_training=True)

    def routine_step(self, key: Hashable, steps: float = 1) -> bool:
        """Counts an update, if that is all there is to do. Otherwise, `report` it."""
        if self.wants_gradients or self._followers or self._waiting_calls or (key, get_ident()) != self._leader:
            return False
        if (self.fit and self.fit.is_in_batch) or monotonic() >= self.link.step_path_due_at:
            return False
        if self._began_at_fetch:
            self._burst_left, self.is_step_complete, self._began_at_fetch = (
                (self._fetches_in_step or 1) - 1,
                True,
                False,
            )
        else:
            for subscriber in self.subscribers:
                if not subscriber.is_idle():
                    return False
            self._burst_left, self.is_step_complete, self._is_step_open = 0, False, True
        state = self.state
        state.steps += steps
        state.iterations += 1
        self.fetches_per_step, self._fetches_in_step = self._fetches_in_step or 1, 0
        return True

    def _run_waiting_call(self) -> None:
        if function := self._waiting_calls.pop(get_ident(), None):
            function()

    @contextmanager
    def _timed_fetch(self, source: object, iterator: object, setup_s: float) -> Iterator[None]:
        use = self._sources.fetch_begins(source, iterator, monotonic() - setup_s)
        self.wants_gradients = True
        is_training = use.is_training or self.fit is not None or self.signal < Signal.GRADIENT
        contexts = []
        if is_training:
            self.state.other_source = 0
            if self.is_step_complete or not self._fetches_in_step:
                self.training_source = use
            self.begin_step()
            self._fetches_in_step += use is self.training_source
            if use is self.training_source and use is not self._described_source:
                self._describe(use, self.fit.source if self.fit else source)
            contexts = [one for other in self.subscribers if (one := other.fetching(source, iterator, setup_s))]
        elif use.unused_fetches > MAX_FETCHES_A_STEP:
            self.state.other_source = use.number
            self.end_pass(LOOP_ENDED)
        self.state.is_first_fetch = not use.position
        try:
            with contexts[0] if contexts else nullcontext():
                self.state.fetching_since = monotonic()
                try:
                    yield
                finally:
                    use.last_fetch_ended = monotonic()
                    began, self.state.fetching_since = self.state.fetching_since, 0
                    self.state.fetch_seconds += use.last_fetch_ended - (began or use.last_fetch_ended)
        except BaseException as error:
            self.fetch_failed(use, error, is_training=is_training)
            raise
        use.position += 1
        if is_training and use is self.training_source:
            self.state.samples += use.batch_size
        if self.signal <= Signal.FETCH and not self.fit:
            self.report(Signal.FETCH, use.number, None)

    def fetch_failed(self, use: SourceUse, error: BaseException, *, is_training: bool) -> None:
        has_ended = is_end_of_data(error)
        if has_ended:
            use.iterator, self.state.other_source = None, 0
        if is_training:
            self._fetches_in_step = 0
            self.end_pass(DATA_ENDED if has_ended else SOURCE_FAILED if isinstance(error, Exception) else LOOP_ENDED)

    def _describe(self, use: SourceUse, source: object) -> None:
        self._described_source = use
        if self.signal >= self._weakest_signal:
            self.link.send(messages.TrainingSource(loaders.describe(source)))
        else:
            self._described_source = None

    def _note_gradient(self, signal: Signal) -> None:
        self.state.other_source = 0
        feeding = self._sources.gradient_computed()
        if self.signal < Signal.GRADIENT and not self.fit:
            self.state.first_fetch_at = min((use.burst_began for use in feeding), default=0)
            self._fetches_in_step = max((use.burst_length for use in feeding), default=0)
            self._began_at_fetch = bool(feeding)
        if signal < self.signal:
            self.link.note_path("gradient")

    def _count_by(self, signal: Signal, key: Hashable, framework: str | None) -> None:
        state = self.state
        if self.signal < Signal.GRADIENT:
            state.first_signal_at = monotonic()
            state.samples = self.training_source.batch_size if self.training_source else 0
            if signal < Signal.GRADIENT and self.training_source and self.training_source.is_open:
                state.first_fetch_at = self.training_source.burst_began
        state.steps, state.iterations, state.thread, state.signal = 0, 0, get_ident(), signal
        state.native_thread = threading.get_native_id()
        self.signal, self.framework, self._leader = signal, framework, (key, get_ident())
        self.state = self.link.announce(state, framework)
        for subscriber in self.subscribers:
            subscriber.recounted()

    def _complete_step(self, steps: float) -> None:
        self.state.steps += steps
        self.state.iterations += 1
        # The next step's gradients are wanted as well when the stack is due to be checked.
        if is_due := monotonic() >= self.link.step_path_due_at:
            self.link.note_path("step")
        self.wants_gradients = is_due or self.signal is not Signal.UPDATE
        self.fetches_per_step, self._fetches_in_step = self._fetches_in_step or 1, 0
        self._burst_left = self.fetches_per_step - 1 if self._began_at_fetch else 0
        self.is_step_complete = True
        began_at_fetch, self._began_at_fetch = self._began_at_fetch, False
        # Where no fetch is seen, nothing else will tell that the next step has begun.
        if not began_at_fetch:
            self._open_step()

    def _open_step(self) -> None:
        self._is_step_open, self.is_step_complete = True, False
        for subscriber in self.subscribers:
            subscriber.step_begins()


class _RoutineFetch:
    """For a fetch that has begun already."""

    __slots__ = ("_clock",)

    def __init__(self, clock: StepClock) -> None:
        self._clock = clock

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        self._clock.routine_fetch_ended(None, None, error)
