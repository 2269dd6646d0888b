"""The script's own names tell whether its loss must fall."""

import subprocess
import sys

import pytest

from stepsight.checking import curves


@pytest.mark.parametrize(
    ("line", "tag"),
    [
        ("state, r, done = env.step(a)", curves.OBJECTIVE),
        ("self.train_envs.step(a)", curves.OBJECTIVE),
        ("agent.actor(x)", curves.OBJECTIVE),
        ("optimizer.step(factor, os.environ)", curves.LOSS),
    ],
)
def test_an_agent_is_known_without_its_libraries(tmp_path, line, tag):
    script = tmp_path / "train.py"
    script.write_text(f"from stepsight.checking.loss_kinds import *\ndef loop():\n    {line}\nprint(inspect_script())")
    assert subprocess.check_output([sys.executable, script], cwd=tmp_path, text=True).strip() == tag
