"""Which steps `stepsight run` traces in unedited scripts, and how it shares the profiler with them."""

import threading
import time

import jax
import pytest
import tensorflow as tf
import torch
from capture.watching import result_of, run_script, watched
from torch.utils.data import DataLoader

import stepsight
from stepsight.capture.tracing.session import Session

WEIGHT = torch.ones(1, requires_grad=True)
SKIPPING = """
import torch

model, batches = torch.nn.Linear(8, 8), iter(torch.utils.data.DataLoader([torch.ones(8)] * 5 + [None, torch.ones(8)]))
for _ in range(7):
    try:
        model(next(batches)).sum().backward()
    except TypeError:
        print("skipped")
"""
ACCUMULATING = """
import time, torch

model, batches = torch.nn.Linear(8, 8), iter(torch.utils.data.DataLoader(torch.ones(200, 8)))
for _ in range(9):
    for batch in [next(batches) for _ in range(12)]:
        model(batch).sum().backward()
    time.sleep(0.1)
"""
TORCH = """
import torch

model = torch.nn.Linear(8, 8)
for number, batch in enumerate(torch.utils.data.DataLoader(torch.ones(12, 8))):
    model(batch).sum().backward()
"""
TF_LOOP = """
import time, tensorflow as tf

def decode(x):
    time.sleep(DELAY)
    return x

rows = tf.data.Dataset.from_tensor_slices(tf.ones((72, 8)))
rows = rows.map(lambda x: tf.ensure_shape(tf.numpy_function(decode, [x], tf.float32), [8]))
rows = rows.batch(8).map(lambda x: (x, x[:, :1]))
mean = sum(tf.reduce_mean(x) for x in tf.data.Dataset.range(20))
weights = tf.Variable(tf.ones((8, 1)))

@tf.function
def step(x, y):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(x @ weights - y)
    weights.assign_sub(tape.gradient(loss, weights))

for number, (x, y) in enumerate(rows):
    step(x, y)
"""
JAX_WITH_ITS_PROFILER = """
import jax, torch

for number, batch in enumerate(torch.utils.data.DataLoader(torch.ones(12, 8))):
    total = jax.numpy.sum(batch.numpy())
    if number == 5:
        with jax.profiler.trace("theirs"):
            total += 1
"""


def only_profile(folder):
    (profile,) = stepsight.diagnose(folder / "logs").profiles
    return profile


def train(batches):
    for batch in batches:
        (WEIGHT * batch).backward()


@pytest.mark.usefixtures("ahead_of_other_workers")
@pytest.mark.parametrize("update", ["pass", "optimizer.step()"], ids=["by hand", "optimiser"])
def test_batches_that_are_fetched_together_make_one_step(tmp_path, update):
    script = ACCUMULATING + f"    {update}"
    if update != "pass":
        script = script.replace(
            "for _ in range(9)", "optimizer = torch.optim.SGD(model.parameters())\nfor _ in range(9)"
        )
    run_script(tmp_path, script, torch)
    profile = only_profile(tmp_path)
    assert (profile.steps, profile.verdict, profile.pipeline[0].elements) == (5, "host", 12)
    assert [step.number for step in profile.per_step] == [3, 4, 5, 6, 7]
    assert min(step.ms for step in profile.per_step) >= 100


@pytest.mark.usefixtures("ahead_of_other_workers")
def test_a_loop_over_tf_data(tmp_path):
    run_script(tmp_path, TF_LOOP.replace("DELAY", "0.01"), tf)
    profile = only_profile(tmp_path)
    assert (profile.steps, profile.bottleneck.name, profile.bottleneck.source) == (5, "decode", "train.py:9")


def test_a_bad_batch_that_the_script_skips_is_not_called_the_end_of_the_data(tmp_path, capsys):
    run_script(tmp_path, SKIPPING, torch)
    assert capsys.readouterr().out == "skipped\n"
    assert result_of(tmp_path).problems == ["The data source failed early: only 2 of 5 steps were captured."]


@pytest.mark.parametrize(
    ("script", "frameworks"),
    [
        (
            TORCH + "    if number == 5:\n        with torch.profiler.profile() as theirs:\n            model(batch)\n"
            "        assert theirs.key_averages()",
            [torch],
        ),
        (
            TF_LOOP.replace("DELAY", "0")
            + "    if number == 5:\n        with tf.profiler.experimental.Profile('theirs'):\n            step(x, y)",
            [tf],
        ),
        (TORCH + "    with torch.autograd.profiler.emit_itt(number == 5):\n        model(batch)", [torch]),
        (JAX_WITH_ITS_PROFILER, [jax, torch]),
    ],
    ids=["torch", "tensorflow", "torch's markers", "jax"],
)
def test_a_trace_ends_when_the_script_starts_its_own_profiler(tmp_path, script, frameworks):
    run_script(tmp_path, script, *frameworks)
    (problem,) = result_of(tmp_path).problems
    assert "profiler of its own" in problem
    assert only_profile(tmp_path).steps == 3


def test_a_look_at_a_few_batches_does_not_leave_the_profiler_on(tmp_path):
    with watched(tmp_path, torch, warmup=1, steps=2):
        kept = iter(DataLoader(range(9)))
        assert (int(next(kept)), int(next(kept)), bool(Session.recording_now)) == (0, 1, True)
        train(DataLoader(range(120)))
    result = result_of(tmp_path)
    assert (list(result.traces.values()), result.is_idle) == ([2], False)


def test_a_break_ends_a_later_trace_of_the_same_iterator(tmp_path):
    with watched(tmp_path, torch) as clock:
        for batch in DataLoader(range(99)):
            train([batch])
            # This is how the monitor asks for another trace.
            clock.state.requests += int(batch) == 10
            if batch == 15:
                assert Session.recording_now
                break
    assert list(result_of(tmp_path).traces.values()) == [5, 3]


def test_the_profiler_stops_on_its_own_thread_when_training_moves_to_another(tmp_path):
    def train_on_a_thread(batches):
        thread = threading.Thread(target=train, args=[batches])
        thread.start()
        thread.join()

    with watched(tmp_path, torch):
        batches = iter(DataLoader(range(9)))
        # Computing with PyTorch makes it the framework to trace with.
        first = [(next(batches) * WEIGHT).detach() for _ in range(5)]
        assert torch.autograd._profiler_enabled()
        train_on_a_thread(first)
        next(batches)
        assert not torch.autograd._profiler_enabled()


def test_a_trace_is_saved_by_its_own_thread_when_that_ends_in_the_middle(tmp_path):
    trained, may_end = threading.Event(), threading.Event()
    thread = threading.Thread(target=lambda: (train(range(6)), trained.set(), may_end.wait(60)))
    with watched(tmp_path, torch):
        thread.start()
        trained.wait(60)
        # PyTorch crashes if another thread saves the trace, as the main one would at exit.
        Session.recording_now.close("The program ended")
        may_end.set()
        thread.join()
    assert only_profile(tmp_path).steps == 3
    assert result_of(tmp_path).problems == ["The training thread ended early: only 3 of 5 steps were captured."]


def test_at_exit_a_daemon_thread_gets_to_save_its_trace(tmp_path):
    is_traced = threading.Event()

    def loop():
        with stepsight.Profiler(tmp_path / "logs", warmup=0, steps=10, framework="torch") as profiler:
            for step in range(3):
                with profiler.step():
                    (WEIGHT * 2).sum().backward()
                    while step == 1 and not Session.recording_now.endings.is_exiting:
                        is_traced.set()

    thread = threading.Thread(target=loop, daemon=True)
    with pytest.warns(UserWarning, match="The program ended early: only 2 of 10"):
        thread.start()
        is_traced.wait(60)
        Session.recording_now.endings.program_ends(Session.recording_now)
        steps = only_profile(tmp_path).steps
        thread.join()
    assert steps == 2


def test_what_follows_the_loop_is_not_part_of_its_last_step(tmp_path):
    with watched(tmp_path, torch):
        batches = iter(DataLoader(range(20)))
        train(next(batches) for _ in range(6))
        time.sleep(2)
        Session.recording_now.endings.program_ends(Session.recording_now)
    assert [step.ms < 2000 for step in only_profile(tmp_path).per_step] == [True, True]
