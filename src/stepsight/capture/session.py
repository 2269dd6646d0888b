"""One capture, from its warm-up to its files. Every way of capturing drives one of these."""

import atexit
import os
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import ClassVar

from stepsight.capture import saving, sources
from stepsight.capture.activity import Activity
from stepsight.capture.bursts import Bursts
from stepsight.capture.interrupts import interrupts_deferred
from stepsight.capture.loader_pace import LoaderPace
from stepsight.capture.recorders import RECORDERS, Recorder, already_running
from stepsight.capture.saving import CaptureResult
from stepsight.capture.source_waits import SourceWaits
from stepsight.capture.warm_up_clock import WarmUpClock
from stepsight.model import notes
from stepsight.model.errors import StepsightError
from stepsight.model.units import counted

ADVISED_STEPS = 10
# Starting a profiler pauses the loop, and a prefetching pipeline gets ahead meanwhile. So where the warm-up can spare
# its last step, the profiler starts before that one, and does not count it.
LEAD_IN_FROM_WARMUP = 3
SOURCE_FAILED = "The data source failed"


def check_options(warmup: object, steps: object, framework: object = None) -> None:
    for name, value, least in (("warmup", warmup, 0), ("steps", steps, 1)):
        if isinstance(value, bool) or not hasattr(value, "__index__") or value.__index__() < least:
            raise StepsightError(f"{name} must be a whole number, {least} or more, not {value!r}.")
    if framework is not None and framework not in RECORDERS:
        raise StepsightError(f"framework must be one of {', '.join(RECORDERS)}, not {framework!r}.")


def many_steps_note(steps: int) -> str | None:
    note = (
        f"Capturing {steps} steps. More than {ADVISED_STEPS} make a large trace, which is held in memory and "
        "can lose events; five usually say as much."
    )
    return note if steps > ADVISED_STEPS else None


class Session:
    recording_now: ClassVar["Session | None"] = None
    on_created: ClassVar[Callable[["Session"], None] | None] = None
    """Lets `stepsight run` stand back for a script that captures by itself."""

    def __init__(
        self, logdir: str | os.PathLike[str], *, warmup: int, steps: int, strict: bool, framework: str | None = None
    ) -> None:
        check_options(warmup, steps, framework)
        self.logdir = saving.checked_folder(logdir)
        self.warmup, self.steps, self.framework = int(warmup), int(steps), framework
        self.source: object = None
        self.keras_loader = False
        self.activity = Activity()
        self.bursts = Bursts()
        self.pace = LoaderPace()
        self.result: CaptureResult | None = None
        self.files: list[Path] = []
        self.finished = False
        self.in_step = False
        self.begun = 0
        """Steps so far, the warm-up included."""
        self.on_saved: Callable[[CaptureResult], None] = _announce
        self.on_trouble: Callable[[str], None] = _warn
        self._strict = strict
        self._lead_in = int(warmup >= LEAD_IN_FROM_WARMUP)
        self._captured = 0
        self._deferred: StepsightError | None = None
        self._clock = WarmUpClock()
        self._recorder: Recorder | None = None
        self._marker = ExitStack()
        self._process = os.getpid()
        if Session.on_created:
            Session.on_created(self)

    @property
    def is_recording(self) -> bool:
        return self._recorder is not None

    @property
    def is_due(self) -> bool:
        """Whether the next step starts the profiler."""
        return not self.finished and not self._recorder and self.begun >= self.warmup - self._lead_in

    def postpone(self) -> None:
        self.warmup = self.begun + self._lead_in + 1

    def fetch_joins_step(self) -> bool:
        """For loops whose steps are known only by their fetches. Ask once before each."""
        if self._recorder:
            return self.bursts.joins_recorded_step() and self.in_step
        return self.bursts.joins_warm_up_step(has_trained=self.activity.has_trained()) and self.in_step

    def begin_step(self) -> None:
        self.end_step()
        if self.is_due:
            self._start()
        if self.finished:
            return
        if self._recorder and self.begun >= self.warmup:
            self._marker.enter_context(self._recorder.step(self.begun))
            self._captured += 1
        elif self._recorder:
            self._marker.enter_context(self._recorder.span(notes.LEAD_IN_MARKER))
        else:
            self.activity.body_begins()
            self._clock.step_begins()
        self.begun += 1
        self.in_step = True

    def end_step(self) -> None:
        if not self.in_step:
            return
        self.in_step = False
        self._marker.close()
        self.pace.step_ended()
        if not self._recorder:
            self._clock.step_ends()
            self.activity.body_ends()
        elif self._captured >= self.steps:
            self.close("")

    def cancel_step(self) -> None:
        """There was no batch for the step that has begun."""
        self.bursts.data_ended()
        if self.in_step:
            self.in_step = False
            self._marker.close()
            self.begun -= 1
            self._captured = max(self._captured - 1, 0)

    @contextmanager
    def fetching(self, setup_s: float = 0.0) -> Iterator[None]:
        if self._recorder:
            with self._waits.own_fetch(self.source):
                yield
            return
        started = time.perf_counter()
        yield
        self.note_fetch(time.perf_counter() - started + setup_s)
        # What the data source computes says nothing about who trains.
        self.activity.body_begins()

    def note_fetch(self, seconds: float) -> None:
        if not self._recorder:
            self._clock.fetched(seconds)

    def close(self, ending: str, *, may_raise: bool = True) -> None:
        """Stop, and save what there is. `ending` says what ended early, as in "The data ended"."""
        # A forked worker inherits this object, but not the profiler.
        if self.finished or os.getpid() != self._process:
            return
        self.finished, self.in_step = True, False
        atexit.unregister(self._close_at_exit)
        try:
            with interrupts_deferred():
                self._save(ending)
        except StepsightError as error:
            self._fail(error, may_raise=may_raise)
        finally:
            # A DataLoader's persistent workers live as long as it does.
            self.source = None

    def pause(self, ending: str) -> None:
        """The loop has ended, and another may follow: save what was captured, or else try again in that one."""
        self.end_step()
        if self._captured:
            self.close(ending, may_raise=False)
        elif self._recorder and os.getpid() == self._process:
            recorder, self._recorder, Session.recording_now = self._recorder, None, None
            atexit.unregister(self._close_at_exit)
            self._waits.stop()
            with suppress(Exception):
                recorder.stop()
            saving.discard(self._staging)

    def raise_deferred(self) -> None:
        """Raise a failure that could only be warned of when it happened."""
        error, self._deferred = self._deferred, None
        if error:
            raise error

    def too_few_steps(self, ending: str) -> str:
        return (
            f"{ending} after {counted(self.begun, 'step')}, so nothing was captured: "
            f"warmup={self.warmup} and steps={self.steps} need {self.warmup + self.steps}. "
            "Lower them, or give more data."
        )

    def _start(self) -> None:
        staging = None
        try:
            if Session.recording_now:
                raise already_running("Another Stepsight")
            framework = self.framework or self.activity.framework(self.source)
            if framework is None:
                raise StepsightError("There is nothing to profile with: import TensorFlow, JAX or PyTorch first.")
            recorder = RECORDERS[framework]()
            self._staging = staging = saving.make_staging(self.logdir)
            with interrupts_deferred():
                recorder.start(staging)
                self._waits = SourceWaits(recorder)
                self._recorder, Session.recording_now = recorder, self
                atexit.register(self._close_at_exit)
        except Exception as error:
            self.finished = True
            if staging:
                saving.discard(staging)
            self._fail(_explained("start", error), may_raise=True)

    def _save(self, ending: str) -> None:
        recorder, self._recorder = self._recorder, None
        if recorder is None:
            raise StepsightError(self.too_few_steps(ending))
        self._waits.stop()
        source = self._waits.slowest(self.source)
        # It holds the sources, and with them perhaps a loader's workers.
        del self._waits
        try:
            try:
                self._marker.close()
                if source is self.source and self._captured >= self.steps and (supply_ms := self.pace.step_ms()):
                    with recorder.span(f"{notes.PACE_MARKER}{supply_ms:.3f}"):
                        pass
            finally:
                Session.recording_now = None
                recorder.stop()
            if not self._captured:
                raise StepsightError(self.too_few_steps(ending))
            path, self.files = saving.publish(self._staging, self.logdir, recorder.rank(), self._notes(source))
            self.result = CaptureResult(steps=self._captured, path=path, bytes=path.stat().st_size)
        except Exception as error:
            raise _explained("save", error) from error.__cause__
        finally:
            saving.discard(self._staging)
        self.on_saved(self.result)
        if self._captured < self.steps:
            self.on_trouble(f"{ending} early: only {self._captured} of {self.steps} steps were captured.")

    def _notes(self, source: object) -> notes.CaptureNotes:
        stages, batches = sources.describe(source)
        return notes.CaptureNotes(
            notes.FORMAT,
            self._captured,
            stages,
            warmup_fetch_ms=self._clock.fetch_ms if source is self.source else [],
            batches_per_epoch=batches and -(-batches // self.bursts.size),
            plain_body_ms=self._clock.last_body_ms,
            keras_loader=self.keras_loader,
        )

    def _fail(self, error: StepsightError, *, may_raise: bool) -> None:
        if self._strict and may_raise:
            raise error
        self._deferred = error if self._strict else None
        self.on_trouble(str(error))

    def _close_at_exit(self) -> None:
        self.close("The program ended", may_raise=False)


def _explained(verb: str, error: Exception) -> StepsightError:
    if isinstance(error, StepsightError):
        return error
    explained = StepsightError(f"Could not {verb} the capture: {error}")
    explained.__cause__ = error
    return explained


def _announce(result: CaptureResult) -> None:
    print(saving.announcement(result), file=sys.stderr)


def _warn(message: str) -> None:
    warnings.warn(f"stepsight: {message}", stacklevel=2)
