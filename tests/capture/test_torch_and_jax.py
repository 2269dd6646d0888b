"""Real captures with planted causes, against times measured in the loop."""

import functools
import json
import multiprocessing
import os
import time

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tensorflow as tf
import torch
from capture.loops import Rows, arrays, jax_step, loader, torch_step
from made_traces import rules

import stepsight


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
