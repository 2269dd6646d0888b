"""Hyperparameters for tests: from the real writers, and as records made with TensorBoard's own function."""

import subprocess
import sys
from pathlib import Path

import pytest
from runs.events import START, event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams.summary_v2 import hparams_pb


@pytest.fixture(scope="session")
def real_hparams(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """What write_real_hparams.py writes. Several folders of tests import this fixture, and share one copy."""
    folder = tmp_path_factory.getbasetemp() / "real-hparams"
    if not folder.exists():
        unfinished = tmp_path_factory.mktemp("writing")
        command = [sys.executable, "-P", Path(__file__).with_name("write_real_hparams.py"), unfinished]
        done = subprocess.run(command, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stderr
        unfinished.rename(folder)
    return folder


def hparams(values: dict[str, object], *, at: float = START) -> bytes:
    return event(0, *Summary.FromString(hparams_pb(values).SerializeToString()).value, at=at)
