"""Turns samples into seconds: by phase and stack for each interval, and by line and loader stage for the whole run."""

from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from stepsight.capture.monitor.phases import workers
from stepsight.capture.monitor.phases.classifier import (
    Classifier,
    Verdict,
    below_users_code,
    is_closing_iterator,
    is_exiting,
    marks_of,
)
from stepsight.capture.monitor.phases.sample import StackSample
from stepsight.capture.monitor.sampling import markers
from stepsight.capture.monitor.sampling.locations import Location, Stack
from stepsight.capture.monitor.timeline import Period, Timeline
from stepsight.model import run_record
from stepsight.model.run_record import Phase, ResourceUse

MAX_LINES, KEPT_FETCHES = 1000, 4
# A run is uneventful if it has trained for this long, and beside the framework's own work on the steps, no more than
# these shares went to fetching and to everything else.
UNEVENTFUL_S, LITTLE_INPUT, LITTLE_ELSE = 0.75, 0.15, 0.1
# TensorFlow times the fetches inside a graph, and a sample cannot see into them. They count for this much.
UNSEEN_INPUT_WEIGHT = 0.5


class LineKey(NamedTuple):
    phase: Phase
    location: Location | None
    library: str
    stage: str
    caller: Location | None
    in_worker: bool
    in_library: bool


@dataclass
class LineTotal:
    first_step: int
    last_step: int = -1
    steps: int = 0
    seconds: float = 0.0
    first_seconds: float = 0.0


@dataclass
class StageTotal:
    locations: Counter[Location] = field(default_factory=Counter)
    wait_s: float = 0.0
    busy_s: float = 0.0


class Ledger:
    def __init__(self, classifier: Classifier, start: StackSample) -> None:
        self.timeline = Timeline()
        self.lines: dict[LineKey, LineTotal] = {}
        self.stages: dict[str, StageTotal] = {}
        self._classifier, self._last = classifier, start
        self._sampled_s: dict[Phase, float] = defaultdict(float)
        self._compiled_at: tuple[int, Location | None] | None = None
        self._latest_fetches: deque[StackSample] = deque(maxlen=KEPT_FETCHES)
        self._has_seen_workers = False
        self._signal = 0
        self._plain_step_s = self._unseen_input_s = 0.0

    @property
    def is_uneventful(self) -> bool:
        """Whether the samples have next to nothing to tell apart, so that fewer will do."""
        training_s = sum(seconds for phase, seconds in self._sampled_s.items() if phase not in ("startup", "compile"))
        input_s = self._sampled_s.get("input", 0)
        else_s = training_s - input_s - self._plain_step_s
        input_s -= (1 - UNSEEN_INPUT_WEIGHT) * self._unseen_input_s
        return (
            training_s >= UNEVENTFUL_S and input_s <= LITTLE_INPUT * training_s and else_s <= LITTLE_ELSE * training_s
        )

    def add(self, samples: list[StackSample], training_start: float) -> list[Period]:
        """The last sample must end an interval. Returns the new intervals."""
        if samples and samples[-1].signal > self._signal:
            # What a weaker signal counted were no steps, but the batches of a long accumulation, for example.
            self._signal = samples[-1].signal
            self._last.steps = self._last.iterations = 0
            for span in self.timeline.spans:
                span.steps = span.iterations = 0
        for sample in samples:
            self._has_seen_workers = self._has_seen_workers or any(map(workers.is_loader_worker, sample.helpers or ()))
            if sample.time >= training_start:
                self._classifier.study(sample)
        spans: list[Period] = []
        run: list[StackSample] = []
        for sample in samples:
            if self._last.time < training_start <= sample.time:
                # Training began between two samples. Its fetches until then are charged with the next interval.
                before = run[-1] if run else self._last
                usage = next(one.usage for one in samples if one.usage and one.time >= sample.time)
                end = StackSample(training_start, 0, 0, 0, before.fetch_seconds, before.iterator_seconds, usage=usage)
                spans.append(self._startup(run, end))
                run = []
            run.append(sample)
            if sample.usage:
                spans.append(self._startup(run, sample) if sample.time < training_start else self._training(run))
                run = []
        spans = [span for span in spans if span.seconds > 1e-6]
        for span in spans:
            self.timeline.add(span)
        self._drop_smallest_lines()
        return spans

    def _startup(self, samples: list[StackSample], end: StackSample) -> Period:
        span = Period(self._last.time, end.time - self._last.time, usage=end.usage or ResourceUse())
        stacks = [sample.stack for sample in samples if sample.stack is not None] or [()]
        for stack in stacks:
            self._charge(span, Verdict("startup"), stack, span.seconds / len(stacks), 0)
        self._last = StackSample(end.time, 0, 0, 0, end.fetch_seconds, end.iterator_seconds)
        return span

    def _training(self, samples: list[StackSample]) -> Period:
        start, end = self._last, samples[-1]
        self._last = end
        span = Period(start.time, end.time - start.time, usage=end.usage or ResourceUse())
        span.steps, span.examples = max(end.steps - start.steps, 0), max(end.examples - start.examples, 0)
        span.iterations = max(end.iterations - start.iterations, 0)
        # The clock timed the fetches exactly. The samples only share out that time, and the rest.
        fetch_s = min(max(end.fetch_seconds - start.fetch_seconds, 0), span.seconds)
        in_graph_s = max(end.iterator_seconds - start.iterator_seconds - fetch_s, 0) if start.iterator_seconds else 0
        for is_fetching, seconds in ((True, fetch_s), (False, span.seconds - fetch_s)):
            group = [one for one in samples if one.stack is not None and one.is_fetching == is_fetching]
            if is_fetching:
                group = self._fetches(group, end.iterations) if seconds else group
            if not group and seconds:
                span.add("input" if is_fetching else self._usual_phase(), (), seconds)
                self._sampled_s["input"] += seconds * is_fetching
            if group:
                self._share(span, group, seconds / len(group), 0 if is_fetching else in_graph_s)
        if span.steps and span.seconds < fetch_s + 1e-6:
            # The last steps came before the first sample, which already found the interpreter exiting.
            until_sample_s = max(samples[0].time - start.time - fetch_s, 0)
            span.seconds += until_sample_s
            span.add(self._usual_phase(), (), until_sample_s)
        self._count_busy_workers(samples, span.seconds)
        return span

    def _fetches(self, sampled: list[StackSample], iterations: int) -> list[StackSample]:
        """The few samples of an uneventful run often miss its fetches. The latest ordinary ones then stand for them."""
        if not sampled and self.is_uneventful:
            return [replace(one, iterations=iterations) for one in self._latest_fetches]
        ordinary = [one for one in sampled if not (one.is_first_fetch or one.other_source)]
        self._latest_fetches.extend(one for one in ordinary if self._classifier.classify(one).phase == "input")
        return sampled

    def _usual_phase(self) -> Phase:
        """For time outside the fetches in which no sample fell."""
        candidates: tuple[Phase, ...] = ("step", "host")
        return max(candidates, key=self._sampled_s.__getitem__)

    def _share(self, span: Period, samples: list[StackSample], seconds: float, in_graph_s: float) -> None:
        judged = [(sample, self._verdict(sample)) for sample in samples]
        waits = self._waits_in_graph(judged, in_graph_s / seconds) if in_graph_s and seconds else {}
        for sample, verdict in judged:
            assert sample.stack is not None
            if is_exiting(sample.stack):
                span.seconds -= seconds
                continue
            waited = seconds * waits.get(id(sample), 0.0)
            if waited:
                self._charge_sample(
                    span, sample, verdict if verdict.phase == "evaluation" else Verdict("input"), waited
                )
            if workers.is_waiting(sample.stack):
                self._charge_sample(span, sample, verdict, seconds - waited)
            elif seconds > waited:
                self._charge(span, verdict, sample.stack, seconds - waited, sample.iterations, sample.is_first_fetch)

    def _verdict(self, sample: StackSample) -> Verdict:
        """TensorFlow optimises and compiles a graph in its first call, where no Python frame shows it."""
        verdict, stack = self._classifier.classify(sample), sample.stack or ()
        if verdict.phase in ("compile", "step") and marks_of(stack) & markers.GRAPH_CALL:
            call = sample.iterations, next(one for one in stack if one.marks & markers.GRAPH_CALL)
            if verdict.phase == "compile":
                self._compiled_at = call
            elif self._compiled_at and self._compiled_at[0] == sample.iterations:
                return Verdict("compile")
        return verdict

    @staticmethod
    def _waits_in_graph(judged: list[tuple[StackSample, Verdict]], count: float) -> dict[int, float]:
        """For each sample inside a graph, the share that was a wait for a batch. `count` samples' worth of them was.

        TensorFlow gives only the total. Samples in which a Python callback was running get it first.
        """
        in_graph = [one for one, _ in judged if one.stack and marks_of(one.stack) & markers.GRAPH_CALL]
        with_callback = [one for one in in_graph if workers.awaited(one.stack or (), one.helpers or [])]
        shares: dict[int, float] = {}
        for group in (with_callback, in_graph):
            if group := [one for one in group if id(one) not in shares]:
                share = min(count / len(group), 1.0)
                shares |= dict.fromkeys(map(id, group), share)
                count = max(count - share * len(group), 0)
        return shares

    def _charge_sample(self, span: Period, sample: StackSample, verdict: Verdict, seconds: float) -> None:
        """The training thread was waiting, so the time goes to the lines that its helpers were running."""
        stack, step = sample.stack or (), sample.iterations
        helpers = workers.awaited(stack, sample.helpers or [])
        for helper in helpers:
            phase = self._classifier.classify_stack(helper).phase
            # Keras waits for the device, and runs callbacks, on a thread of its own.
            own = Verdict(phase) if verdict.phase == "host" and phase in ("step", "checkpoint") else verdict
            self._charge(span, own, stack, seconds / len(helpers), step, sample.is_first_fetch, helper)
        if not helpers:
            self._charge(span, verdict, stack, seconds, step, sample.is_first_fetch)

    def _charge(
        self,
        span: Period,
        verdict: Verdict,
        stack: Stack,
        seconds: float,
        step: int,
        is_first_fetch: bool = False,
        helper: Stack = (),
    ) -> None:
        phase = verdict.phase
        span.add(phase, stack + helper, seconds)
        if verdict.is_overhead:
            span.overhead_s += seconds
            return
        self._sampled_s[phase] += seconds
        is_first_fetch &= phase == "input"
        stage = workers.stage_of(helper or stack) if phase == "input" else None
        if not helper and stage and stage.name == run_record.HAND_OVER and workers.is_waiting(stack):
            if not self._has_seen_workers:
                # Workers whose stacks cannot be read may be doing anything.
                stage = None
            elif is_first_fetch:
                stage = workers.LoaderPart(run_record.WORKER_START)
        # A spawned worker runs the script's imports, which are no line to change.
        in_worker = stage != workers.LoaderPart(run_record.WORKER_START) and any(one.is_user for one in helper)
        shown = helper if in_worker else stack
        below = below_users_code(shown)
        key = LineKey(
            phase,
            shown[-len(below) - 1] if len(below) < len(shown) else None,
            library=_library_name(verdict.entry or _working_library(below)),
            stage=stage.name if stage else run_record.FIRST_BATCH if is_first_fetch else _kind_of_work(phase, shown),
            caller=self._classifier.code.branch_point(stack) if phase == "evaluation" and not verdict.entry else None,
            in_worker=in_worker,
            in_library=bool(marks_of(below) & (markers.LIBRARY_LOOP | markers.INPUT | markers.GRAPH_CALL)),
        )
        self._plain_step_s += seconds * (phase == "step" and not key.stage)
        self._unseen_input_s += seconds * bool(phase == "input" and not helper and marks_of(below) & markers.GRAPH_CALL)
        total = self.lines.setdefault(key, LineTotal(step))
        total.seconds += seconds
        total.first_seconds += seconds * (step == total.first_step)
        total.steps, total.last_step = total.steps + (step != total.last_step), step
        if stage:
            self._stage_total(stage, seconds).wait_s += seconds
            self.stages[stage.name].busy_s += seconds * (not helper and not workers.is_waiting(stack))

    def _count_busy_workers(self, samples: list[StackSample], seconds: float) -> None:
        fair = [sample.helpers or [] for sample in samples if sample.counts_busy and not sample.other_source]
        for helper in (helper for helpers in fair for helper in helpers if workers.is_working(helper)):
            if marks_of(helper) & markers.WORKER and (stage := workers.stage_of(helper)):
                self._stage_total(stage, seconds / len(fair)).busy_s += seconds / len(fair)

    def _stage_total(self, stage: workers.LoaderPart, seconds: float) -> StageTotal:
        total = self.stages.setdefault(stage.name, StageTotal())
        if stage.location:
            total.locations[stage.location] += 1 + int(1000 * seconds)
        return total

    def _drop_smallest_lines(self) -> None:
        if len(self.lines) > MAX_LINES:
            self.lines = dict(sorted(self.lines.items(), key=lambda item: -item[1].seconds)[: MAX_LINES // 2])


def _working_library(frames: Stack) -> Location | None:
    """Under a library's loop, the logger that it has called, if any."""
    loggers = (one for one in frames if one.marks & markers.LOGGING)
    return next(loggers, None) if marks_of(frames) & markers.LIBRARY_LOOP else None


def _library_name(location: Location | None) -> str:
    if location is None or location.module is None:
        return ""
    return f"{location.module.partition('/')[0].removesuffix('.py')}.{location.function.rpartition('.')[2]}"


def _kind_of_work(phase: Phase, stack: Stack) -> str:
    """Work with advice of its own. Inside the step, what is plainly not the framework's can still be a slow line."""
    if phase == "input" and stack and is_closing_iterator(stack):
        return run_record.CLOSING
    if phase == "input" and any(one.function.endswith("OwnedIterator.__init__") for one in stack):
        return run_record.OPENING
    below = below_users_code(stack) if phase == "step" else stack
    if len(below) == len(stack):
        return ""
    if marks_of(stack) & markers.NEEDS_JIT:
        return run_record.EAGER
    if marks_of(below) & markers.DETECTS_ANOMALIES:
        return run_record.ANOMALY_DETECTION
    if marks_of(below) & markers.NEEDS_GRAPH and not marks_of(stack) & (markers.GRAPH_CALL | markers.READS_DEVICE):
        return run_record.TF_EAGER
    if marks_of(below) & markers.INDEXES:
        return run_record.INDEXING
    if marks_of(below) & markers.TRAVERSES:
        return run_record.TRAVERSAL
    marks = below[0].marks if below else stack[-1].marks
    return run_record.PYTHON if marks & markers.PLAIN_PYTHON and not marks_of(below) & markers.STEP else ""
