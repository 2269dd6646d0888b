"""The monitor's loop: receive messages, sample each training process, and write the records."""

import os
import random
import socket
import time
from contextlib import suppress
from pathlib import Path

from stepsight.capture.monitor import curves, requests
from stepsight.capture.monitor.inbox import Inbox
from stepsight.capture.monitor.launching import MonitorConfig
from stepsight.capture.monitor.process import Process
from stepsight.capture.monitor.record_writer import replace_file
from stepsight.capture.monitor.recording import Recording
from stepsight.capture.monitor.sampling import layout
from stepsight.capture.monitor.sampling.locations import CodePosition, Locations
from stepsight.capture.monitor.sampling.stacks import StackReader
from stepsight.capture.monitor.trace_planner import TracePlan
from stepsight.capture.monitor.usage import MachineMeter, ProcessCounters
from stepsight.capture.steps import connection, messages
from stepsight.capture.steps.shared_state import Signal, open_shared
from stepsight.model.run_record import State

# Each period starts at its shortest, so that a run of a few seconds is measured well. It then grows with the time
# spent training, to this share of it, until it reaches its longest.
SAMPLE_PERIOD_S, SAMPLE_SHARE = (0.01, 0.05), 1 / 300
INTERVAL_S, INTERVAL_SHARE = (0.25, 1.0), 1 / 40
WRITE_PERIOD_S, WRITE_SHARE = (1.0, 5.0), 1 / 5
# While the samples show nothing but steps, the periods grow this many times faster, and the samples lie that many times
# further apart. A job may need every core for those steps.
UNEVENTFUL_PACE, UNEVENTFUL_SPARSENESS = 6, 2
STARTUP_SAMPLE_PERIOD_S = 0.02
# By then a script is importing its framework. Later, our own imports would hold up the sampling of its first steps.
IMPORTING_AFTER_S = 0.4
# However many ranks and workers there are, sampling takes no more than this share of one core.
MAX_CPU = 0.05
# Other machines' monitors need this long to see a request for a trace.
REQUEST_NOTICE_S = 2.0


class Monitor:
    def __init__(self, config: MonitorConfig) -> None:
        self._config = config
        self._inbox = Inbox(socket.socket(fileno=config.listener))
        self._owner = ProcessCounters(config.owner)
        self._locations, self._machine = Locations(), MachineMeter()
        self._processes: dict[int, Process] = {}
        self._recordings: dict[int, Recording] = {}
        self._requests_seen: dict[int, float] = {}
        self._training_since: float | None = None
        self._is_finished = self._is_uneventful = False
        self._started = time.monotonic()
        self._next_write = 0.0
        try:
            self._layout: layout.FieldOffsets | None = layout.measure()
        except (LookupError, ValueError):
            self._layout = None

    def run(self) -> None:
        next_sample = next_interval = time.monotonic()
        while not self._is_finished:
            for message, descriptor in self._inbox.receive(max(next_sample - time.monotonic(), 0)):
                self._receive(message, descriptor)
            now, cpu_s = time.monotonic(), time.process_time()
            if now < next_sample or self._is_finished:
                continue
            if now < next_interval:
                for recording in self._sampled():
                    recording.take_sample()
            sampling_s = time.process_time() - cpu_s
            if now >= next_interval:
                self._end_interval()
                next_interval = now + self._period(INTERVAL_S, INTERVAL_SHARE)
                if now >= self._next_write:
                    self._write("running")
                    self._next_write = now + self._period(WRITE_PERIOD_S, WRITE_SHARE)
                if not self._owner.is_running():
                    self._finish("killed")
            # A fixed period could fall into step with the loop, and always see the same line.
            next_sample = now + max(self._sample_period(), min(sampling_s / MAX_CPU, 0.25)) * random.uniform(0.5, 1.5)

    def _sample_period(self) -> float:
        if not self._training_since:
            return STARTUP_SAMPLE_PERIOD_S
        return self._period(SAMPLE_PERIOD_S, SAMPLE_SHARE) * (UNEVENTFUL_SPARSENESS if self._is_uneventful else 1)

    def _period(self, bounds: tuple[float, float], share: float) -> float:
        training_s = time.monotonic() - self._training_since if self._training_since else 0
        return min(max(training_s * share * (UNEVENTFUL_PACE if self._is_uneventful else 1), bounds[0]), bounds[1])

    def _sampled(self) -> list[Recording]:
        """Any process may yet turn out to train, except the workers of one that does."""
        return [
            one
            for one in self._recordings.values()
            if not one.process.has_exited and (one.process.is_training or not _is_worker(one.process))
        ]

    def _receive(self, message: messages.Message, descriptor: int | None) -> None:
        if isinstance(message, messages.Hello):
            self._add_process(message, descriptor)
            return
        if isinstance(message, messages.Finish):
            exception = self._describe(message.exceptions) if message.state == "failed" else None
            for one in self._recordings.values():
                one.record.was_interrupted, one.record.exception = message.was_interrupted, exception
            self._finish(message.state)
        elif isinstance(message, messages.Flush):
            self._end_interval()
            self._write("running")
        elif recording := self._recordings.get(message.pid):
            if isinstance(message, messages.TrainingStarted):
                self._training_begins(recording, message, descriptor)
            recording.receive(message)
            if isinstance(message, messages.MistakeFound):
                self._next_write = 0
        if descriptor is not None:
            os.close(descriptor)

    def _describe(self, exceptions: list[messages.Raised]) -> str | None:
        """A launcher such as torchrun fails with an error of its own, which has no line of the user's."""
        for kind, positions in exceptions:
            places = (self._locations.at(file, "", CodePosition(line)) for file, line in reversed(positions))
            if place := next((one for one in places if one.is_user), None):
                return f"{kind} at {self._locations.short_path(place.path)}:{place.line}"
        return None

    def _add_process(self, hello: messages.Hello, memory: int | None) -> None:
        if replaced := self._processes.get(hello.pid):
            self._remove(replaced)
        reader = None
        if memory is not None and self._layout and hello.interpreter == connection.interpreter_id():
            reader = StackReader(memory, hello.type_address, self._layout, self._locations)
        elif memory is not None:
            os.close(memory)
        parent = self._processes.get(hello.parent)
        process = self._processes[hello.pid] = Process(
            hello.pid, parent, hello.started, reader, ProcessCounters(hello.pid)
        )
        if parent:
            parent.children.append(process)
        self._recordings[hello.pid] = Recording(process, self._config, self._locations, self._machine)

    def _training_begins(self, recording: Recording, message: messages.TrainingStarted, state: int | None) -> None:
        if state is not None:
            recording.state = open_shared(state)
        if message.user_package:
            self._locations.add_user_package(message.user_package)
        recording.process.is_training = True
        self._training_since, self._is_uneventful = time.monotonic(), False

    def _end_interval(self) -> None:
        used = {process: process.counters.update() for process in self._processes.values()}
        self._machine.update(sum(cpu_s for cpu_s, _, _ in used.values()))
        for recording in self._sampled():
            plan = recording.end_interval(used)
            if plan and self._config.chooses_steps and not recording.record.rank:
                self._request_trace(recording, plan)
        for process in list(self._processes.values()):
            if process.reader:
                process.reader.forget_code()
            if not process.is_alive():
                self._remove(process)
        self._pass_on_requests()
        training = [one for one in self._recordings.values() if one.process.is_training]
        self._is_uneventful = bool(training) and all(one.is_uneventful for one in training)
        if not self._training_since and time.monotonic() > self._started + IMPORTING_AFTER_S:
            curves.import_libraries()

    def _remove(self, process: Process) -> None:
        process.close()
        del self._processes[process.pid]
        if not process.is_training:
            del self._recordings[process.pid]

    def _request_trace(self, recording: Recording, plan: TracePlan) -> None:
        if recording.record.rank is None:
            recording.request_trace(requests.new_request(0, plan.step_s, replaces=plan.replaces))
            return
        iteration = recording.state.iterations + 3 + int(REQUEST_NOTICE_S / plan.step_s)
        request = requests.new_request(iteration, plan.step_s, replaces=plan.replaces)
        with suppress(OSError):
            replace_file(requests.request_path(Path(self._config.logdir), recording.record), request)

    def _pass_on_requests(self) -> None:
        for pid, recording in self._recordings.items():
            if recording.process.is_training and self._config.is_whole_process:
                request = requests.read_request(requests.request_path(Path(self._config.logdir), recording.record))
                if request and request.made > self._requests_seen.get(pid, recording.record.started):
                    self._requests_seen[pid] = request.made
                    recording.request_trace(request)

    def _write(self, state: State) -> None:
        recordings = [one for one in self._recordings.values() if one.process.is_training]
        trains = any(one.state.signal >= Signal.GRADIENT for one in recordings)
        for recording in recordings:
            # A full disk may have room again next time.
            with suppress(OSError):
                if recording.state.has_failed or (trains and recording.state.signal < Signal.GRADIENT):
                    recording.discard()
                elif not recording.process.has_exited or state != "running":
                    recording.write(state)

    def _finish(self, state: State) -> None:
        self._end_interval()
        self._write(state)
        self._is_finished = True
        for recording in self._recordings.values():
            with suppress(OSError):
                requests.request_path(Path(self._config.logdir), recording.record).unlink()


def _is_worker(process: Process) -> bool:
    return process.parent is not None and (process.parent.is_training or _is_worker(process.parent))
