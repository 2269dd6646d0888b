import inspect
import re
from pathlib import Path

import tensorflow as tf
from manual import DOCS, blocks

from stepsight import data
from stepsight.cli.pipeline import command
from stepsight.data.lints import linting
from stepsight.data.optimiser import planning

SOURCE = Path(data.__file__).parent


def test_the_reference_has_every_name_option_and_flag():
    text = (DOCS / "reference-data.md").read_text()
    functions = [value for name in data.__all__ if inspect.isfunction(value := getattr(data, name))]
    options = [name for function in functions for name in inspect.signature(function).parameters]
    flags = [flag for one in command.commands.values() for parameter in one.params for flag in parameter.opts]
    assert [word for word in (*data.__all__, *options, *flags) if word not in text and word != "target"] == []
    assert not {path.stem for path in SOURCE.iterdir()} & set(data.__all__)


def test_the_manual_has_every_lint_rule():
    rules = {rule.id for rule in linting.all_rules()}
    assert rules == set(re.findall(r"^\| `([a-z-]+)`", (DOCS / "pipelines.md").read_text().split("## Lint")[1], re.M))


def test_the_manual_has_every_rewrite():
    table = (DOCS / "pipelines.md").read_text().split("## Rewrites")[1].split("Each change in a plan")[0]
    declared = {name for rewrite in planning.all_rewrites() for name in (rewrite.id, *rewrite.also_reports)}
    assert declared == set(re.findall(r"^\| `([a-z-]+)`", table, re.M))


def test_the_manuals_examples_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("vocab.txt").write_text("a")
    names = {"make_dataset": lambda: tf.data.Dataset.range(8).map(lambda x: x * 2).batch(2)}
    for block in blocks("pipelines.md", "python"):
        exec(block, names)
    assert "Same data" in capsys.readouterr().out
    assert len(list(names["ds"])) == 4
    assert [entry.complete for entry in data.cache_entries("cache/train")] == [True]
