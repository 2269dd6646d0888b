"""`stepsight capture`: asks a running job for another trace."""

import time
from pathlib import Path
from typing import TYPE_CHECKING

import click

from stepsight.model.errors import StepsightError
from stepsight.model.run_record import SILENT_AFTER_S
from stepsight.model.text import printable

if TYPE_CHECKING:
    from stepsight.whole_run.job import RecordedJob

POLL_S = 0.25
# How far ahead of the record the ranks of a job may be by the time they all see the request.
RANKS_AHEAD_S = 3.0


@click.command("capture")
@click.argument("logdir")
@click.option("--timeout", default=600.0, show_default=True, type=click.FloatRange(0), help="Seconds to wait for it.")
def command(logdir: str, timeout: float) -> None:
    """Ask a running `stepsight run` for another trace, and wait until it is saved.

    LOGDIR is the folder that the job writes to. If several jobs are running there, the newest is asked.
    """
    from stepsight.capture.monitor import requests
    from stepsight.capture.monitor.record_writer import replace_file
    from stepsight.model.paths import expand_home

    if "://" in logdir:
        raise StepsightError(f"{logdir} is not a local folder. Run this where the job writes its records.")
    root = expand_home(logdir)
    running = [job for job in _jobs(root) if _is_running(job)]
    if not running:
        raise StepsightError(f"No `stepsight run` is training with {logdir} as its log folder.")
    job = max(running, key=lambda one: one.lead.record.started)
    folder, record = root / job.folder, job.lead.record
    try:
        replace_file(requests.request_path(folder, record), requests.new_request(_first_step(job), 0, replaces=False))
    except OSError as error:
        raise StepsightError(f"Cannot write the request into {folder}: {error.strerror}.") from None
    for file in _wait_for_trace(root, job, timeout):
        click.echo(printable(str(folder / file)))


def _jobs(root: Path) -> "list[RecordedJob]":
    from stepsight.report.run_records import find_jobs
    from stepsight.storage.locations import open_store

    if not root.is_dir():
        raise StepsightError(f"{root} is not a folder.")
    return find_jobs(open_store(root))[0]


def _is_running(job: "RecordedJob") -> bool:
    record = job.lead.record
    return record.state == "running" and record.is_whole_process and _age_s(job) < SILENT_AFTER_S


def _age_s(job: "RecordedJob") -> float:
    return max(time.time() - job.lead.record.started - job.lead.record.seconds, 0)


def _first_step(job: "RecordedJob") -> int:
    """All ranks must trace the same steps, so they get a number that none has passed yet."""
    account = job.lead
    if account.record.rank is None:
        return 0
    recent = account.training[-20:]
    steps_per_s = sum(one.steps for one in recent) / max(sum(one.seconds for one in recent), 1e-3)
    return account.record.iterations + 3 + int(steps_per_s * (_age_s(job) + RANKS_AHEAD_S))


def _wait_for_trace(root: Path, job: "RecordedJob", timeout: float) -> list[str]:
    deadline, asked = time.monotonic() + timeout, time.time()
    while True:
        now = next((one for one in _jobs(root) if one.id == job.id), None)
        new = [
            [trace.file for trace in one.record.traces if one.record.started + trace.start_s >= asked][-1:]
            for one in (now.accounts if now else [])
        ]
        if new and all(new):
            return [files[0] for files in new]
        if now is None or not _is_running(now):
            raise StepsightError("The job ended before it had traced more steps.")
        if time.monotonic() >= deadline:
            raise StepsightError(f"No trace came within {timeout:g} s. The job will still take it at its next steps.")
        time.sleep(POLL_S)
