"""Real optimisers on a layer whose gradient is (3, 4) for one unit, and zero for the other, which is dead."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import stepsight


def assert_logged(run, layer):
    assert run["grad_norm/total"].steps.tolist() == [0, 5, 10]
    assert run["grad_norm/total"].values == pytest.approx([5, 5, 5])
    assert run[f"grad_norm/{layer}"].values == pytest.approx([5, 5, 5])
    assert run[f"dead_units/{layer}"].values.tolist() == [0.5] * 3
    assert run[f"update_ratio/{layer}"].values[0] == pytest.approx(0.01 * 5 / 2, rel=1e-3)


@pytest.mark.framework_process
@pytest.mark.parametrize(("backend", "runs"), [("tensorflow", 4), ("jax", 1)])
def test_keras(tmp_path, backend, runs):
    command = [sys.executable, Path(__file__).with_name("log_keras_gradients.py"), tmp_path / "logs"]
    environment = os.environ | {"KERAS_BACKEND": backend}
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    assert result.stderr.count("training goes on. OSError") == 3
    logged = stepsight.read(tmp_path / "logs")
    assert len(logged) == runs
    for run in logged.values():
        assert_logged(run, "fc/kernel")


def torch_optimizer(kind, weights):
    import torch

    class Derived(torch.optim.SGD):
        def step(self, closure=None):
            return super().step(closure)

    optimizer = torch.optim.SGD(weights, lr=0.01)
    if kind == "accelerate":
        import accelerate

        return accelerate.Accelerator(cpu=True).prepare(optimizer)
    if kind == "fabric":
        import lightning_fabric

        return lightning_fabric.Fabric(accelerator="cpu").setup_optimizers(optimizer)
    return Derived(optimizer.param_groups) if kind == "derived" else optimizer


@pytest.mark.parametrize("kind", ["plain", "closure", "derived", "accelerate", "fabric"])
def test_pytorch_and_that_tensorboard_reads_it(tmp_path, kind):
    import torch

    model = torch.nn.Sequential(torch.nn.Linear(2, 2, bias=False), torch.nn.ReLU())
    model[0].weight.data = torch.tensor([[1.0, 1], [-1, -1]])
    optimizer = torch_optimizer(kind, model.parameters())
    logger = stepsight.log_gradients(model, optimizer, tmp_path, every=5)

    def backward():
        optimizer.zero_grad()
        model(torch.tensor([3.0, 4])).sum().backward()

    for step in range(20):
        if step == 14:
            logger.close()
        optimizer.step(backward if kind == "closure" else backward())
    assert_logged(stepsight.read(tmp_path)["."], "0.weight")
    histogram = EventAccumulator(str(tmp_path)).Reload().Histograms("gradients/0.weight")[0].histogram_value
    assert (histogram.min, histogram.max, histogram.sum, sum(histogram.bucket)) == (0, 4, 7, 4)


def test_logging_changes_neither_a_models_state_nor_how_often_it_compiles(tmp_path):
    import torch

    def trained(*, logged):
        torch.manual_seed(0)
        torch.compiler.reset()
        model = torch.nn.utils.parametrizations.spectral_norm(torch.nn.Linear(8, 8))
        optimizer = torch.optim.Adam(model.parameters(), lr=0.1)
        if logged:
            stepsight.log_gradients(model, optimizer, tmp_path, every=2)
        step = torch.compile(lambda: optimizer.step(), backend="eager")
        for number in range(6):
            model(torch.randn(8)).sum().backward()
            with torch.compiler.set_stance("fail_on_recompile" if number > 1 else "default"):
                step()
        return [value.tolist() for value in model.state_dict().values()]

    assert trained(logged=True) == trained(logged=False)
    assert stepsight.read(tmp_path)["."]["grad_norm/total"].steps.tolist() == [0, 2, 4]


def test_bad_arguments_are_named(tmp_path):
    with pytest.raises(stepsight.StepsightError, match="`every`"):
        stepsight.log_gradients(None, None, tmp_path, every=0)
    with pytest.raises(stepsight.StepsightError, match="not str"):
        stepsight.log_gradients(None, "adam", tmp_path)
