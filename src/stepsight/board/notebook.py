"""`%load_ext stepsight`, then `%stepsight --logdir DIR`: a dashboard in a notebook cell.

The dashboard is a process of its own, so that it neither slows training nor stops when the kernel is interrupted.
"""

import os
import re
import secrets
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import click

from stepsight.board.notebook_frame import frame
from stepsight.board.settings import PROXY_KEY_VARIABLE
from stepsight.model.errors import StepsightError
from stepsight.model.text import printable


class _RunningDashboard(NamedTuple):
    process: subprocess.Popen[str]
    url: str
    proxy_key: str


_dashboards: dict[tuple[Path, tuple[str, ...]], _RunningDashboard] = {}


def load_ipython_extension(shell: Any) -> None:
    """Registers `%stepsight`. IPython calls this on `%load_ext stepsight`."""
    shell.register_magic_function(_magic, magic_kind="line", magic_name="stepsight")


@click.command(context_settings={"ignore_unknown_options": True}, add_help_option=False)
@click.option("--height", type=click.IntRange(min=100), default=800)
@click.option("--proxy_url")
@click.argument("flags", nargs=-1, type=click.UNPROCESSED)
def _options() -> None:
    pass


def _magic(line: str) -> None:
    """Show the dashboard: %stepsight --logdir DIR [--height PIXELS] [--proxy_url /proxy/%PORT%/] [serve's flags]"""
    from IPython.core.error import UsageError
    from IPython.display import display

    try:
        options = _options.make_context("%stepsight", shlex.split(line)).params
        board = _dashboard(options["flags"])
    except click.ClickException as error:
        raise UsageError(error.format_message()) from None
    except (StepsightError, ValueError) as error:
        raise UsageError(str(error)) from None
    shown = frame(board.url, proxy_key=board.proxy_key, proxy_url=options["proxy_url"], height=options["height"])
    display(shown, raw=True)


def _dashboard(flags: tuple[str, ...]) -> _RunningDashboard:
    """Running a cell again reuses the dashboard that it started before."""
    key = (Path.cwd(), flags)
    if key not in _dashboards or _dashboards[key].process.poll() is not None:
        _dashboards[key] = _start(flags)
    return _dashboards[key]


def _start(flags: tuple[str, ...]) -> _RunningDashboard:
    # -P keeps the notebook's own files, such as a random.py, from being imported in place of Python's.
    command = [sys.executable, "-P", "-m", "stepsight", "serve", "--end_with_stdin", *flags]
    proxy_key = secrets.token_urlsafe(24)
    env = {**os.environ, PROXY_KEY_VARIABLE: proxy_key}
    with tempfile.TemporaryFile("a+", errors="replace") as log:
        pipe = subprocess.PIPE
        process = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=log, text=True, env=env, start_new_session=True
        )
        assert process.stdout
        first_line = process.stdout.readline()
        announced = re.match(r"Stepsight \S+ at (http\S+)", first_line)
        rest = "" if announced else process.communicate()[0]
        log.seek(0)
        stderr = printable(log.read().strip(), keep_newlines=True)
    if not announced:
        raise StepsightError(stderr or first_line + rest or f"The dashboard ended with status {process.returncode}.")
    if stderr:
        print(stderr, file=sys.stderr)
    return _RunningDashboard(process, announced[1], proxy_key)
