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
        words = ["2" if word == "10" else word for word in command]
        if "--optimize" in words:
            # Two epochs are too short for the run to settle, and this trace must show the second.
            words[2:2] = ["--warmup", "27"]
        done = subprocess.run(words, cwd=folder, capture_output=True, text=True, timeout=300, check=False)
        assert done.returncode == 0, done.stderr
        output += " ".join(done.stdout.split())
    assert "Cache in memory, per element, after map in `image_dataset_from_directory` (train.py:13)" in output
    (after,), report = stepsight.diagnose(folder / "logs/after").profiles, stepsight.diagnose(folder / "logs/before")
    before = report.profiles[-1]
    assert next(one.source for one in report.findings if one.rule == "input-wait") == "train.py:13"
    assert (report.runs[0].steps, "over the whole run" in output) == (48, True)
    # This stage causes about ten times the wait of any other, which a busy machine does not reverse.
    assert (before.bottleneck.name, before.bottleneck.source) == ("image_dataset_from_directory", "train.py:13")
    (cached,) = (stage for stage in after.pipeline if stage.name == "image_dataset_from_directory")
    assert (cached.source, cached.python) == ("train.py:13", False)
    assert [decodes_images(folder / "logs" / run) for run in ("before", "after")] == [True, False]
