"""One interface to the profilers of TensorFlow, JAX and PyTorch."""

import os
import re
import socket
import sys
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from pathlib import Path
from typing import Any, ClassVar

from stepsight.capture.steps.monitor_link import rank_and_world_size, rendezvous
from stepsight.capture.tracing import cuda, forks, native_log
from stepsight.capture.tracing.footprint import TOO_LARGE, TooLargeError
from stepsight.capture.tracing.open_ranges import end_open_ranges
from stepsight.capture.tracing.user_lines import UserLines
from stepsight.model.errors import StepsightError
from stepsight.model.notes import DETAILS_FORMAT, DETAILS_KEY, FETCH_MARKER, JOB_KEY, LEAD_IN_MARKER, STEP_MARKER
from stepsight.patching.guard import attempt
from stepsight.patching.quiet import ignoring_warnings

Span = AbstractContextManager[Any]


class Recorder(ABC):
    is_bound_to_thread = False
    """Only the thread that started it can stop it."""
    is_on = False
    is_followed = False
    """Set before `stop` if the script is about to start a profiler of its own."""
    is_left_behind = False
    """Set before `stop` if the steps are long over. The program is then in the middle of other work."""
    is_too_large: Callable[[], bool] = bool
    """Asked while `stop` waits for queued work, which is still being recorded."""

    @abstractmethod
    def start(self, folder: Path) -> None:
        """Raises StepsightError if a profiler is already running. The folder need not exist until `stop`."""

    @abstractmethod
    def stop(self) -> None:
        """Waits for queued work, and writes the trace somewhere under the folder."""

    @abstractmethod
    def abandon(self) -> None:
        """Stops without the time and memory that writing a trace takes."""

    @abstractmethod
    def step(self, number: int) -> Span: ...

    @abstractmethod
    def span(self, name: str) -> Span: ...

    def drop_events(self) -> None:  # noqa: B027
        """Called last, once the profiler is off."""

    def for_details(self) -> "Recorder | None":
        """A recorder for a further step, if shapes, lines and allocations take one."""
        return None

    def uses_gpu(self) -> bool | None:
        return None

    def leave_to_parent(self) -> None:
        """Called in a child that was forked while recording. Nothing would ever stop the profiler there."""
        self.is_on = False

    def rank(self) -> int | None:
        """This process's rank, or None if it trains alone."""
        return rank_and_world_size()[0]


def already_running(profiler: str) -> StepsightError:
    return StepsightError(
        f"{profiler} profiler is already running, and only one can. Stop it first, or remove the other "
        "profiling code (such as the TensorBoard callback's profile_batch)."
    )


class TensorFlowRecorder(Recorder):
    def __init__(self) -> None:
        import tensorflow as tf

        self._tf = tf

    def start(self, folder: Path) -> None:
        self._finish_queued_work()
        try:
            self._tf.profiler.experimental.start(str(folder))
        except self._tf.errors.AlreadyExistsError:
            raise already_running("TensorFlow's") from None
        self.is_on = True

    def stop(self) -> None:
        try:
            if not self.is_left_behind:
                self._finish_queued_work()
        finally:
            self.is_on = False
            self._tf.profiler.experimental.stop()

    def abandon(self) -> None:
        self.is_on = False
        self._tf.profiler.experimental.stop(save=False)

    def step(self, number: int) -> Span:
        span: Span = self._tf.profiler.experimental.Trace(STEP_MARKER, step_num=number, _r=1)
        return span

    def span(self, name: str) -> Span:
        span: Span = self._tf.profiler.experimental.Trace(name)
        return span

    def _finish_queued_work(self) -> None:
        # Outside eager mode `sync_devices` raises, and a session's `run` has waited anyway. Before TensorFlow has run
        # an op, it would claim the GPUs, and the script could no longer configure them.
        context = sys.modules["tensorflow.python.eager.context"].context()
        has_run_ops = self._tf.executing_eagerly() and getattr(context, "_initialized", True)
        if has_run_ops and self._tf.config.get_visible_devices("GPU"):
            self._tf.test.experimental.sync_devices()


class JaxRecorder(Recorder):
    def __init__(self) -> None:
        import jax

        self._jax = jax

    def start(self, folder: Path) -> None:
        self._finish_queued_work()
        is_recent = hasattr(self._jax.profiler, "ProfileOptions")
        native = self._jax.profiler if is_recent else sys.modules["jax._src.lib"].xla_client.profiler
        options = native.ProfileOptions()
        # Tracing every Python call would slow the very code that is being timed.
        options.python_tracer_level = 0
        # Newer releases call it `session`.
        if any(vars(self._state()).get(name) is not None for name in ("profile_session", "session")):
            raise already_running("JAX's")
        if is_recent:
            self._jax.profiler.start_trace(str(folder), profiler_options=options)
        else:
            # Before 0.6.1, `start_trace` takes no options, so this does what it does. Backends must come first.
            self._jax.devices()
            state = self._state()
            with state.lock:
                state.profile_session, state.log_dir = native.ProfilerSession(options), str(folder)
        self.is_on = True

    def stop(self) -> None:
        try:
            if not self.is_left_behind:
                self._finish_queued_work()
            self._jax.profiler.stop_trace()
        finally:
            # After a failure to write, JAX would refuse every later trace.
            self.abandon()

    def abandon(self) -> None:
        self.is_on = False
        self._state().reset()

    def step(self, number: int) -> Span:
        span: Span = self._jax.profiler.StepTraceAnnotation(STEP_MARKER, step_num=number)
        return span

    def span(self, name: str) -> Span:
        span: Span = self._jax.profiler.TraceAnnotation(name)
        return span

    def _state(self) -> Any:
        return sys.modules["jax._src.profiler"]._profile_state

    def _finish_queued_work(self) -> None:
        for array in self._jax.live_arrays():
            # A donated array has been deleted. If a computation failed, the script will get the error itself.
            with suppress(RuntimeError):
                # The loop may be many steps ahead of the device.
                while self.is_on and not array.is_ready():
                    if self.is_too_large():
                        raise TooLargeError(TOO_LARGE)
                    time.sleep(0.002)
                array.block_until_ready()


class TorchRecorder(Recorder):
    is_bound_to_thread = True
    _options: ClassVar[dict[str, bool]] = {}
    _allows_details = False

    def __init__(self) -> None:
        import torch

        self._torch = torch

    def start(self, folder: Path) -> None:
        torch = self._torch
        if torch.autograd._profiler_enabled() or torch.autograd.profiler._is_profiler_enabled:
            raise already_running("PyTorch's")
        forks.skip_native_destructors_in_children()
        activities = set(torch.profiler.supported_activities())
        if not cuda.devices_in_use(torch):
            # Tracing CUDA would start it, on GPU 0.
            activities.discard(torch.profiler.ProfilerActivity.CUDA)
        self._folder = folder
        self._profiler = torch.profiler.profile(activities=activities, **self._options)
        cuda.finish_queued_work(torch)
        with cuda.on_a_device_in_use(torch), ExitStack() as quiet:
            # These two calls are what `start` does. The first sets the log's level, and its errors should show.
            # PyTorch 2.10 warns of this for every profiler, also one that has a single cycle.
            with ignoring_warnings("Warning: Profiler clears events"):
                self._profiler.prepare_trace()
            attempt(native_log.silence_profiler, torch, quiet)
            self._profiler.start_trace()
            self.is_on = True
        if self.rank() is not None:
            self._profiler.add_metadata(JOB_KEY, rendezvous())

    def abandon(self) -> None:
        torch = self._torch
        with (
            cuda.on_a_device_in_use(torch),
            nullcontext() if self.is_followed else cuda.detaching_cupti(torch),
            ExitStack() as quiet,
        ):
            try:
                attempt(native_log.silence_profiler, torch, quiet)
                if self.is_left_behind:
                    # PyTorch would warn of each range that is open.
                    attempt(lambda: quiet.callback(native_log.silence_warnings(torch)))
                cuda.finish_queued_work(torch)
            finally:
                self.is_on = False
                self._profiler.stop()
                attempt(lambda: end_open_ranges(torch))

    def stop(self) -> None:
        self.abandon()
        host = re.sub(r"[^\w.-]", "_", socket.gethostname())
        worker = f"{host}_{os.getpid()}" if self.rank() is None else f"rank{self.rank()}"
        # The name that PyTorch's TensorBoard handler would give it.
        self._profiler.export_chrome_trace(str(self._folder / f"{worker}.{time.time_ns()}.pt.trace.json"))
        if not self._options:
            with suppress(Exception):
                self._allows_details = not _has_lasting_range(_host_ranges(self._profiler))

    def drop_events(self) -> None:
        # The profiler is in a cycle of references.
        self._profiler.profiler = None

    def step(self, number: int) -> Span:
        span: Span = self._torch.profiler.record_function(f"ProfilerStep#{number}")
        return span

    def span(self, name: str) -> Span:
        span: Span = self._torch.profiler.record_function(name)
        return span

    def for_details(self) -> Recorder | None:
        return TorchDetailsRecorder() if self._allows_details else None

    def uses_gpu(self) -> bool:
        return bool(cuda.devices_in_use(self._torch))

    def leave_to_parent(self) -> None:
        # A loader's worker would record every op for as long as it lives. Stopping would call into CUDA.
        self._torch.autograd._enable_record_function(False)
        super().leave_to_parent()


class TorchDetailsRecorder(TorchRecorder):
    _options: ClassVar[dict[str, bool]] = {"record_shapes": True, "profile_memory": True}

    def __init__(self) -> None:
        super().__init__()
        self._lines = UserLines(self._torch)
        self._quiet = ExitStack()

    def start(self, folder: Path) -> None:
        super().start(folder)
        self._quiet.callback(native_log.silence_warnings(self._torch))
        self._profiler.add_metadata_json(DETAILS_KEY, str(DETAILS_FORMAT))

    def abandon(self) -> None:
        with self._quiet:
            attempt(self._lines.end_step)
            self._lines.abandon()
            super().abandon()

    def step(self, number: int) -> Span:
        self._lines.begin_step(f"ProfilerStep#{number}")
        return _ending_with(self._lines.end_step)

    def span(self, name: str) -> Span:
        self._lines.begin_fetch(name)
        return _ending_with(self._lines.end_fetch)

    def leave_to_parent(self) -> None:
        self._lines.abandon()
        self._quiet.close()
        super().leave_to_parent()


def _host_ranges(profiler: Any) -> list[tuple[str, int, int]]:
    ranges = (one for one in profiler.profiler.kineto_results.events() if one.is_user_annotation())
    return [(one.name(), one.start_ns(), one.duration_ns()) for one in ranges if one.device_type().name == "CPU"]


def _has_lasting_range(ranges: list[tuple[str, int, int]]) -> bool:
    """Whether a `record_function` that was open when the profiler stopped may outlast the next step.

    If it ended under another profiler, PyTorch would write to the memory that the first one has freed.
    """
    steps = [(start, start + length) for name, start, length in ranges if name.startswith("ProfilerStep#")]
    last_start, last_end = max(steps)
    counts = Counter(name for name, _, _ in ranges)
    ends = Counter(start + length for _, start, length in ranges)
    for name, start, length in ranges:
        # An open range is given the end of the one that it began in.
        is_open = length <= 0 or ends[start + length] > 1 or start + length >= last_end
        is_of_one_step = start >= last_start and counts[name] >= max(len(steps), 2)
        is_ours = name.startswith("ProfilerStep#") or name in (FETCH_MARKER, LEAD_IN_MARKER)
        if is_open and not is_of_one_step and not is_ours:
            return True
    return False


def _ending_with(function: Callable[[], None]) -> Span:
    span = ExitStack()
    span.callback(function)
    return span


RECORDERS: dict[str, type[Recorder]] = {"tensorflow": TensorFlowRecorder, "jax": JaxRecorder, "torch": TorchRecorder}
