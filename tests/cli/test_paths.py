"""Path options expand `~`, which a shell does not do after `=`."""

import click
import pytest
from click.testing import CliRunner
from runs.events import scalars, write

from stepsight.cli.hub.jobs import _mount
from stepsight.cli.hub.workspaces import as_uri
from stepsight.cli.main import stepsight
from stepsight.cli.paths import LocalPath


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "home/logs/run", scalars([4]))
    return tmp_path / "home"


def parameters(command):
    yield from command.params
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from parameters(command.get_command(context, name))


def test_every_path_option_expands_the_tilde():
    types = [(one.name, type(one.type)) for one in parameters(stepsight)]
    assert ("data_dir", LocalPath) in types
    assert [name for name, kind in types if kind in (click.Path, click.File)] == []


def test_export_reads_and_writes_under_home(home):
    assert CliRunner().invoke(stepsight, ["export", "~/logs", "--out=~/x.csv"]).exit_code == 0
    assert "run,loss,4" in (home / "x.csv").read_text()
    assert "is a directory" in CliRunner().invoke(stepsight, ["export", "~/logs", "--out=~"]).output


def test_the_hubs_folders_may_be_under_home(home):
    assert as_uri("~/logs") == (home / "logs").as_uri()
    assert _mount("~/out=~/logs") == {"path": str(home / "out"), "uri": (home / "logs").as_uri()}


@pytest.mark.parametrize("command", ["diagnose", "export"])
def test_a_tilde_before_an_unknown_user_is_kept(command):
    assert "~logs does not exist" in str(CliRunner().invoke(stepsight, [command, "~logs"]).exception)
