import shutil
import subprocess

import pytest
from manual import DOCS, commands

import stepsight


def test_the_tutorial_runs_as_written(tmp_path):
    pytest.importorskip("tensorflow")
    folder = shutil.copytree(DOCS.parent / "examples/jpeg_classifier", tmp_path / "example")
    output = ""
    for command in commands("tutorial.md"):
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300, check=False)
        assert done.returncode == 0, done.stderr
        output += " ".join(done.stdout.split())
    assert "Cache in memory, per element, after map in `image_dataset_from_directory` (train.py:13)" in output
    after, before = stepsight.diagnose(folder / "logs").profiles
    assert (before.bottleneck.name, before.bottleneck.source) == ("image_dataset_from_directory", "train.py:13")
    (cached,) = (stage for stage in after.pipeline if stage.name == "image_dataset_from_directory")
    assert (cached.source, cached.python) == ("train.py:13", False)
    assert cached.busy_ms < before.bottleneck.busy_ms / 2
