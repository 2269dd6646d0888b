import subprocess
import sys

import pytest
from click.testing import CliRunner

from stepsight import StepsightError
from stepsight.cli.pipeline import command

SCRIPT = """import tensorflow as tf
print("loading")

def leaky():
    ds = tf.data.Dataset.range(50).map(lambda x: x * 2).shuffle(50)
    return ds.skip(10).batch(8)

def needs(path): ...
def pair(): return leaky(), leaky()
def broken(): return {}["key"]
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    (tmp_path / "feeding.py").write_text(SCRIPT)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])
    yield lambda *arguments: CliRunner().invoke(command, arguments, catch_exceptions=False)
    sys.modules.pop("feeding", None)


@pytest.mark.framework_process
def test_lint_from_a_shell(run):
    arguments = [sys.executable, "-m", "stepsight", "pipeline", "lint", "feeding.py:leaky", "--fail-on", "error"]
    done = subprocess.run(arguments, capture_output=True, text=True, timeout=120)
    assert done.returncode == 1
    assert done.stdout.startswith("feeding.py:6: error [split-after-shuffle]")
    assert "loading" in done.stderr


def test_bench_and_plan(run):
    assert "10 batches, 80 examples" in run("bench", "feeding.py:leaky", "--epochs", "2").output
    assert "2 MB of the budget is left" in run("plan", "feeding.py:leaky", "--memory-budget", "2MB").output
    assert run("plan", "feeding.py:leaky", "--memory-budget", "lots").exit_code == 2


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("feeding.py", "name the function"),
        ("missing.py:leaky", "not a file"),
        ("feeding.py:leeky", "its functions are leaky, needs"),
        ("feeding.py:needs", "without arguments"),
        ("feeding.py:pair", "gave tuple"),
        ("feeding.py:broken", "failed at feeding.py:10: KeyError"),
    ],
)
def test_a_bad_target_is_explained(run, target, message):
    with pytest.raises(StepsightError, match=message):
        run("lint", target)
