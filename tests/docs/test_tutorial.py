import shutil
import subprocess

import pytest
from manual import DOCS, commands
from real_captures import decodes_images

import stepsight


@pytest.mark.framework_process
def test_the_tutorial_runs_as_written(tmp_path):
    pytest.importorskip("tensorflow")
    folder = shutil.copytree(DOCS.parent / "examples/jpeg_classifier", tmp_path / "example")
    output = ""
    for command in commands("tutorial.md"):
        # The capture ends in the second epoch, so a third would only take time.
        words = [*command, "--epochs=2"] if command[1] == "run" else command
        done = subprocess.run(words, cwd=folder, capture_output=True, text=True, timeout=300, check=False)
        assert done.returncode == 0, done.stderr
        output += " ".join(done.stdout.split())
    assert "Cache in memory, per element, after map in `image_dataset_from_directory` (train.py:13)" in output
    after, before = stepsight.diagnose(folder / "logs").profiles
    # This stage causes about ten times the wait of any other, which a busy machine does not reverse.
    assert (before.bottleneck.name, before.bottleneck.source) == ("image_dataset_from_directory", "train.py:13")
    (cached,) = (stage for stage in after.pipeline if stage.name == "image_dataset_from_directory")
    assert (cached.source, cached.python) == ("train.py:13", False)
    assert [decodes_images(folder / "logs" / run) for run in ("before", "after")] == [True, False]
