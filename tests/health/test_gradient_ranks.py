"""Gradient logging in a real job of four ranks, where RANK is not set. `train_on_ranks.py` has the cases."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import stepsight

pytestmark = pytest.mark.framework_process
STRATEGIES = ("FULL_SHARD", "SHARD_GRAD_OP", "NO_SHARD", "HYBRID_SHARD", "_HYBRID_SHARD_ZERO2")
COMPLETE = [
    *(f"fsdp1-{strategy}-{original}" for strategy in STRATEGIES for original in (True, False)),
    *("ddp", "fsdp1-nested", "fsdp1-nested-flat", "fsdp2", "fsdp2-hybrid"),
    *("tensor-parallel", "tensor-parallel-twice", "fsdp2-and-tensor-parallel"),
    *("inside_the_wrapper", "inside_the_flat_wrapper", "closure", "evaluation_before_the_step", "own_folders"),
    *("before_the_group", "only_rank_0_replicated", "all_ranks_again"),
]


class Job:
    def __init__(self, folder):
        self.folder = folder
        self._ranks = [json.loads(file.read_text()) for file in sorted(folder.glob("*.json"))]
        self.expected = self._ranks[0]["expected"]

    def logged(self, case):
        (_,) = (self.folder / case).iterdir()
        curves = stepsight.read(self.folder / case)["."]
        return {tag.replace("module.", ""): curve.values.tolist() for tag, curve in curves.items()}

    def said(self, case):
        return [message for rank in self._ranks for message in rank["said"].get(case, ())]


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    command = [sys.executable, Path(__file__).with_name("train_on_ranks.py"), folder]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True) as process:
        try:
            errors = process.communicate(timeout=400)[1]
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            raise
    assert process.returncode == 0, errors
    return Job(folder)


@pytest.mark.parametrize("case", COMPLETE)
def test_the_log_is_that_of_a_single_process(job, case):
    assert job.said(case) == []
    assert job.logged(case) == {tag: pytest.approx(values, rel=1e-3, abs=1e-6) for tag, values in job.expected.items()}


@pytest.mark.parametrize("case", ["fsdp1-HYBRID_SHARD-False", "fsdp2-and-tensor-parallel"])
def test_a_histogram_has_every_shard_once(job, case):
    histogram = EventAccumulator(str(job.folder / case)).Reload().Histograms("gradients/up.weight")[-1].histogram_value
    assert histogram.num == 7 * 12
    assert histogram.sum_squares == pytest.approx(job.expected["grad_norm/up.weight"][-1] ** 2, rel=1e-3)


@pytest.mark.parametrize("case", ["no_gradient_on_some_ranks", "unsummed"])
def test_uneven_gradients(job, case):
    assert job.logged(case)["grad_norm/weight"] == pytest.approx([4] * 3)
    assert job.logged(case)["grad_norm/total"] == pytest.approx([5] * 3)


@pytest.mark.parametrize(
    ("case", "why", "layers"),
    [
        ("unsummed_and_large", "not yet summed", {"other"}),
        ("fsdp1_and_tensor_parallel", "tensor-parallel", {"stem.weight", "head.weight"}),
    ],
)
def test_a_weight_that_cannot_be_measured_is_left_out_and_so_is_the_total(job, case, why, layers):
    (message,) = job.said(case)
    assert why in message
    assert {tag.partition("/")[2] for tag in job.logged(case)} == layers


def test_a_rank_that_stops_logging_stops_no_training(job):
    (message,) = job.said("one_rank_stops_logging")
    assert "sent nothing" in message
    assert job.logged("one_rank_stops_logging")["grad_norm/total"] == pytest.approx(job.expected["grad_norm/total"][:1])


def test_one_rank_alone_logs_only_the_layers_that_it_holds_whole(job):
    (message,) = job.said("only_rank_0_sharded")
    assert "Call log_gradients on every rank" in message
    logged = job.logged("only_rank_0_sharded")
    assert logged == {tag: pytest.approx(values, rel=1e-3) for tag, values in job.expected.items() if "stem" in tag}


def test_other_ranks_write_nothing(job):
    assert not (job.folder / "only_rank_3_sharded").exists()
    assert [folder.name for folder in job.folder.glob("own_folders*")] == ["own_folders"]
