"""Each framework's profiler behind the same few calls."""

import json
import os
import re
import socket
import sys
import time
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any

from stepsight.model.errors import StepsightError
from stepsight.model.notes import STEP_MARKER

Span = AbstractContextManager[Any]


class Recorder(ABC):
    @abstractmethod
    def start(self, folder: Path) -> None:
        """Raises StepsightError if the profiler is taken."""

    @abstractmethod
    def stop(self) -> None:
        """Waits for queued work, and writes the trace somewhere under the folder."""

    @abstractmethod
    def step(self, number: int) -> Span: ...

    @abstractmethod
    def span(self, name: str) -> Span: ...

    def rank(self) -> int | None:
        """Which of several processes this is; None if it is alone."""
        rank, size = os.environ.get("RANK", ""), os.environ.get("WORLD_SIZE", "")
        return int(rank) if rank.isdecimal() and size.isdecimal() and int(size) > 1 else None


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

    def stop(self) -> None:
        try:
            self._finish_queued_work()
        finally:
            self._tf.profiler.experimental.stop()

    def step(self, number: int) -> Span:
        span: Span = self._tf.profiler.experimental.Trace(STEP_MARKER, step_num=number, _r=1)
        return span

    def span(self, name: str) -> Span:
        span: Span = self._tf.profiler.experimental.Trace(name)
        return span

    def rank(self) -> int | None:
        with suppress(ValueError, LookupError, TypeError):
            config = json.loads(os.environ["TF_CONFIG"])
            tasks = [(job, index) for job in sorted(config["cluster"]) for index in range(len(config["cluster"][job]))]
            return tasks.index((config["task"]["type"], config["task"]["index"])) if len(tasks) > 1 else None
        return super().rank()

    def _finish_queued_work(self) -> None:
        if self._tf.config.get_visible_devices("GPU"):
            self._tf.test.experimental.sync_devices()


class JaxRecorder(Recorder):
    def __init__(self) -> None:
        import jax

        self._jax = jax

    def start(self, folder: Path) -> None:
        self._finish_queued_work()
        options = self._jax.profiler.ProfileOptions()
        # Tracing every Python call would slow the very code that is being timed.
        options.python_tracer_level = 0
        try:
            self._jax.profiler.start_trace(str(folder), profiler_options=options)
        except RuntimeError as error:
            if "already" not in str(error):
                raise
            raise already_running("JAX's") from None

    def stop(self) -> None:
        try:
            self._finish_queued_work()
        finally:
            self._jax.profiler.stop_trace()

    def step(self, number: int) -> Span:
        span: Span = self._jax.profiler.StepTraceAnnotation(STEP_MARKER, step_num=number)
        return span

    def span(self, name: str) -> Span:
        span: Span = self._jax.profiler.TraceAnnotation(name)
        return span

    def rank(self) -> int | None:
        return int(self._jax.process_index()) if self._jax.process_count() > 1 else super().rank()

    def _finish_queued_work(self) -> None:
        for array in self._jax.live_arrays():
            # A donated array is gone, and a failed one is for its owner to find.
            with suppress(RuntimeError):
                array.block_until_ready()


class TorchRecorder(Recorder):
    def __init__(self) -> None:
        import torch

        self._torch = torch

    def start(self, folder: Path) -> None:
        torch = self._torch
        if torch.autograd._profiler_enabled() or torch.autograd.profiler._is_profiler_enabled:
            raise already_running("PyTorch's")
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        self._folder = folder
        self._profiler = torch.profiler.profile(acc_events=False)
        self._profiler.start()

    def stop(self) -> None:
        self._profiler.stop()
        host = re.sub(r"[^\w.-]", "_", socket.gethostname())
        worker = f"{host}_{os.getpid()}" if self.rank() is None else f"rank{self.rank()}"
        # The name that PyTorch's TensorBoard handler would give it.
        self._profiler.export_chrome_trace(str(self._folder / f"{worker}.{time.time_ns()}.pt.trace.json"))

    def step(self, number: int) -> Span:
        span: Span = self._torch.profiler.record_function(f"ProfilerStep#{number}")
        return span

    def span(self, name: str) -> Span:
        span: Span = self._torch.profiler.record_function(name)
        return span

    def rank(self) -> int | None:
        distributed = sys.modules.get("torch.distributed")
        if distributed and distributed.is_available() and distributed.is_initialized():
            return int(distributed.get_rank()) if distributed.get_world_size() > 1 else None
        return super().rank()


RECORDERS: dict[str, type[Recorder]] = {"tensorflow": TensorFlowRecorder, "jax": JaxRecorder, "torch": TorchRecorder}
