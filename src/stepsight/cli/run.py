"""`stepsight run`."""

import os
import signal
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import click

from stepsight.cli import terminal
from stepsight.cli.notify import NOTIFY_VARIABLE, notify_option
from stepsight.model import run_record
from stepsight.model.errors import StepsightError
from stepsight.model.text import printable

if TYPE_CHECKING:
    from stepsight.capture.run.config import OptimizeFlags
    from stepsight.capture.run.launcher import JobOutcome
    from stepsight.cli.run_news import RunNews
    from stepsight.report.captures import Source

WAIT_FOR_RANKS_S = 20.0
NO_LOOP = (
    "Nothing was captured: the script updated no model with PyTorch, TensorFlow, Keras or JAX, and ran no long enough "
    "loop over their data. Wrap the loop's batches in `stepsight.profile(batches, logdir)`."
)
NO_TRAINING = (
    "The loop above showed no sign of training, so its figures may say nothing about the run. If another loop trains, "
    "wrap that one's batches in `stepsight.profile(batches, logdir)`."
)


@click.command("run", context_settings={"allow_interspersed_args": False, "ignore_unknown_options": True})
@click.option("--logdir", default="logs/profile", show_default=True, metavar="DIR", help="Where the records go.")
@click.option(
    "--warmup", type=click.IntRange(0), help="Trace after this many steps. By default, it picks typical ones."
)
@click.option("--steps", default=5, show_default=True, type=click.IntRange(1), help="Steps to trace.")
@click.option("--no-checks", is_flag=True, help="Only time the script: log no curves, and look for no mistakes.")
@terminal.full_option
@notify_option
@click.option(
    "--dashboard-url", metavar="URL", help="Link alerts to a dashboard that serves --logdir, not to a report in it."
)
@click.option("--optimize", is_flag=True, help="Speed up the script's input, with the same batches.")
@click.option("--assume-pure", is_flag=True, help="Promise that loading a sample has no side effects.")
@click.option("--reseed", is_flag=True, help="Allow other random draws, to augment in parallel.")
@click.option("--cache-dir", metavar="DIR", help="Where samples go that do not fit in memory.")
@click.argument("script", nargs=-1, required=True, type=click.UNPROCESSED, metavar="SCRIPT [ARGS]...")
def command(
    logdir: str,
    warmup: int | None,
    steps: int,
    no_checks: bool,
    full: bool,
    notify: tuple[str, ...],
    dashboard_url: str | None,
    script: tuple[str, ...],
    **optimizing: Any,
) -> None:
    """Say why a training script is slow or sick, down to its lines, without editing it.

    It accounts for every second of the run, logs its curves, and looks for mistakes. A grave one is printed at once,
    and the diagnosis when the script ends, both on standard error.
    SCRIPT may also be `-m MODULE`, or a launcher such as `torchrun`.
    """
    from stepsight.capture.run.launcher import exit_like_script, launch
    from stepsight.capture.run.signal_relay import Interrupted, SignalRelay
    from stepsight.capture.tracing.options import many_steps_note
    from stepsight.cli.run_news import RunNews

    flags = _optimize_flags(**optimizing)
    if note := many_steps_note(steps):
        _say(note)
    # Scripts often log their environment, and the URLs are secret.
    os.environ.pop(NOTIFY_VARIABLE, None)
    news = RunNews(notify, _dashboard_address(dashboard_url, notify), _say, _source_so_far)
    with SignalRelay() as relay:
        outcome = launch(
            list(script),
            logdir,
            relay,
            warmup=warmup,
            steps=steps,
            optimize=flags,
            checks=not no_checks,
            meanwhile=news.watching,
        )
        was_signalled = outcome.status < 0 or relay.was_told_to_end
        # Nothing from here on may change the status: not a signal, a terminal that has gone, or a failure of ours.
        # Rich exits when its pipe is closed.
        with suppress(Interrupted, OSError, SystemExit):
            relay.allow_interruption()
            try:
                news.job_ended(outcome, _ending(outcome.status), script)
                _report(outcome, news, was_signalled=was_signalled, full=full)
            except Exception as error:
                _say(str(error) if isinstance(error, StepsightError) else f"Could not diagnose the run: {error!r}")
            finally:
                news.close()
    # A program that imported no framework is the wrong one to run. Training that went well is never made to fail.
    exit_like_script(outcome.status if outcome.status or was_signalled or outcome.results else 2)


def _dashboard_address(url: str | None, notify: tuple[str, ...]) -> str | None:
    """Without a password or a token, which all of a channel's readers would get."""
    if url is None:
        return None
    if not notify:
        raise StepsightError("--dashboard-url needs --notify.")
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and " " not in url:
            return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}/"
    raise StepsightError("--dashboard-url takes a dashboard's address, such as http://trainer-1:6006/.")


def _optimize_flags(
    *, optimize: bool, assume_pure: bool, reseed: bool, cache_dir: str | None
) -> "OptimizeFlags | None":
    from stepsight.capture.run.config import OptimizeFlags

    if not optimize:
        given = {"--assume-pure": assume_pure, "--reseed": reseed, "--cache-dir": cache_dir is not None}
        if flag := next((flag for flag, is_given in given.items() if is_given), None):
            raise StepsightError(f"{flag} needs --optimize.")
        return None
    from stepsight.data.api import is_turned_off
    from stepsight.data.support.arguments import check_folder

    if is_turned_off():
        _say("--optimize is turned off by STEPSIGHT_OPTIMIZE.")
        return None
    return OptimizeFlags(
        assume_pure, reseed, None if cache_dir is None else str(check_folder(cache_dir, "--cache-dir"))
    )


def _report(outcome: "JobOutcome", news: "RunNews", *, was_signalled: bool, full: bool) -> None:
    from stepsight.capture.tracing.problems import SHORT_TRACE
    from stepsight.capture.tracing.saving import CaptureResult, announcement

    status, results = outcome.status, outcome.results
    traces = {Path(file): count for one in results for file, count in one.traces.items() if Path(file).is_file()}
    has_record = any(outcome.logdir.glob(f"{run_record.FOLDER}/{outcome.job}/*{run_record.SUFFIX}"))
    # Beside the record of the whole run, a trace is a detail.
    tells_of_traces = full or not has_record
    for path, count in traces.items() if tells_of_traces else ():
        click.echo(announcement(CaptureResult(steps=count, path=path, bytes=path.stat().st_size)), err=True)
    messages = [problem for result in results for problem in result.problems]
    messages = [message for message in messages if tells_of_traces or not message.endswith(SHORT_TRACE)]
    unsupported = [note for result in results for note in result.unsupported]
    ending = _ending(status) if status or was_signalled else None
    if any(result.has_unsaved_trace for result in results):
        messages = [f"{ending or 'A process ended'} during a capture, which could not be saved."]
    elif not traces and (was_signalled or (status and not messages)):
        messages = [f"Nothing was captured. {ending} before a step was recorded."]
    elif not traces:
        # If the framework that trains is too old, no other problem matters.
        messages = [message for message in messages if message in unsupported] or messages or unsupported
    for message in dict.fromkeys(messages or ([] if traces or has_record else [NO_LOOP])):
        _say(message.replace("othing was captured", "o trace was taken") if has_record else message)
    # Under torchrun every rank may have a launcher, and the first one reports for all.
    if (traces or has_record) and os.environ.get("RANK", "0") == "0":
        _diagnose(outcome, list(traces), news, full=full)
        if traces and all(one.is_idle for one in results if one.traces):
            _say(NO_TRAINING)


def _ending(status: int) -> str:
    if status >= 0:
        return f"The script ended with status {status}" if status else "The script ended after a signal"
    names = {member.value: member.name for member in signal.Signals}
    return f"The script was ended by {names.get(-status, f'signal {-status}')}"


def _say(message: str) -> None:
    click.echo(f"stepsight: {printable(message)}", err=True)


def _diagnose(outcome: "JobOutcome", traces: list[Path], news: "RunNews", *, full: bool) -> None:
    from stepsight.cli.show_report import show_report
    from stepsight.report.diagnosis import report_on

    sources = [_wait_for_ranks(outcome, traces)] if outcome.logdir.is_dir() else []
    # A script that captures by itself may do so into a folder of its own.
    for trace in traces[-1:]:
        if not trace.is_relative_to(outcome.logdir):
            is_xplane = trace.parent.parent.name == "profile" and trace.suffix == ".pb"
            sources.append(_own_part(trace.parents[3 if is_xplane else 0], outcome.job, traces))
    for source in sources:
        with terminal.reading_progress() as progress:
            report = report_on(source, progress)
        news.report_made(report, source.jobs)
        click.echo(err=True)
        is_cut = show_report(report, terminal.console(stderr=True), full=full)
        terminal.point_to_more(report.findings, _as_typed(outcome.logdir) if is_cut else None, stderr=True)
        terminal.warn_of(report.problems)


def _as_typed(folder: Path) -> str:
    with suppress(ValueError, OSError):
        folder = folder.relative_to(Path.cwd())
    return str(folder)


def _source_so_far(folder: Path, job: str) -> "Source":
    from stepsight.report.whole_runs import trace_files

    jobs = _own_part(folder, job, []).jobs
    return _own_part(folder, job, [folder / file for one in jobs for file in trace_files(one)])


def _wait_for_ranks(outcome: "JobOutcome", traces: list[Path]) -> "Source":
    """Ranks that have launchers of their own may finish a little later."""
    expected = os.environ.get("WORLD_SIZE", "1")
    deadline = time.monotonic() + WAIT_FOR_RANKS_S
    while True:
        source = _own_part(outcome.logdir, outcome.job, traces)
        finished = sum(one.record.state != "running" for job in source.jobs for one in job.accounts)
        missing = int(expected) - finished if expected.isdecimal() and source.jobs else 0
        if missing <= 0 or time.monotonic() > deadline:
            break
        time.sleep(0.25)
    if missing > 0:
        _say(f"{missing} of {expected} ranks left no record in this folder. Gather theirs here and diagnose it again.")
    return source


def _own_part(folder: Path, job: str, traces: list[Path]) -> "Source":
    """The folder may hold earlier runs too."""
    from stepsight.report.captures import open_source

    source = open_source(folder)
    return replace(
        source,
        captures=[one for one in source.captures if any(folder / file.trace.path in traces for file in one.files)],
        jobs=[one for one in source.jobs if any(account.record.job == job for account in one.accounts)],
    )
