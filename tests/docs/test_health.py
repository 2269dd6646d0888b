"""The examples of health.md, run as written."""

import math
import subprocess

import pytest
from board.launching import eventually, running
from manual import blocks, commands
from runs.events import scalar, write

import stepsight

WITH_KERAS, IN_A_LOOP = blocks("health.md", "python")[0].splitlines()


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_commands(tmp_path):
    write(tmp_path / "logs/run", b"".join(scalar(step, 0.9**step if step < 50 else math.nan) for step in range(99)))
    look, gate, serve = commands("health.md")
    for command, status in ((look, 0), (gate, 1)):
        done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
        assert (done.returncode, "first NaN at step 50" in done.stdout) == (status, True)
    with running(*serve, "--port=0") as dashboard:
        eventually(lambda: [finding["rule"] for finding in dashboard.get("_api/health")["findings"]], ["non-finite"])


def assert_the_listed_tags_are_logged(run, layer):
    wanted = {"grad_norm/total", *(f"{kind}/{layer}" for kind in ("grad_norm", "update_ratio", "dead_units"))}
    assert {tag: series.steps.tolist() for tag, series in stepsight.read("logs")[run].items()} == {
        tag: [0, 100] for tag in wanted
    }


@pytest.mark.filterwarnings("ignore:`shuffle=True` was passed")
def test_gradients_with_keras():
    import keras
    import tensorflow as tf

    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(2, name="fc")])
    model.compile("sgd", "mse")
    ds = tf.data.Dataset.from_tensors((tf.ones((1, 2)), tf.ones((1, 2)))).repeat(102)
    exec(WITH_KERAS, {"stepsight": stepsight, "model": model, "ds": ds})
    assert_the_listed_tags_are_logged("run/train", "fc/kernel")


def test_gradients_in_a_loop():
    import torch

    model = torch.nn.Sequential(torch.nn.Linear(2, 2))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    exec(IN_A_LOOP, {"stepsight": stepsight, "model": model, "optimizer": optimizer})
    for _ in range(102):
        model(torch.ones(2)).sum().backward()
        optimizer.step()
    assert_the_listed_tags_are_logged("run", "0.weight")
