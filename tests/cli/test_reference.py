"""The reference lists every flag and every field of the report."""

import dataclasses
import re
from pathlib import Path

import pytest

from stepsight.cli import capture, demo, diagnose, diff, run
from stepsight.model import report
from stepsight.model.finding import Finding
from stepsight.report.difference import Change, Difference, RunDifference

ROOT = Path(__file__).parents[2]
REFERENCE = (ROOT / "docs/reference.md").read_text()
REPORTED = [kind for kind in vars(report).values() if dataclasses.is_dataclass(kind)]


@pytest.mark.parametrize("module", [capture, demo, diagnose, diff, run], ids=lambda module: module.command.name)
def test_every_flag_is_listed(module):
    usage = re.search(rf"^    stepsight {module.command.name} .*(\n     +.*)*", REFERENCE, re.MULTILINE)[0]
    flags = {flag for option in module.command.params for flag in option.opts if flag.startswith("--")}
    assert set(re.findall(r"--[\w-]+", usage)) == flags


@pytest.mark.parametrize(
    "kind", dict.fromkeys([*REPORTED, Finding, Change, Difference, RunDifference]), ids=lambda kind: kind.__name__
)
def test_every_field_is_listed(kind):
    row = re.search(rf"^\| {kind.__name__} \|.*", REFERENCE, re.MULTILINE)[0]
    assert [field.name for field in dataclasses.fields(kind) if f"`{field.name}`" not in row] == []
