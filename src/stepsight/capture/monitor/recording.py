"""Samples one process, and keeps its record. A process that never trains leaves none."""

import socket
import time
from pathlib import Path

from stepsight.capture.monitor import record_writer
from stepsight.capture.monitor.findings import RecordedChecks
from stepsight.capture.monitor.launching import MonitorConfig
from stepsight.capture.monitor.phases import workers
from stepsight.capture.monitor.phases.classifier import Classifier
from stepsight.capture.monitor.phases.ledger import Ledger
from stepsight.capture.monitor.phases.sample import StackSample
from stepsight.capture.monitor.process import Process
from stepsight.capture.monitor.sampling.locations import CodePosition, Locations
from stepsight.capture.monitor.scalars import ScalarLog
from stepsight.capture.monitor.timeline import Period
from stepsight.capture.monitor.trace_planner import Pace, TracePlan, TracePlanner
from stepsight.capture.monitor.usage import MachineMeter, RunQueueMeter, add_gpu_usage
from stepsight.capture.steps import messages
from stepsight.capture.steps.shared_state import PATIENCE_FOR_UPDATES, SharedState, Signal
from stepsight.model import run_record
from stepsight.model.run_record import RecordedTrace, ResourceUse, RunRecord, State, TraceRequest

# Where start-up ends is known only after a few steps, so the samples until then are kept as they are. If there are more
# than this many, the older ones are thinned out.
SETTLING_STEPS, MAX_PENDING = 3, 8000
# Workers are read on every fourth tick also while the loop is not waiting, to learn how busy each stage is.
BUSY_TICKS = 4
MAX_LISTED = 100


class Recording:
    def __init__(self, process: Process, config: MonitorConfig, locations: Locations, machine: MachineMeter) -> None:
        self.process, self.state = process, SharedState()
        self.record = RunRecord(
            format=run_record.FORMAT,
            job=config.job,
            host=socket.gethostname(),
            started=time.time() - (time.monotonic() - process.started),
            is_sampled=process.reader is not None,
            is_whole_process=config.is_whole_process,
            is_optimized=config.is_optimized,
            cores=machine.cores,
        )
        self._logdir, self._locations, self._machine = Path(config.logdir), locations, machine
        self._classifier, self._planner = Classifier(), TracePlanner()
        self._checks = RecordedChecks(self.record, self._logdir)
        self._ledger: Ledger | None = None
        self._pending: list[StackSample] = []
        self._training_start = 0.0
        self._ticks = 0
        self._run_queue = RunQueueMeter(process.pid)
        self._measured_at = process.started
        self._scalars: ScalarLog | None = None
        self._unlogged: list[Period] = []
        self._path: Path | None = None

    @property
    def is_uneventful(self) -> bool:
        return self._ledger is not None and self._ledger.is_uneventful

    def receive(self, message: messages.Message) -> None:
        code, record = self._classifier.code, self.record
        if isinstance(message, messages.TrainingStarted):
            record.script, record.framework = message.script, message.framework
            record.rank, record.world_size, record.rendezvous = message.rank, message.world_size, message.rendezvous
        elif isinstance(message, messages.CellSource):
            self._locations.add_cell(message.file, message.text)
        elif isinstance(message, messages.CallPath):
            stack = tuple(self._locations.at(file, name, CodePosition(line)) for file, line, name in message.positions)
            if message.role == "evaluation":
                code.add_evaluation(stack)
            elif self.state.signal > Signal.FETCH:
                code.add_training_path(stack, is_step=message.role == "step")
        elif isinstance(message, messages.CompiledCall):
            code.add_compiled_call(self._locations.at(message.file, "", CodePosition(message.line)).path, message.line)
        elif isinstance(message, messages.TrainingSource):
            record.loader = message.loader
        elif isinstance(message, messages.Optimized):
            by_number = {one.number: one for one in (*record.optimizations, message.optimization)}
            record.optimizations = sorted(by_number.values(), key=lambda one: -one.batches)[:MAX_LISTED]
        elif isinstance(message, messages.TraceSaved):
            self._trace_saved(message)
        else:
            self._checks.receive(message)

    def take_sample(self) -> None:
        state, reader = self.state, self.process.reader
        now, fetch_seconds, fetching_since = time.monotonic(), state.fetch_seconds, state.fetching_since
        sample = StackSample(
            now, state.steps, state.iterations, state.samples, fetch_seconds, other_source=state.other_source
        )
        sample.signal, sample.is_device_busy = state.signal, now < state.device_busy_until
        if fetching_since:
            sample.fetch_seconds += max(now - fetching_since, 0)
            sample.is_fetching, sample.is_first_fetch = True, bool(state.is_first_fetch)
        if reader:
            self._ticks += 1
            thread = state.thread or reader.main_thread()
            sample.stack, sample.is_collecting = reader.stack_of(thread), reader.is_collecting()
            if sample.stack == ():
                # The thread that trained has ended, and the main thread has the rest of the run.
                sample.stack = reader.stack_of(thread := reader.main_thread())
            sample.counts_busy = not self._ticks % BUSY_TICKS and bool(
                self.record.loader and self.record.loader.workers
            )
            if address := state.iterator_counter_address:
                sample.iterator_seconds = reader.read_number(address) / 1e6
            may_wait = workers.may_wait_for_helpers if address else workers.is_waiting
            if sample.counts_busy or (sample.stack and may_wait(sample.stack)):
                sample.helpers = self.process.helper_stacks(thread)
        self._pending.append(sample)

    def end_interval(self, used: dict[Process, tuple[float, float, float]]) -> TracePlan | None:
        """`used` has each process's CPU seconds and bytes read and written in this interval."""
        self.take_sample()
        self._pending[-1].usage = self._measure(used)
        if self._ledger is None and not self._has_settled():
            if len(self._pending) <= MAX_PENDING:
                return None
            if self.state.iterations < SETTLING_STEPS:
                self._thin_out()
                return None
        if self._ledger is None:
            self._ledger, self._training_start = self._new_ledger(), self._find_training_start()
        self._classifier.uses_accelerator = bool(self.state.uses_accelerator)
        spans, self._pending = self._ledger.add(self._recounted(), self._training_start), []
        self._unlogged += [span for span in spans if not span.is_startup]
        plans = [self._planner.observe(span) for span in spans]
        return next(filter(None, plans), None)

    def request_trace(self, request: TraceRequest) -> None:
        state = self.state
        state.request_iteration, state.request_replaces = request.iteration, request.replaces
        state.request_step_s = request.step_s
        state.requests += 1

    def write(self, state: State) -> None:
        ledger, record = self._ledger, self.record
        if ledger is None:
            ledger = self._new_ledger()
            self._classifier.uses_accelerator = bool(self.state.uses_accelerator)
            ended = max((place + 1 for place, one in enumerate(self._pending) if one.usage), default=0)
            spans = ledger.add(self._recounted()[:ended], self._find_training_start())
            self._unlogged = [span for span in spans if not span.is_startup] if state != "running" else []
        record.state, record.trains = state, self.state.signal >= Signal.MARK or not record.is_whole_process
        record.steps = round(self.state.steps + self.state.earlier_steps)
        record.iterations = self.state.iterations
        record_writer.fill(record, ledger, self._locations, self.process.started)
        kept = self._classifier.code.accumulating_lines()[:MAX_LISTED]
        places = (self._locations.at(file, function, CodePosition(line)) for file, function, line in kept)
        record.accumulating = list(map(self._locations.describe, places))
        self._checks.write(is_last=state != "running")
        for source in {one.source for one in record.mistakes if one.source} - record.mistaken_lines.keys():
            if text := self._locations.text_at(source):
                record.mistaken_lines[source] = text
        folder = self._logdir / run_record.FOLDER / record.job
        name = f"process{self.process.pid}" if record.rank is None else f"rank{record.rank}.{self.process.pid}"
        path = folder / f"{name}{run_record.SUFFIX}"
        record_writer.replace_file(path, record)
        if self._path not in (None, path):
            self.discard()
        self._path = path
        if any(span.steps for span in self._unlogged):
            self._scalars = self._scalars or ScalarLog(folder / name)
            self._scalars.add(time.time(), record.steps, self._unlogged)
            self._unlogged = []
        # A long evaluation or a hang has no step to log at.
        del self._unlogged[:-MAX_PENDING]

    def discard(self) -> None:
        if self._path:
            self._path.unlink(missing_ok=True)
            self._path = None

    def _has_settled(self) -> bool:
        """Whether the signal that counts the steps is likely to stay."""
        state = self.state
        if state.expects_updates and state.signal < Signal.UPDATE:
            return state.signal == Signal.GRADIENT and state.iterations > PATIENCE_FOR_UPDATES
        is_training = state.signal >= Signal.GRADIENT or not self.record.is_whole_process
        return is_training and state.iterations >= SETTLING_STEPS

    def _recounted(self) -> list[StackSample]:
        """The pending samples, without the counts that were made by a weaker signal."""
        for sample in self._pending:
            if sample.signal < self.state.signal:
                sample.steps = sample.iterations = sample.examples = 0
        return self._pending

    def _new_ledger(self) -> Ledger:
        return Ledger(self._classifier, StackSample(self.process.started))

    def _find_training_start(self) -> float:
        state = self.state
        if not self.record.is_whole_process:
            return state.first_signal_at or time.monotonic()
        if state.first_fetch_at:
            return max(state.first_fetch_at, self.process.started + 1e-6)
        in_loop = (one.time for one in self._pending if one.stack and self._classifier.code.is_in_step_loop(one.stack))
        return min(next(in_loop, state.first_signal_at), state.first_signal_at) or time.monotonic()

    def _thin_out(self) -> None:
        older, self._pending = self._pending[: MAX_PENDING // 2], self._pending[MAX_PENDING // 2 :]
        self._pending[:0] = [one for place, one in enumerate(older) if place % 2]

    def _measure(self, used: dict[Process, tuple[float, float, float]]) -> ResourceUse:
        now, process = time.monotonic(), self.process
        seconds, self._measured_at = max(now - self._measured_at, 1e-3), now
        helpers = process.workers()
        own = [used.get(one, (0.0, 0.0, 0.0)) for one in (process, *helpers)]
        cpu_s, read_bytes, written_bytes = (max(sum(column), 0) for column in zip(*own, strict=True))
        usage = ResourceUse(
            cpu_cores=min(cpu_s / seconds, self._machine.cores),
            other_cpu_cores=self._machine.other_cores,
            cpu_wait=min(self._run_queue.update(self.state.native_thread or process.pid) / seconds, 1),
            memory_bytes=process.counters.memory_bytes,
            workers_memory_bytes=sum(one.counters.memory_bytes for one in helpers),
            available_bytes=self._machine.available_bytes,
            read_bytes_per_s=read_bytes / seconds,
            written_bytes_per_s=written_bytes / seconds,
        )
        if self.state.uses_accelerator:
            add_gpu_usage(usage, process.pid)
        self.record.peak_memory_bytes = max(self.record.peak_memory_bytes, int(process.counters.peak_memory_bytes()))
        return usage

    def _trace_saved(self, saved: messages.TraceSaved) -> None:
        def relative(path: str) -> str:
            return Path(path).relative_to(self._logdir).as_posix() if Path(path).is_relative_to(self._logdir) else ""

        traces = [one for one in self.record.traces if one.file != relative(saved.removed or "")]
        seconds = max(saved.ended - saved.started, 0)
        if file := relative(saved.path):
            start_s = max(saved.started - self.process.started, 0)
            traces.append(RecordedTrace(file, round(start_s, 4), round(seconds, 5), saved.first_step, saved.steps))
        self.record.traces = traces[-MAX_LISTED:]
        self._planner.trace_saved(Pace(seconds, saved.input_s, saved.steps), saved.ended)
