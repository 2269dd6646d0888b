"""A new rewrite or lint rule is one module: nothing else has to be edited for it to run."""

import sys

import pytest
from data.helpers import Dataset, checked_plan

from stepsight import data
from stepsight.data import rewrites
from stepsight.data.lints import linting, rules
from stepsight.data.optimiser import planning

REWRITE = """
from stepsight.data.drafting.rewrite import Rewrite

def rewrite(draft):
    for skip in draft.each(lambda stage: stage.kind == "Skip" and stage.setting("count") == 0):
        draft.replace(skip, skip.input)
        draft.accept("drop-skip", skip, f"drop {skip}", "it skips nothing")

REWRITE = Rewrite(id="drop-skip", order=55, apply=rewrite)
"""
RULE = """
from stepsight.data.lints.rule import Violation, rule

@rule("idle-skip", order=5)
def idle_skip(context):
    for skip in context.stages("Skip"):
        if skip.setting("count") == 0:
            yield Violation("info", skip, f"{skip} skips nothing", "Remove it")
"""


@pytest.fixture
def drop_in(tmp_path, monkeypatch):
    packages = []

    def add_module(package, text):
        (tmp_path / "dropped_in.py").write_text(text)
        monkeypatch.setattr(package, "__path__", [*package.__path__, str(tmp_path)])
        packages.append(package)

    yield add_module
    for package in packages:
        del sys.modules[f"{package.__name__}.dropped_in"], package.dropped_in


def build():
    return Dataset.range(9).skip(0).batch(2)


def test_a_dropped_in_rewrite_runs_at_its_place_in_the_order(drop_in, eager):
    drop_in(rewrites, REWRITE)
    assert "shorten drop-skip parallel-map" in " ".join(rewrite.id for rewrite in planning.all_rewrites())
    plan = checked_plan(build)
    assert [change.rewrite for change in plan.changes][:2] == ["drop-skip", "prefetch"]
    assert "skip" not in plan.code


def test_a_dropped_in_lint_rule_reports_under_its_id(drop_in):
    assert data.lint(build()) == []
    drop_in(rules, RULE)
    assert linting.all_rules()[0].id == "idle-skip"
    (finding,) = data.lint(build())
    assert (finding.rule, finding.severity, finding.advice) == ("idle-skip", "info", "Remove it.")


@pytest.mark.parametrize("declared", [planning.all_rewrites, linting.all_rules])
def test_no_two_share_an_id_or_a_place(declared):
    assert len({one.id for one in declared()}) == len({one.order for one in declared()}) == len(declared())
