"""examples/sweep, run small: the ranking while the runs are still writing, and once they have ended."""

import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from tensorboard.compat.proto.event_pb2 import Event

EXAMPLE = Path(__file__).parents[2] / "examples/sweep"


def best(*arguments: object) -> list[str]:
    command = [sys.executable, EXAMPLE / "best.py", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.splitlines()


@pytest.mark.framework_process
def test_the_best_run_is_found_during_and_after_the_sweep(tmp_path):
    # TensorBoard's writer would import TensorFlow, which takes longer than this sweep.
    script = "import runpy, sys; sys.modules['tensorflow'] = None; runpy.run_path(sys.argv.pop(1), run_name='__main__')"
    command = [sys.executable, "-c", script, EXAMPLE / "train.py", tmp_path, "--runs=12", "--epochs=4", "--pause=0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as sweep:
        assert sweep.stdout.readline() == "10 running, 2 queued\n"
        sweep.send_signal(signal.SIGSTOP)
        try:
            assert re.fullmatch(r"The best of 1[012] runs, by val/loss:", best(tmp_path)[0])
        finally:
            sweep.send_signal(signal.SIGCONT)
        sweep.communicate(timeout=120)
    assert sweep.returncode == 0

    losses = {run.name: validation_losses(run) for run in tmp_path.iterdir()}
    for flags, epochs in (((), 4), (("--until", 7), 2)):
        loss, run = min((np.nanmin(values[:epochs]), run) for run, values in losses.items())
        pattern = rf"{run}  {loss:.4f} at step \d+ of 15  lr=\S+ optimizer=(adam|sgd) width=\d+\.0"
        assert re.fullmatch(pattern, best(tmp_path, *flags)[1])


def validation_losses(run: Path) -> list[float]:
    """Reads the losses with protobuf's parser, independently of Stepsight."""
    [file] = run.glob("events*")
    data, losses = file.read_bytes(), []
    while data:
        end = 12 + int.from_bytes(data[:8], "little")
        values = Event.FromString(data[12:end]).summary.value
        losses += [value.simple_value for value in values if value.tag == "val/loss"]
        data = data[end + 4 :]
    return losses
