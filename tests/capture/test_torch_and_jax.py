"""Real captures with planted causes, against times measured in the loop; and what every capture promises."""

import contextlib
import functools
import json
import multiprocessing
import os
import time
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tensorflow as tf
import torch
from made_traces import rules

import stepsight
from stepsight.capture.tracing.recorders import TorchRecorder
from stepsight.report.wording import verdict_sentence


class Rows(torch.utils.data.Dataset):
    def __init__(self, delay=0.0, count=256):
        self.delay, self.count = delay, count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        time.sleep(self.delay)
        return torch.ones(8)


def loader(delay=0.0, count=256, **options):
    return torch.utils.data.DataLoader(Rows(delay, count), 4, **options)


def torch_step(width=8):
    layer = torch.nn.Linear(width, width)
    return lambda _: layer(torch.ones(width, width)).square().mean().backward()


def jax_step(width=8, wait=True):
    state = [jnp.eye(width)]
    update = jax.jit(lambda w: w - jax.grad(lambda w: jnp.tanh(w @ w).mean())(w))

    def step(_):
        state[0] = update(state[0])
        return wait and state[0].block_until_ready()

    return step


def arrays(delay=0.0):
    while True:
        time.sleep(delay)
        yield np.ones(8)


def capture(folder, batches, step):
    marks = []
    for _, batch in zip(range(8), stepsight.profile(batches, folder), strict=False):
        fetched = time.perf_counter()
        step(batch)
        marks.append((fetched, time.perf_counter()))
    total = marks[7][1] - marks[2][1]
    return (
        stepsight.diagnose(folder),
        200 * total,
        100 * sum(marks[n][0] - marks[n - 1][1] for n in range(3, 8)) / total,
    )


def is_torch_profiling():
    return torch.autograd._profiler_enabled()


@pytest.mark.parametrize(
    ("batches", "step", "framework", "verdict", "warned"),
    [
        (lambda: loader(0.02), torch_step, "pytorch", "input", {"input-wait"}),
        (loader, lambda: torch_step(1200), "pytorch", "compute", set()),
        (lambda: arrays(0.08), torch_step, "pytorch", "input", {"input-wait"}),
        (lambda: tf.data.Dataset.range(99), lambda: torch_step(1200), "pytorch", "compute", set()),
        (lambda: arrays(0.08), jax_step, "jax", "input", {"input-wait"}),
        (arrays, lambda: jax_step(1024), "jax", "compute", set()),
        (lambda: loader(0.02), jax_step, "jax", "input", {"input-wait"}),
    ],
)
def test_the_framework_and_the_cause_are_found(tmp_path, batches, step, framework, verdict, warned):
    report, step_ms, input_percent = capture(tmp_path, batches(), step())
    (profile,) = report.profiles
    assert (profile.framework, profile.steps, profile.verdict) == (framework, 5, verdict)
    assert rules(report) - {"step-outlier"} == warned
    assert profile.step_ms == pytest.approx(step_ms, rel=0.1)
    assert profile.percent["input"] == pytest.approx(input_percent, abs=5)


def test_jax_arrays_that_are_freed_in_a_step_do_not_make_it_a_jax_step(tmp_path):
    leftovers, step = [jnp.ones(2) for _ in range(8)], torch_step()
    report, _, _ = capture(tmp_path, loader(), lambda batch: (leftovers.pop(), step(batch)))
    assert report.profiles[0].framework == "pytorch"


@pytest.mark.parametrize(("workers", "advice"), [(0, "Give it `num_workers`"), (1, "Raise `num_workers`")])
def test_a_data_loader_is_named_with_its_datasets_line(tmp_path, workers, advice):
    report, _, _ = capture(tmp_path, loader(0.02, num_workers=workers), torch_step())
    stage = report.profiles[0].bottleneck
    assert (stage.kind, stage.name) == ("DataLoader", "Rows")
    assert stage.source.endswith(f":{Rows.__getitem__.__code__.co_firstlineno}")
    assert advice in report.findings[0].advice


class Stream(torch.utils.data.IterableDataset):
    """It works only between steps, so its workers cannot get ahead of a loop that a busy machine holds up."""

    def __init__(self):
        self.is_between_steps = multiprocessing.Event()
        self.is_between_steps.set()

    def __iter__(self):
        for _ in range(36):
            self.is_between_steps.wait()
            time.sleep(0.05)
            yield torch.ones(8)


class SizedStream(Stream):
    def __len__(self):
        return 36


@pytest.mark.usefixtures("ahead_of_other_workers")
@pytest.mark.filterwarnings("error:stepsight", "error:Length of IterableDataset")
@pytest.mark.parametrize(("kind", "workers"), [(Stream, 0), (Stream, 1), (SizedStream, 2)])
def test_a_stream_is_captured_and_gets_no_workers_that_would_repeat_it(tmp_path, kind, workers):
    # A deeper buffer would fill while the profiler starts, and could feed all the captured steps.
    stream, step, batches = kind(), torch_step(), 0
    source = torch.utils.data.DataLoader(stream, 4, num_workers=workers, prefetch_factor=1 if workers else None)
    for batch in stepsight.profile(source, tmp_path):
        stream.is_between_steps.clear()
        step(batch)
        batches += 1
        stream.is_between_steps.set()
    assert batches == 9 * max(workers, 1)
    assert source._IterableDataset_len_called is None
    report = stepsight.diagnose(tmp_path)
    advice = [finding.advice for finding in report.findings if "num_workers" in finding.advice]
    assert advice, report
    assert all("get_worker_info" in one.partition("num_workers")[0] for one in advice)


@pytest.mark.parametrize(("module", "version"), [(torch, "2.2.2+cu121"), (jax, "0.4.30"), (tf, "2.15.1")])
def test_a_framework_that_is_too_old_gets_one_sentence(tmp_path, monkeypatch, module, version):
    monkeypatch.setattr(module, "__version__", version)
    with pytest.warns(UserWarning, match="or newer, and this is .* so training goes on") as caught:
        assert list(stepsight.profile(range(20), tmp_path, framework=module.__name__)) == list(range(20))
    assert (len(caught), list(tmp_path.iterdir())) == (1, [])


class OtherRows(Rows):
    pass


@pytest.mark.parametrize("make_step", [torch_step, jax_step])
@pytest.mark.parametrize("marking", ["profile", "Profiler"])
@pytest.mark.parametrize("slow", ["Rows", "OtherRows"])
def test_of_two_loaders_the_fast_one_is_never_blamed(tmp_path, slow, marking, make_step):
    first, second = (
        torch.utils.data.DataLoader(kind(0.015 * (kind.__name__ == slow), 36), 4) for kind in (Rows, OtherRows)
    )
    step, methods = make_step(), dict(vars(torch.utils.data.dataloader._BaseDataLoaderIter))
    if marking == "profile":
        for pair in zip(stepsight.profile(first, tmp_path), second, strict=True):
            step(pair)
    else:
        with stepsight.Profiler(tmp_path) as profiler:
            pairs = zip(first, second, strict=True)
            for _ in range(8):
                with profiler.step():
                    step(next(pairs))
    (profile,) = stepsight.diagnose(tmp_path).profiles
    assert (profile.verdict, profile.bottleneck and profile.bottleneck.name) == ("input", slow)
    assert vars(torch.utils.data.dataloader._BaseDataLoaderIter) == methods


@pytest.mark.parametrize(("delay", "is_hidden"), [(0.1, True), (0, False)])
def test_steps_that_live_off_a_data_loaders_prefetched_batches(tmp_path, delay, is_hidden):
    step = torch_step()
    for number, batch in enumerate(stepsight.profile(loader(delay, num_workers=2, prefetch_factor=4), tmp_path)):
        # As if the first step compiled, which gives the workers time to fill their queue.
        time.sleep(0.02 if number else 20 * delay)
        step(batch)
        if number == 8:
            break
    report = stepsight.diagnose(tmp_path)
    hidden = [finding for finding in report.findings if "live off a prefetch buffer" in finding.evidence]
    assert [(finding.rule, finding.severity) for finding in hidden] == [("buffer-fill", "warning")] * is_hidden
    for finding in hidden:
        assert 100 < report.profiles[0].step_ms + finding.max_saving_ms < 400
        assert "num_workers" in finding.advice


def least_ms(run):
    """Half of what the work takes with all cores to itself. No load on the machine makes it faster than that."""
    run()
    started = time.process_time()
    run()
    return 500 * (time.process_time() - started) / len(os.sched_getaffinity(0))


def test_jax_work_that_was_queued_ahead_is_counted(tmp_path):
    least = least_ms(functools.partial(jax_step(1024), None))
    report, _, _ = capture(tmp_path, arrays(0.001), jax_step(1024, wait=False))
    (profile,) = report.profiles
    assert (profile.verdict, rules(report) - {"step-outlier"}) == ("compute", set())
    # Each step holds its own run of the program, though the loop asked for all five almost at once.
    assert min(step.ms for step in profile.per_step) > least
    assert profile.ops[0].calls == 1


def test_the_last_step_before_the_profiler_is_timed_without_its_fetch(tmp_path):
    step, pauses, own_ms = torch_step(), iter([0.2, 0.02, *[0] * 6]), []

    def timed_step(batch):
        started = time.perf_counter()
        step(batch)
        time.sleep(next(pauses))
        own_ms.append(1000 * (time.perf_counter() - started))

    capture(tmp_path, arrays(0.08), timed_step)
    (notes,) = tmp_path.glob("*.stepsight.json")
    assert own_ms[1] <= json.loads(notes.read_text())["plain_body_ms"] < own_ms[1] + 80


def test_jax_recompiling(tmp_path):
    sizes, step = iter(range(1, 99)), jax.jit(lambda x: jnp.tanh(x).sum())
    kept = []
    report, _, _ = capture(tmp_path, arrays(), lambda _: kept.append(step(np.ones(next(sizes)))))
    assert (report.profiles[0].verdict, report.findings[0].rule) == ("compile", "retracing")


def test_a_plain_jax_trace_of_a_for_loop_shows_its_generator(tmp_path):
    def batches():
        yield from arrays(0.04)

    step = jax_step()
    step(None)
    with jax.profiler.trace(tmp_path):
        for _, batch in zip(range(5), batches(), strict=False):
            step(batch)
    (profile,) = stepsight.diagnose(tmp_path).profiles
    assert (profile.steps, profile.steps_inferred, profile.verdict) == (5, True, "input")


def test_a_plain_jax_trace_of_a_loop_that_never_waits_has_even_steps(tmp_path):
    weights, update = jnp.eye(768), jax.jit(lambda w: w - jax.grad(lambda w: jnp.tanh(w @ w).mean())(w))
    least = least_ms(lambda: update(weights).block_until_ready())
    with jax.profiler.trace(tmp_path):
        for _ in range(5):
            weights = update(weights)
        weights.block_until_ready()
    (profile,) = stepsight.diagnose(tmp_path).profiles
    assert (profile.steps, profile.steps_inferred, profile.verdict) == (5, True, "compute")
    assert min(step.ms for step in profile.per_step) > least


def test_it_keeps_the_data_and_captures_once(tmp_path, capsys):
    source = loader(count=48)
    batches, step = stepsight.profile(source, tmp_path), torch_step()
    assert (len(batches), batches.dataset) == (12, source.dataset)
    profiling = [(step(batch), is_torch_profiling())[1] for _ in range(2) for batch in batches]
    assert profiling == [False] * 2 + [True] * 6 + [False, True] + [False] * 14
    assert (batches.capture.steps, batches.capture.bytes) == (5, batches.capture.path.stat().st_size)
    assert len(list(tmp_path.iterdir())) == 3
    assert "captured 5 steps" in capsys.readouterr().err


def test_a_break_leaves_the_users_generator_open(tmp_path):
    numbers = (number for number in range(20))
    for number in stepsight.profile(numbers, tmp_path, framework="torch"):
        if number == 10:
            break
    assert next(numbers) == 11


@pytest.mark.filterwarnings("ignore:stepsight. The data source failed early")
@pytest.mark.parametrize(("bad", "steps"), [(0, 5), (2, 5), (5, 2), (9, 5)])
@pytest.mark.parametrize("wrapping", ["loader", "iterator"])
def test_a_loop_that_skips_a_bad_batch_gets_all_the_others(tmp_path, wrapping, bad, steps):
    source = torch.utils.data.DataLoader([None if row == bad else row for row in range(12)])
    watched = stepsight.profile(source if wrapping == "loader" else iter(source), tmp_path, framework="torch")
    batches, seen = iter(watched) if wrapping == "loader" else watched, []
    for _ in range(12):
        with contextlib.suppress(TypeError):
            seen.append(int(next(batches)))
    assert (seen, next(batches, None)) == ([row for row in range(12) if row != bad], None)
    assert (watched.capture.steps, is_torch_profiling()) == (steps, False)


def test_it_is_an_iterator_only_if_the_source_is(tmp_path):
    assert not isinstance(stepsight.profile(loader(), tmp_path), Iterator)
    numbers = stepsight.profile(iter(range(21)), tmp_path, framework="torch")
    assert [next(numbers), *((number, next(numbers)) for number in numbers)] == [
        0,
        *((number, number + 1) for number in range(1, 21, 2)),
    ]
    assert numbers.capture.steps == 5


@pytest.mark.parametrize("leaving", [None, ValueError, KeyboardInterrupt])
def test_the_profiler_stops_however_the_loop_ends(tmp_path, leaving):
    def train():
        for number, _ in enumerate(stepsight.profile(loader(), tmp_path, framework="torch")):
            if number == 4 and leaving:
                raise leaving
            if number == 4:
                break

    with pytest.warns(UserWarning, match="only 2 of 5 steps"):
        try:
            train()
        except BaseException as error:
            assert (type(error), is_torch_profiling()) == (leaving, False)
    assert not is_torch_profiling()
    assert stepsight.diagnose(tmp_path).profiles[0].steps == 2


def test_a_step_is_kept_however_much_longer_the_others_took(tmp_path):
    """A busy machine does this to short steps."""
    for number, _ in enumerate(stepsight.profile(loader(), tmp_path, steps=2, framework="torch")):
        time.sleep(0.5 * (number == 3))
    assert stepsight.diagnose(tmp_path).profiles[0].steps == 2


@pytest.mark.parametrize("make_step", [torch_step, jax_step])
def test_a_marked_step_that_finds_no_data_is_not_a_step(tmp_path, make_step):
    step, batches = make_step(), iter(loader(count=20))
    warned = pytest.warns(UserWarning, match="The data ended early: only 2 of 5")
    with warned, stepsight.Profiler(tmp_path) as profiler, contextlib.suppress(StopIteration):
        while True:
            with profiler.step():
                step(next(batches))
    assert (profiler.capture.steps, stepsight.diagnose(tmp_path).profiles[0].steps) == (2, 2)


def test_the_sampler_behind_an_iterator_is_not_asked_for_its_length(tmp_path):
    """Counting its batches may draw random numbers."""
    asked = []

    class Sampler(list):
        def __len__(self):
            asked.append(True)
            return 20

    batches = stepsight.profile(iter(torch.utils.data.DataLoader(Rows(), sampler=Sampler(range(20)))), tmp_path)
    step = torch_step()
    for batch in batches:
        step(batch)
    assert (batches.capture.steps, asked) == (5, [])


def sorted_noise():
    while True:
        yield torch.randn(500, 500).sort()[0]


def augmented():
    for batch in loader():
        time.sleep(0.05)
        yield batch


@pytest.mark.parametrize(
    ("batches", "is_doubted"),
    [(lambda: arrays(0.05), True), (sorted_noise, True), (augmented, True), (lambda: iter(loader()), False)],
)
def test_profiler_says_when_it_cannot_see_the_loading(tmp_path, batches, is_doubted):
    step, batches = torch_step(400), batches()
    with stepsight.Profiler(tmp_path) as profiler:
        for _ in range(8):
            with profiler.step():
                step(next(batches))
    report = stepsight.diagnose(tmp_path)
    assert ("may include making the batches" in verdict_sentence(report.profiles[0], [])) == is_doubted
    assert not is_doubted or not any("not waiting for data" in finding.evidence for finding in report.findings)


@pytest.mark.parametrize("count", [0, 2, 3])
def test_too_little_data_is_an_error_or_a_warning(tmp_path, count):
    with pytest.raises(stepsight.StepsightError, match=f"after {count} steps, so nothing was captured"):
        list(stepsight.profile(range(count), tmp_path, framework="torch"))
    with pytest.warns(UserWarning, match="nothing was captured"):
        assert list(stepsight.profile(range(count), tmp_path, strict=False, framework="torch")) == list(range(count))
    assert (is_torch_profiling(), list(tmp_path.iterdir())) == (False, [])


def test_the_fetch_that_finds_no_data_is_not_a_step(tmp_path):
    with pytest.warns(UserWarning, match="only 2 of 5"):
        list(stepsight.profile(loader(0.002, count=20), tmp_path, framework="torch"))
    assert stepsight.diagnose(tmp_path).profiles[0].steps == 2


def test_an_older_trace_cannot_pass_for_a_failed_capture(tmp_path, monkeypatch):
    list(stepsight.profile(range(9), tmp_path, framework="torch"))
    before = sorted(tmp_path.iterdir())
    monkeypatch.setattr(TorchRecorder, "stop", lambda self: self._profiler.stop())
    with pytest.raises(stepsight.StepsightError, match="wrote no trace"):
        list(stepsight.profile(range(9), tmp_path, framework="torch"))
    assert sorted(tmp_path.iterdir()) == before


@pytest.mark.parametrize("framework", ["torch", "jax"])
def test_a_running_profiler_is_named(tmp_path, framework):
    theirs = torch.profiler.profile() if framework == "torch" else jax.profiler.trace(tmp_path / "theirs")
    with theirs, pytest.raises(stepsight.StepsightError, match="profiler is already running"):
        list(stepsight.profile(range(9), tmp_path, framework=framework))


def test_more_than_ten_steps_are_captured_with_a_warning(tmp_path):
    with pytest.warns(UserWarning, match="More than 10"):
        batches = stepsight.profile(range(20), tmp_path, steps=11, framework="torch")
    list(batches)
    assert batches.capture.steps == 11


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"steps": 0}, "steps must be"),
        ({"warmup": 1.5}, "warmup must be"),
        ({"framework": "caffe"}, "framework must be"),
        ({"logdir": "gs://bucket/logs"}, "give a local folder"),
        ({"logdir": __file__}, "is not a folder"),
    ],
)
def test_bad_options_fail_before_training(tmp_path, options, cause):
    with pytest.raises(stepsight.StepsightError, match=cause):
        stepsight.profile(range(9), **{"logdir": tmp_path} | options)


def test_explicit_steps_stop_on_an_exception(tmp_path):
    step, batches = torch_step(), iter(loader(0.01))
    with (
        pytest.raises(ZeroDivisionError),
        pytest.warns(UserWarning, match="only 3"),
        stepsight.Profiler(tmp_path) as profiler,
    ):
        for number in range(9):
            with profiler.step():
                step((next(batches), 1 / (5 - number)))
    assert not is_torch_profiling()
    assert stepsight.diagnose(tmp_path).profiles[0].bottleneck.kind == "DataLoader"
