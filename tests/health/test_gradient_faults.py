"""Unusual gradients are measured correctly, and a failure in gradient logging never reaches a PyTorch loop."""

import math
import subprocess
import sys
import warnings

import numpy as np
import pytest

import stepsight

pytestmark = pytest.mark.filterwarnings("error:Stepsight")


@pytest.fixture
def torch():
    import torch

    return torch


def one_step(torch, folder, weight, gradient):
    model = torch.nn.Linear(2, 2, bias=False)
    model.weight = torch.nn.Parameter(weight)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.25)
    stepsight.log_gradients(model, optimizer, folder, every=1)
    model.weight.grad = gradient
    optimizer.step()
    return {tag.partition("/")[0]: curve.values[0] for tag, curve in stepsight.read(folder)["."].items()}


@pytest.mark.parametrize("kind", ["bfloat16", "float64", "transposed", "complex", "conjugate", "huge", "tiny"])
def test_kinds_of_dense_gradient(torch, tmp_path, kind):
    gradient, scale = torch.tensor([[3.0, 4], [0, 0]]), {"huge": 1e25, "tiny": 1e-25}.get(kind, 1)
    gradient = {
        "bfloat16": gradient.bfloat16(),
        "float64": gradient.double(),
        "transposed": gradient.T.contiguous().T,
        "complex": gradient * 1j,
        "conjugate": (gradient * 1j).conj(),
    }.get(kind, gradient * scale)
    logged = one_step(torch, tmp_path, torch.full((2, 2), scale, dtype=gradient.dtype), gradient)
    assert logged == pytest.approx({"grad_norm": 5 * scale, "update_ratio": 0.625, "dead_units": 0.5}, rel=1e-5, abs=0)


def test_a_sparse_gradient_with_an_entry_twice(torch, tmp_path):
    gradient = torch.sparse_coo_tensor([[0, 0, 0], [0, 0, 1]], [1.0, 2, 4], (2, 2), check_invariants=True)
    assert one_step(torch, tmp_path, torch.ones(2, 2), gradient) == {"grad_norm": 5, "update_ratio": 0.625}


def test_a_sparse_weight(torch, tmp_path):
    gradient = torch.tensor([[3.0, 4], [0, 0]]).to_sparse()
    assert one_step(torch, tmp_path, torch.eye(2).to_sparse(), gradient) == {"grad_norm": 5}


def test_a_gradient_that_is_not_finite_where_numpy_raises(torch, tmp_path):
    with np.errstate(all="raise"):
        assert one_step(torch, tmp_path, torch.ones(2, 2), torch.full((2, 2), math.inf))["grad_norm"] == math.inf


def test_only_what_the_optimiser_trains_counts(torch, tmp_path):
    """Nothing clears the gradients of a backbone that is in no optimiser, so they would seem to explode."""
    model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.LazyLinear(1, bias=False))
    optimizer = torch.optim.SGD(model[1].parameters(), lr=0.1)
    stepsight.log_gradients(model, optimizer, tmp_path, every=1)
    model(torch.ones(2)).sum().backward()
    optimizer.step()
    logged = stepsight.read(tmp_path)["."]
    assert {tag.partition("/")[2] for tag in logged} == {"total", "1.weight"}
    assert logged["grad_norm/total"].values == pytest.approx([float(model[1].weight.grad.norm())])


def test_an_optimiser_of_copies_logs_no_total_of_zero(torch, tmp_path):
    model = torch.nn.Linear(2, 2)
    optimizer = torch.optim.SGD([weight.detach().clone() for weight in model.parameters()], lr=0.1)
    stepsight.log_gradients(model, optimizer, tmp_path, every=1)
    with pytest.warns(UserWarning, match="has none for"):
        optimizer.step()
    assert not list(tmp_path.iterdir())


def test_a_step_that_loss_scaling_skips_is_not_logged(torch, tmp_path):
    model = torch.nn.Linear(1, 1, bias=False)
    optimizer, scaler = torch.optim.Adam(model.parameters(), fused=True), torch.amp.GradScaler("cpu")
    stepsight.log_gradients(model, optimizer, tmp_path, every=1)
    for x in (1e38, 5.0):
        optimizer.zero_grad()
        scaler.scale(model(torch.tensor([x])).sum()).backward()
        scaler.step(optimizer)
        scaler.update()
    assert stepsight.read(tmp_path)["."]["grad_norm/total"].values.tolist() == [5]


@pytest.mark.parametrize("action", ["always", "error"])
@pytest.mark.parametrize(
    "broken",
    [
        "ranks.Mailbox.join",
        "ranks.Mailbox.collect",
        "sharding.Weights.remember",
        "torch_optimizer._steps_taken",
        "torch_optimizer._sample",
        "torch_optimizer._norm",
        "shard_statistics.combine",
        "event_writer._record",
    ],
)
def test_a_failure_is_reported_once_and_training_goes_on(torch, tmp_path, monkeypatch, capsys, broken, action):
    def fail(*_, **__):
        raise MemoryError("none left")

    monkeypatch.setattr(f"stepsight.capture.gradients.{broken}", fail)
    model = torch.nn.Linear(1, 1, bias=False)
    model.weight.data, model.weight.grad = torch.zeros(1, 1), torch.ones(1, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=1)
    with warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings(action, "Stepsight")
        stepsight.log_gradients(model, optimizer, tmp_path, every=1)
        for _ in range(3):
            optimizer.step()
    assert model.weight.item() == -3
    assert (capsys.readouterr().err + "".join(str(warning.message) for warning in caught)).count("none left") == 1


WRITING = """
import os, resource, sys
from stepsight.capture.gradients.log import GradientLog

log = GradientLog(sys.argv[1], 1)

def write(step):
    with log.guard():
        log.write(step, step, [])

def write_in_a_child(*steps):
    if not os.fork():
        for step in steps:
            write(step)
        os._exit(0)
    os.wait()
"""


def logged_by(folder, script):
    result = subprocess.run(
        [sys.executable, "-c", WRITING + script, folder], capture_output=True, text=True, timeout=99
    )
    assert result.returncode == 0, result.stderr
    return stepsight.read(folder)["."]["grad_norm/total"].steps.tolist(), result.stderr.count("Warning: Stepsight")


def test_the_log_goes_on_after_a_write_that_ran_out_of_room(tmp_path):
    script = """
write(0)
room = resource.getrlimit(resource.RLIMIT_FSIZE)
resource.setrlimit(resource.RLIMIT_FSIZE, (next(log.folder.iterdir()).stat().st_size + 20, room[1]))
write(1), write(2)
resource.setrlimit(resource.RLIMIT_FSIZE, room)
write(3)
"""
    assert logged_by(tmp_path, script) == ([0, 3], 1)


def test_the_log_goes_on_after_its_folder_was_unusable(tmp_path):
    script = "log.folder.touch(), write(0), write(1), log.folder.unlink(), write(2)"
    assert logged_by(tmp_path / "logs", script) == ([2], 1)


def test_of_forked_processes_the_first_to_train_writes(tmp_path):
    assert logged_by(tmp_path / "parent", "write(0), write_in_a_child(1, 2), write(3)") == ([0, 3], 1)
    assert logged_by(tmp_path / "child", "write_in_a_child(0, 1), write_in_a_child(2, 3)") == ([0, 1], 1)
