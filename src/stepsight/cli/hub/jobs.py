"""Jobs, and running one on this machine."""

import contextlib
import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import click

from stepsight.cli.hub.client import UnreachableError
from stepsight.cli.hub.common import Columns, CommandContext, Record, hub_command, notify, omit_none
from stepsight.cli.hub.workspaces import as_uri
from stepsight.model.errors import StepsightError
from stepsight.model.paths import expand_home
from stepsight.model.text import printable

# A job counts as lost only after ten missed heartbeats.
REPORT_EVERY_S = 30
HEARTBEAT = {"state": "running", "lost_after_seconds": 300}
REPORT_TIMEOUT_S = 5
LAST_REPORT_PAUSES_S = (1, 2, 4, 8, 0)
STATES = ("pending", "running", "succeeded", "failed", "cancelled", "lost")
LIST_COLUMNS: Columns = {
    "id": "id",
    "name": "name",
    "state": "state",
    "region": "region",
    "owner": "owner",
    "started": "created_at",
}


@click.group()
def job() -> None:
    """Training jobs."""


@job.command(context_settings={"allow_interspersed_args": False})
@click.option("--name", metavar="TEXT", help="[default: the start of the command]")
@click.option("--region", metavar="NAME", help="[default: the hub's first]")
@click.option(
    "--mount",
    "mounts",
    metavar="PATH[=SOURCE]",
    multiple=True,
    help="A folder that the job writes logs under, and what it is to the hub: DATASET[:PATH], or a folder there.  "
    "[default: the datasets and working directory that both machines have]",
)
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
@hub_command()
def run(
    hub: CommandContext, name: str | None, region: str | None, mounts: tuple[str, ...], command: tuple[str, ...]
) -> None:
    """Run COMMAND on this machine, and record it as a job.

    Exits with its status. It finds the job's id in STEPSIGHT_JOB_ID. With --json the job's record is printed last.
    """
    if not shutil.which(command[0]):
        raise StepsightError(f"Cannot run {command[0]}: there is no such program, or it is not executable.")
    shown = [os.fsencode(part).decode(errors="backslashreplace") for part in command]
    name = printable(" ".join(Path(part).name for part in shown[:2]))[:80] if name is None else name
    fields = omit_none(name=name, region=region, command=shown, host=socket.gethostname(), **HEARTBEAT)
    fields |= omit_none(working_dir=_working_dir())
    record = _register(hub, fields, [_mount(text) for text in mounts])
    page = hub.link(record, f"/#/{hub.workspace[1]}/jobs/{record['id']}")
    notify(f"Job {record['id']}: {page}")
    if record["dashboards_off"]:
        notify(record["dashboards_off"])
    hub.client.timeout_s = REPORT_TIMEOUT_S
    status, interrupted = _supervise(hub, record["id"], command)
    state = "succeeded" if status == 0 else "cancelled" if interrupted else "failed"
    record = _report_end(hub, record, {"state": state, "exit_code": status})
    if hub.as_json:
        hub.output(record, "")
    sys.exit(status)


def _working_dir() -> str | None:
    """None if the hub would reject it. It only helps to find the logs, so it must not block training."""
    try:
        folder = str(Path.cwd())
    except OSError:
        return None
    return folder if folder.isprintable() else None


def _mount(text: str) -> dict[str, str]:
    path, _, source = text.partition("=")
    path = os.path.normpath(expand_home(path).absolute())
    if not source or source.startswith(("/", ".", "~")) or "://" in source:
        return {"path": path, "uri": as_uri(source or path)}
    dataset, _, sub_path = source.partition(":")
    return {"path": path, "dataset": dataset, "sub_path": sub_path}


def _register(hub: CommandContext, fields: Record, mounts: list[dict[str, str]]) -> Any:
    def create(mounts: list[dict[str, str]]) -> Any:
        return hub.client.call("POST", *hub.workspace, "jobs", body={**fields, "mounts": mounts})

    if mounts:
        return create(mounts)
    folders = {
        found["uri"].removeprefix("file://"): found["name"] for found in hub.client.list_all(*hub.workspace, "datasets")
    }
    mounts = [{"path": path, "dataset": name} for path, name in folders.items() if os.path.isdir(path)][:99]  # noqa: PTH112
    if not any(Path.cwd().is_relative_to(mount["path"]) for mount in mounts):
        try:
            return create([*mounts, {"path": str(Path.cwd()), "uri": Path.cwd().as_uri()}])
        except UnreachableError:
            raise
        except StepsightError:
            pass  # The hub cannot read this folder. Any other error is raised again below.
    record = create(mounts)
    if not mounts:
        notify("The hub can read none of this job's folders, so no dashboard can show it. See --mount.")
    return record


def _supervise(hub: CommandContext, job_id: str, command: tuple[str, ...]) -> tuple[int, bool]:
    """Runs the command, even if the hub is down. Returns its shell exit status, and whether it was interrupted."""
    try:
        process = subprocess.Popen(command, env={**os.environ, "STEPSIGHT_JOB_ID": job_id}, close_fds=False)
    except OSError as error:
        notify(f"Cannot run {command[0]}: {error.strerror}.")
        return 126, False
    received: list[int] = []

    def forward_signal(number: int, frame: object) -> None:
        received.append(number)
        # A terminal sends its CTRL+C to the command too, and a second one would cut its clean-up short.
        if number != signal.SIGINT or not _is_in_foreground():
            process.send_signal(number)

    # Schedulers use SIGUSR1 and SIGUSR2 to warn of preemption.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, forward_signal)
    while process.returncode is None:
        try:
            process.wait(REPORT_EVERY_S)
        except subprocess.TimeoutExpired:
            with contextlib.suppress(StepsightError):
                hub.client.call("PATCH", *hub.workspace, "jobs", job_id, body=HEARTBEAT)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    interrupted = bool({signal.SIGINT, signal.SIGTERM, signal.SIGHUP} & set(received))
    return (process.returncode if process.returncode >= 0 else 128 - process.returncode), interrupted


def _is_in_foreground() -> bool:
    try:
        with Path("/dev/tty").open() as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


def _report_end(hub: CommandContext, record: Record, report: Record) -> Any:
    for pause in LAST_REPORT_PAUSES_S:
        try:
            return hub.client.call("PATCH", *hub.workspace, "jobs", record["id"], body=report)
        except StepsightError as error:
            if not pause or not isinstance(error, UnreachableError):
                notify(f"The job's end was not recorded. {error}")
                break
            time.sleep(pause)
    return {**record, **report}


@job.command("list")
@click.option("--state", type=click.Choice(STATES), help="Only those in this state.")
@click.option("--limit", type=click.IntRange(1), metavar="N", help="Only the newest N.")
@hub_command()
def list_jobs(hub: CommandContext, **filters: Any) -> None:
    """List the jobs."""
    hub.table(hub.client.list_all(*hub.workspace, "jobs", **filters), LIST_COLUMNS)


def _mounts(record: Record) -> list[str]:
    return [
        f"{mount['path']}={mount['dataset'] or mount['uri']}:{mount['sub_path']}".rstrip(":")
        + " (deleted)" * ("problem" in mount)
        for mount in record["mounts"]
    ]


@job.command()
@click.argument("job_id", metavar="ID")
@hub_command()
def show(hub: CommandContext, job_id: str) -> None:
    """Describe a job."""
    more: Columns = {
        "ended": "ended_at",
        "exit status": "exit_code",
        "host": "host",
        "mounts": _mounts,
        "log path": "log_path",
    }
    command: Columns = {"command": lambda record: shlex.join(record["command"]), "dashboards": "dashboards_off"}
    hub.details(hub.client.call("GET", *hub.workspace, "jobs", job_id), {**LIST_COLUMNS, **more, **command})


@job.command()
@click.argument("job_id", metavar="ID")
@hub_command()
def delete(hub: CommandContext, job_id: str) -> None:
    """Delete a job's record. Nothing is stopped, and no log file is touched."""
    hub.output(hub.client.call("DELETE", *hub.workspace, "jobs", job_id), f"Deleted {job_id}.")
