"""What the commands that talk to a hub share: their options, and showing a reply as text or JSON."""

import functools
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import Any

import click

from stepsight.cli.hub.client import Client
from stepsight.cli.hub.saved_login import connect
from stepsight.cli.terminal import print_json
from stepsight.model.errors import StepsightError
from stepsight.model.text import printable

Record = Mapping[str, Any]
Columns = Mapping[str, str | Callable[[Record], object]]
"""Maps each heading to a key of the record, or to a function of the record."""
UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}


class CommandContext:
    def __init__(self, client: Client, workspace: str | None, as_json: bool) -> None:
        self.client, self._workspace, self.as_json = client, workspace, as_json

    @functools.cached_property
    def workspace(self) -> tuple[str, str]:
        """The API path of the chosen workspace, or of the user's only workspace."""
        if self._workspace:
            return "workspaces", self._workspace
        names = [found["name"] for found in self.client.list_all("workspaces")]
        if not names:
            raise StepsightError("You are in no workspace. An admin makes one with `stepsight hub workspace create`.")
        if len(names) > 1:
            raise StepsightError(f"Choose a workspace with -w or STEPSIGHT_HUB_WORKSPACE: {', '.join(names[:20])}.")
        return "workspaces", names[0]

    @functools.cached_property
    def user(self) -> str:
        return str(self.client.call("GET", "session")["user"]["name"])

    def link(self, record: Record, path: str) -> str:
        """A link to share with others, so it uses the hub's public URL if there is one."""
        return str(record["link"] or self.client.url + path)

    def output(self, reply: object, text: str) -> None:
        if self.as_json:
            print_json({} if reply is None else reply)
        else:
            click.echo(printable(text, keep_newlines=True))

    def table(self, records: Sequence[Record], columns: Columns) -> None:
        self.output(records, tabulated(records, columns))

    def details(self, record: Record, fields: Columns) -> None:
        self.output(record, aligned([[f"{name}:", text] for name in fields if (text := _cell(record, fields[name]))]))


def hub_command(*, in_workspace: bool = True) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Adds the shared options to a command, and passes it a CommandContext as its first argument."""

    def decorate(function: Callable[..., None]) -> Callable[..., None]:
        @click.option("--url", metavar="URL", envvar="STEPSIGHT_HUB_URL", help="The hub.  [default: the last login's]")
        @click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
        @functools.wraps(function)
        def command(url: str | None, as_json: bool, chosen: str | None = None, **options: Any) -> None:
            function(CommandContext(connect(url), chosen, as_json), **options)

        choice = click.option(
            "-w",
            "--workspace",
            "chosen",
            metavar="NAME",
            envvar="STEPSIGHT_HUB_WORKSPACE",
            help="Needed if you have several workspaces.",
        )
        return choice(command) if in_workspace else command

    return decorate


def tabulated(records: Sequence[Record], columns: Columns) -> str:
    rows = [[_cell(record, column) for column in columns.values()] for record in records]
    return aligned([[heading.upper() for heading in columns], *rows]) if rows else "None."


def aligned(rows: Sequence[Sequence[str]]) -> str:
    """Aligns columns without wrapping or truncating, so that ids can be copied and lines searched."""
    from rich.cells import cell_len

    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(text + " " * (width - cell_len(text)) for text, width in zip(row, widths, strict=True)).rstrip()
        for row in rows
    )


def _cell(record: Record, column: str | Callable[[Record], object]) -> str:
    value = column(record) if callable(column) else record[column]
    if isinstance(column, str) and value and (column == "at" or column.endswith("_at")):
        return local_time(str(value))
    if isinstance(value, bool):
        return "yes" if value else "no"
    return printable(", ".join(value) if isinstance(value, list) else "" if value is None else str(value))


def local_time(time: str) -> str:
    return datetime.fromisoformat(time).astimezone().strftime("%Y-%m-%d %H:%M:%S")


def duration(seconds: float) -> str:
    left, parts = round(seconds), []
    for unit, length in UNITS.items():
        count, left = divmod(left, length)
        parts += [f"{count}{unit}"] * (count > 0)
    return " ".join(parts[:2]) or "0s"


def size(amount: Record) -> str:
    return f"{amount['vcpus']:g} vCPU, {amount['memory_gib']:g} GiB"


def omit_none(**fields: object) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def notify(text: str) -> None:
    click.echo(f"stepsight: {printable(text)}", err=True)


def ask_secret(prompt: str, *, confirm: bool = False) -> str:
    """Reads a secret from the terminal or standard input. Never from argv, which other users can read."""
    if sys.stdin.isatty():
        return str(click.prompt(prompt, hide_input=True, confirmation_prompt=confirm, err=True))
    if secret := sys.stdin.readline().rstrip("\r\n"):
        return secret
    raise StepsightError(f"{prompt}: expected it as a line on standard input.")


def parse_duration(context: click.Context, parameter: click.Parameter, text: str | None) -> int | None:
    if text is None:
        return None
    if not re.fullmatch(r"(\d{1,9}(\.\d+)?[dhms] ?)+", text, re.A):
        raise click.BadParameter(f"{text!r} is not a duration such as 90s, 30m, 1h30m or 7d.")
    return round(sum(float(count) * UNITS[unit] for count, unit in re.findall(r"([\d.]+)([dhms])", text)))


def parse_time(context: click.Context, parameter: click.Parameter, text: str | None) -> str | None:
    try:
        return None if text is None else datetime.fromisoformat(text).astimezone().isoformat()
    except (ValueError, OverflowError):
        raise click.BadParameter(f"{text!r} is not a time such as 2030-01-31 or '2030-01-31 18:00'.") from None
