"""What every capture promises the loop around it, however that goes on or ends."""

import contextlib
import time
from collections.abc import Iterator

import jax
import pytest
import torch
from capture.loops import Rows, arrays, is_torch_profiling, jax_step, loader, torch_step

import stepsight
from stepsight.capture.tracing.recorders import TorchRecorder
from stepsight.report.wording import verdict_sentence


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
