"""Decides, inside the script's process, which steps `stepsight run` traces.

The first trace is taken early, so that a short script gets one. Unless `--warmup` was given, the monitor then compares
it with the rest of the run and may ask for another. `stepsight capture` asks in the same way.
"""

import functools
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from stepsight.capture.run import config
from stepsight.capture.steps import messages
from stepsight.capture.steps.clock import LOOP_ENDED, StepClock
from stepsight.capture.steps.monitor_link import rank_and_world_size
from stepsight.capture.steps.shared_state import PATIENCE_FOR_UPDATES, Signal
from stepsight.capture.tracing import sources
from stepsight.capture.tracing.activity import Strength
from stepsight.capture.tracing.footprint import TOO_LARGE
from stepsight.capture.tracing.problems import NO_TRACE
from stepsight.capture.tracing.safe_points import would_harm_to_switch
from stepsight.capture.tracing.saving import CaptureResult
from stepsight.capture.tracing.session import Session
from stepsight.patching.guard import Guard

# The first steps compile and set up the optimiser, so the first trace skips them.
FIRST_WARMUP = 3
# A capture may fail for a temporary reason, such as another profiler. Trying for ever would slow the whole run.
MAX_FAILURES = 3
# Starting a profiler pauses the loop, and the buffers refill. Recording waits for them to drain, up to this many steps.
MAX_LEAD_IN = 20
# A trace of fewer steps than this does not replace a whole one.
MIN_STEPS_TO_REPLACE = 3


class Tracer:
    def __init__(self, run: config.RunConfig, clock: StepClock, guard: Guard) -> None:
        self._run, self._clock, self._guard = run, clock, guard
        self._script_captures = False
        Session.on_created = self._on_created = functools.partial(guard.run, self._defer_to_script)
        self.forget_parent()

    def forget_parent(self) -> None:
        """A forked child may train too, but it must neither replace its parent's trace nor report it as its own."""
        self.result = config.RunResult()
        self._session: Session | None = None
        self._last: Session | None = None
        """The session that saved the latest trace."""
        self._wants_first_trace = True
        self._replaces = False
        self._typical_step_s = 0.0
        self._step_began = 0.0
        self._requests_seen = 0
        self._failures = 0
        self._watched_iterator = 0

    def write_result(self) -> None:
        config.write_result(self._run.results, self.result)

    def note_problem(self, message: str) -> None:
        if message not in self.result.problems:
            self.result.problems = [*self.result.problems[-2:], message]
            self.write_result()

    def abandon(self, error: Exception) -> None:
        if self._session and self._session.is_recording:
            self._session.fail(error)

    def is_idle(self) -> bool:
        return not (self._session or self._wants_first_trace) and self._clock.state.requests == self._requests_seen

    def step_begins(self) -> None:
        if not (self.is_idle() or would_harm_to_switch()):
            self._advance()

    def fetching(self, source: object, iterator: object, setup_s: float) -> AbstractContextManager[object] | None:
        session, clock = self._session, self._clock
        if not session or not session.in_step:
            return None
        if clock.fit:
            # TensorFlow traces these fetches itself.
            is_traced = session.is_recording and clock.framework == "tensorflow"
            return None if is_traced else session.fetching(setup_s)
        is_for_training = clock.training_source and clock.training_source.reads(iterator)
        return self._training_fetch(session, source, iterator, setup_s) if is_for_training else None

    def pass_ended(self, ending: str, *, step_is_complete: bool) -> None:
        self._drop_session_of_other_thread()
        # The collector may drop an iterator anywhere, even in a backward pass.
        if not (session := self._session) or would_harm_to_switch():
            return
        if not step_is_complete:
            session.cancel_step()
        session.pause(ending)
        # The script may drop its source now, and expects its memory and its workers to be freed.
        session.source = None
        if session.finished:
            self._session_finished(session)
        else:
            self._note_session_problem(session.too_few_steps(ending))

    def recounted(self) -> None:
        """The trace so far was not of training, so the next one replaces it."""
        self._drop_session_of_other_thread()
        session = self._session
        if session and (session.result or (session.is_recording and session.begun > 1)):
            session.discard()
            self._session = None
        self._wants_first_trace, self._replaces = not self._session, True
        self._requests_seen, self._typical_step_s = self._clock.state.requests, 0.0
        if self._session and not self._session.is_recording:
            self._session.warmup = self._first_warmup

    @property
    def _first_warmup(self) -> int:
        return FIRST_WARMUP if self._run.warmup is None else self._run.warmup

    def _drop_session_of_other_thread(self) -> None:
        """Training has moved to this thread, and only the thread that started PyTorch's profiler can stop it."""
        if (session := self._session) and session.recording and session.is_on_other_thread:
            self._clock.call_on_thread(session.recording.thread, session.discard)
            self._session_finished(session)

    def _advance(self) -> None:
        self._drop_session_of_other_thread()
        clock, began = self._clock, time.monotonic()
        last_step_s, self._step_began = began - self._step_began, began
        session = self._session or self._next_session()
        if not session:
            return
        session.observed.batches_per_step = clock.fetches_per_step
        session.end_step()
        if session.finished:
            self._session_finished(session)
            return
        if not session.is_recording:
            self._prepare(session)
        elif not session.captured and last_step_s < self._typical_step_s / 2 and session.lead_in < MAX_LEAD_IN:
            session.lead_in += 1
            session.warmup += 1
        session.begin_step()
        self._step_began = time.monotonic()
        if session.finished:
            self._session_finished(session)

    def _next_session(self) -> Session | None:
        state = self._clock.state
        if self._wants_first_trace:
            self._wants_first_trace, warmup = False, self._first_warmup
        else:
            self._requests_seen, self._replaces = state.requests, bool(state.request_replaces)
            # One step is timed before the profiler starts, and one leads in.
            warmup = max(state.request_iteration, state.iterations + 2, FIRST_WARMUP)
            # Ranks must record the same steps, so theirs begin at a fixed number.
            self._typical_step_s = state.request_step_s if rank_and_world_size()[0] is None else 0.0
        if self._script_captures or self._failures >= MAX_FAILURES:
            return None
        Session.on_created = None
        try:
            session = Session(self._run.logdir, warmup=warmup, steps=self._run.steps, strict=False)
        finally:
            Session.on_created = self._on_created
        session.on_saved = lambda _: self._saved(session)
        session.problems.tell = self._note_session_problem
        session.on_staging = functools.partial(self._note_staging, session)
        session.is_step_complete = lambda: self._clock.is_step_complete
        session.is_step_running = self._is_step_running
        if self._last and not self.result.is_idle:
            session.observed.warm_up.keep_fetches_of(self._last.observed.warm_up)
        self._session = session
        return session

    def _note_session_problem(self, message: str) -> None:
        # A later trace that finds too few steps, or too large ones, leaves the run with its earlier one.
        if not (self._last and (NO_TRACE in message or message == TOO_LARGE)):
            self.note_problem(message)

    def _is_step_running(self) -> bool:
        clock = self._clock
        return bool(clock.fit and not clock.fit.is_evaluating)

    def _prepare(self, session: Session) -> None:
        clock = self._clock
        session.begun, session.framework = clock.state.iterations, clock.framework
        if clock.fit:
            session.source, session.observed.keras_loader = clock.fit.source, clock.fit.wraps_source
        if not session.is_due:
            return
        session.warmup = max(session.warmup, session.begun + session.lead_in)
        is_part_of_a_step = clock.state.expects_updates and clock.signal < Signal.UPDATE and session.begun > 0
        if (
            Session.recording_now
            or (is_part_of_a_step and session.begun < PATIENCE_FOR_UPDATES)
            or self._fits_better_in_next_epoch(session.lead_in + session.steps)
        ):
            session.postpone()

    def _fits_better_in_next_epoch(self, steps: int) -> bool:
        """A trace ends with its epoch, since validation and the start of the next epoch would distort its steps."""
        clock = self._clock
        if fit := clock.fit:
            left, total = fit.calls_left or 0, fit.calls_per_epoch or 0
            return fit.has_next_epoch and left < min(steps, total)
        # There may be no next epoch, so the first trace never waits for one.
        use = clock.training_source
        if not self._last or self.result.is_idle or not use or not use.batches:
            return False
        return use.batches - use.position < steps * clock.fetches_per_step <= use.batches

    @contextmanager
    def _training_fetch(self, session: Session, source: object, iterator: object, setup_s: float) -> Iterator[None]:
        use = self._clock.training_source
        if use and use.batches is None:
            use.batches = sources.length(source) or 0
        session.source = source
        if session.is_recording and use and use.position and self._watched_iterator != id(iterator):
            # A dropped iterator means that the loop has left with `break`, unless it was made for a single batch.
            self._watched_iterator = id(iterator)
            self._guard.when_dropped(iterator, self._iterator_dropped, id(iterator))
        try:
            with session.fetching(setup_s):
                yield
            session.observed.pace.watch(iterator)
        finally:
            # A source that the script has dropped must be freed, with its memory and its workers.
            if not session.is_recording:
                session.source = None

    def _iterator_dropped(self, iterator_id: int) -> None:
        # The iterator may have been watched since an earlier trace.
        if iterator_id != self._watched_iterator:
            return
        self._watched_iterator = 0
        # The collector may run while the profiler starts or stops, and the session counts as finished meanwhile.
        if self._session and self._session.is_recording and not self._session.finished:
            self._clock.end_pass(LOOP_ENDED)

    def _session_finished(self, session: Session) -> None:
        self._session = None
        if session.is_declined:
            self._failures = MAX_FAILURES
        elif not session.result:
            self._failures += 1
            self._wants_first_trace = not self._last

    def _saved(self, session: Session) -> None:
        assert session.result
        last, result = self._last, self.result
        is_worse = last and not result.is_idle and session.captured < min(last.captured, MIN_STEPS_TO_REPLACE)
        if self._replaces and is_worse and self._typical_step_s:
            session.problems.tell = lambda _: None
            _remove_files(session)
            return
        removed = self._remove_last_trace() if self._replaces else None
        self._last, self._replaces = session, False
        result.is_idle = self._clock.signal <= Signal.FETCH and session.activity.strength == Strength.NONE
        self._report(session, removed)

    def _report(self, session: Session, removed: str | None) -> None:
        assert session.result
        self.result.traces[str(session.result.path)] = session.result.steps
        self.result.problems = []
        self.write_result()
        self._clock.link.send(messages.trace_saved(session.result, session.window, removed))

    def _remove_last_trace(self) -> str | None:
        last, self._last = self._last, None
        if not last or not last.result:
            return None
        _remove_files(last)
        self.result.traces.pop(str(last.result.path), None)
        return str(last.result.path)

    def _defer_to_script(self, session: Session) -> None:
        """The script makes a capture of its own, which takes the place of ours. The clock goes on."""
        self._script_captures = True
        if ours := self._session:
            self._session = None
            ours.pause(LOOP_ENDED)
        announce = session.on_saved

        def saved(result: CaptureResult) -> None:
            announce(result)
            self.result.is_idle = False
            self._guard.run(lambda: self._report(session, self._remove_last_trace()))

        session.on_saved = saved
        session.on_staging = functools.partial(self._guard.run, self._note_staging, session)

    def _note_staging(self, session: Session, folder: Path | None) -> None:
        self.result.staging = str(folder) if folder else None
        # The further step comes after the trace has been saved.
        self.result.has_unsaved_trace = bool(folder and not session.result)
        self.write_result()


def _remove_files(session: Session) -> None:
    for file in session.files:
        file.unlink(missing_ok=True)
    if session.files and session.files[0].parent != session.logdir:
        # Another rank's file may still be there. The last rank removes the folder.
        with suppress(OSError):
            session.files[0].parent.rmdir()
