"""What the monitor keeps over a long run, and when it asks for another trace."""

import random

import msgspec
import pytest

import stepsight
from stepsight.capture.monitor import record_writer, scalars
from stepsight.capture.monitor.phases.classifier import Classifier
from stepsight.capture.monitor.phases.ledger import Ledger
from stepsight.capture.monitor.phases.sample import StackSample
from stepsight.capture.monitor.sampling.locations import CodePosition, Locations
from stepsight.capture.monitor.timeline import Period
from stepsight.capture.monitor.trace_planner import Pace, TracePlanner
from stepsight.capture.steps.shared_state import Signal
from stepsight.model import run_record
from stepsight.model.run_record import ResourceUse, RunRecord


def span(start, step_s, input_share=0.0):
    made = Period(start, 1.0, ResourceUse(), steps=1 / step_s, iterations=round(1 / step_s))
    made.add("input", (), input_share)
    made.add("step", (), 1 - input_share)
    return made


def test_a_week_of_ever_new_stacks_fits_a_small_record_and_loses_no_second():
    rng, locations, ledger = random.Random(0), Locations(), Ledger(Classifier(), StackSample(0))
    for interval in range(1, 1009):
        lines = ([1, rng.randrange(3000), rng.randrange(3000)] for _ in range(6))
        stacks = [tuple(locations.at("/work/train.py", "<module>", CodePosition(n)) for n in line) for line in lines]
        samples = [StackSample(600 * interval, steps=1000 * interval, iterations=interval, stack=one) for one in stacks]
        samples[-1].usage = ResourceUse(memory_bytes=interval)
        ledger.add(samples, training_start=0)
    record = RunRecord(format=1, job="job")
    record_writer.fill(record, ledger, locations, 0)
    assert len(msgspec.json.encode(record)) < 1_000_000
    assert (len(record.intervals), len(ledger.lines) <= 1000) == (160, True)
    assert (record.seconds, sum(one.steps for one in record.intervals)) == (7 * 86400, 1_008_000)
    assert sum(sum(one.phases_s.values()) for one in record.intervals) == pytest.approx(record.seconds)


def test_the_batches_of_a_long_accumulation_are_no_steps_once_an_update_comes():
    ledger = Ledger(Classifier(), StackSample(0))
    counts = [(Signal.GRADIENT, 70), (Signal.GRADIENT, 90), (Signal.UPDATE, 1), (Signal.UPDATE, 3)]
    for second, (signal, steps) in enumerate(counts, 1):
        ledger.add([StackSample(second, steps, steps, signal=signal, usage=ResourceUse())], training_start=0)
    assert [one.steps for one in ledger.timeline.spans] == [0, 0, 1, 2]


def test_the_scalars_are_thinned_out_and_keep_both_ends(tmp_path, monkeypatch):
    monkeypatch.setattr(scalars, "MAX_POINTS", 32)
    log = scalars.ScalarLog(tmp_path)
    for step in range(1, 201):
        log.add(1e9 + step, step, [span(step, 0.01)])
    series = stepsight.read(tmp_path)["."]["speed/step_ms"]
    assert (series.steps[0], series.steps[-1], len(series.steps) < 32, set(series.values)) == (1, 200, True, {10})
    assert len(list(tmp_path.iterdir())) == 1


@pytest.mark.parametrize(
    ("traced_s", "paces", "expected"),
    [
        pytest.param(0.05, [0.05] * 60, [], id="steady"),
        pytest.param(0.05, [0.05] * 20 + [0.5] + [0.05] * 20, [], id="one stall"),
        pytest.param(0.001, [0.1] * 60, [True], id="the first trace lived off a buffer"),
        pytest.param(0.1, [0.1] * 30 + [0.02] * 60, [False], id="a cache has filled"),
    ],
)
def test_another_trace_is_taken_only_for_a_lasting_change(traced_s, paces, expected):
    planner, replaces = TracePlanner(), []
    planner.trace_saved(Pace(5 * traced_s, 0, 5), 0)
    for second, step_s in enumerate(paces):
        if plan := planner.observe(span(second, step_s)):
            replaces.append(plan.replaces)
            planner.trace_saved(Pace(5 * step_s, 0, 5), second + 1)
    assert replaces == expected


@pytest.mark.parametrize(("share_when_traced", "retraces"), [(0.0, True), (0.4, False)])
def test_a_trace_that_missed_a_wait_inside_the_graph_is_taken_again(share_when_traced, retraces):
    """Under Keras's `fit` the tracer times no wait, and the pace need not change when a prefetch buffer drains."""
    planner = TracePlanner()
    planner.observe(span(0, 0.2, share_when_traced))
    planner.trace_saved(Pace(1.0, 0, 5), 1)
    assert any(planner.observe(span(second, 0.2, 0.4)) for second in range(1, 20)) == retraces


MODULE_CALL = "torch/nn/modules/module.py", "Module._call_impl"
LAYER_CALL, TF_OP = ("keras/src/layers/layer.py", "Layer.__call__"), ("tensorflow/python/ops/math_ops.py", "matmul")
GRAPH_CALL = "tensorflow/python/eager/polymorphic_function/polymorphic_function.py", "Function.__call__"


@pytest.mark.parametrize(
    ("below", "stage"),
    [
        ([MODULE_CALL], ""),
        ([MODULE_CALL, ("torch/fx/traceback.py", "format_stack")], run_record.ANOMALY_DETECTION),
        ([LAYER_CALL, TF_OP], run_record.TF_EAGER),
        ([GRAPH_CALL, TF_OP], ""),
        ([("jax/_src/array.py", "ArrayImpl.__getitem__")], run_record.INDEXING),
        ([("tensorflow/python/data/ops/iterator_ops.py", "OwnedIterator.__init__")], run_record.OPENING),
    ],
)
def test_a_line_is_kept_apart_by_the_kind_of_work_below_it(below, stage):
    locations, ledger = Locations(), Ledger(Classifier(), StackSample(0))
    frames = [("/work/train.py", "<module>"), *((f"/site-packages/{file}", function) for file, function in below)]
    stack = tuple(locations.at(file, function, CodePosition(1)) for file, function in frames)
    ledger.add([StackSample(1, 1, 1, stack=stack, usage=ResourceUse())], training_start=0)
    assert [key.stage for key in ledger.lines] == [stage]


@pytest.mark.parametrize(
    ("seconds", "other", "other_count", "fetch_share", "expected"),
    [
        (2, [("torch/serialization.py", "save")], 1, 0.1, True),
        (0.5, [], 0, 0, False),
        (2, [("torch/serialization.py", "save")], 5, 0, False),
        (2, [MODULE_CALL, ("torch/fx/traceback.py", "format_stack")], 5, 0, False),
        (2, [], 0, 0.3, False),
    ],
    ids=["steps", "too short", "checkpoints", "slow work inside the step", "input"],
)
def test_a_run_is_sampled_less_only_while_it_has_nothing_to_explain(seconds, other, other_count, fetch_share, expected):
    locations, ledger = Locations(), Ledger(Classifier(), StackSample(0))
    samples = []
    for below in [other] * other_count + [[MODULE_CALL]] * (20 - other_count):
        frames = [("/work/train.py", "<module>"), *((f"/site-packages/{file}", function) for file, function in below)]
        stack = tuple(locations.at(file, function, CodePosition(1)) for file, function in frames)
        samples.append(StackSample(seconds, 1, 1, fetch_seconds=fetch_share * seconds, stack=stack))
    samples[-1].usage = ResourceUse()
    ledger.add(samples, training_start=0)
    assert ledger.is_uneventful == expected


def stack_below_script(locations, *below):
    frames = [("/work/train.py", "<module>"), *((f"/site-packages/{file}", function) for file, function in below)]
    return tuple(locations.at(file, function, CodePosition(1)) for file, function in frames)


@pytest.mark.parametrize(("share", "expected"), [(0.2, True), (0.4, False)])
def test_fetches_inside_a_graph_need_fewer_samples(share, expected):
    stack, ledger = (
        stack_below_script(Locations(), GRAPH_CALL),
        Ledger(Classifier(), StackSample(0, iterator_seconds=1)),
    )
    ledger.add([StackSample(2, 1, 1, iterator_seconds=1 + 2 * share, stack=stack, usage=ResourceUse())], 0)
    assert ledger.timeline.spans[0].phases_s["input"] == pytest.approx(2 * share)
    assert ledger.is_uneventful == expected


def test_steps_that_no_sample_saw_before_the_exit_keep_their_time():
    ledger = Ledger(Classifier(), StackSample(0))
    samples = [StackSample(0.1, 40, 40, stack=()), StackSample(0.25, 40, 40, stack=(), usage=ResourceUse())]
    (span,) = ledger.add(samples, training_start=0)
    assert (span.steps, span.seconds, span.phases_s) == (40, pytest.approx(0.1), {"step": pytest.approx(0.1)})


def test_fetches_that_sparse_samples_miss_keep_their_line():
    locations, ledger = Locations(), Ledger(Classifier(), StackSample(0))
    step = stack_below_script(locations, MODULE_CALL)
    fetch = stack_below_script(locations, ("torch/utils/data/dataloader.py", "_BaseDataLoaderIter.__next__"))
    samples = [StackSample(0.5, 1, 1, stack=fetch, is_fetching=True)]
    samples += [
        StackSample(n, 9 * n, 9 * n, fetch_seconds=n / 8, stack=step, usage=ResourceUse()) for n in (1, 2, 3, 4)
    ]
    ledger.add(samples, training_start=0)
    [total] = [total for key, total in ledger.lines.items() if key.phase == "input"]
    assert (total.seconds, total.steps) == (pytest.approx(4 / 8), 4)
