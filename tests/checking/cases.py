"""Runs a script of cases, plainly or under `stepsight run`, and gathers what each case left."""

import ast
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import msgspec

from stepsight.mistakes.causes import causes_first
from stepsight.model.run_record import RunRecord

CASES = Path(__file__).with_name("pytorch_cases")
ENVIRONMENT = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "STEPSIGHT_DEBUG": "1"}
RUN = ("-m", "stepsight", "run", "--logdir", "logs")
WATCHED = (*RUN, "--warmup", "1000000")
# The first trace comes when it does by default, among the passes that the checks follow. No other is taken.
TRACED = (*RUN, "--warmup", "3")


class Outcome(NamedTuple):
    digest: str
    record: RunRecord | None

    @property
    def warnings(self):
        assert self.record.checks_failure is None
        return [one for one in causes_first(self.record.mistakes, self.record.symptoms) if one.severity != "info"]


def names_in(script):
    return re.findall(r"^def case_(\w+)", (CASES / script).read_text(), re.MULTILINE)


def run_cases(script, folder, launcher=TRACED, names=()):
    command = [sys.executable, *launcher, str(CASES / script), *names]
    done = subprocess.run(
        command, cwd=folder, env=os.environ | ENVIRONMENT, capture_output=True, text=True, timeout=900
    )
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
    outcomes = {}
    for told in (json.loads(line) for line in done.stdout.splitlines() if line.startswith('{"case"')):
        file = next(folder.glob(f"logs/stepsight/*/process{told['pid']}.stepsight-run"), None)
        outcomes[told["case"]] = Outcome(
            told["digest"], file and msgspec.json.decode(file.read_bytes(), type=RunRecord)
        )
    return outcomes


def planted(script, case):
    """The rule and the line of the comment `# rule` inside the case, or `# rule: case` outside it."""
    text = (CASES / script).read_text()
    function = next(one for one in ast.parse(text).body if getattr(one, "name", "") == f"case_{case}")
    for number, line in enumerate(text.splitlines(), 1):
        found = re.search(r"  # ([a-z]+(?:-[a-z]+)+)(?:: (\w+))?$", line)
        if found and (found[2] == case or (not found[2] and function.lineno <= number <= function.end_lineno)):
            return found[1], f"{script}:{number}"
    raise LookupError(case)
