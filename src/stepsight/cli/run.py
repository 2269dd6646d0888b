"""`stepsight run`."""

import os
import signal
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from stepsight.cli import terminal
from stepsight.model.errors import StepsightError
from stepsight.model.text import printable

if TYPE_CHECKING:
    from stepsight.capture.run.job import Receipt

WAIT_FOR_RANKS_S = 20.0
NO_LOOP = (
    "Nothing was captured: no `fit` of Keras 3, and no long enough Python loop over a tf.data dataset or a DataLoader, "
    "was seen on the main thread. Wrap the loop's batches in `stepsight.profile(batches, logdir)`."
)
NO_TRAINING = (
    "The loop above showed no sign of training, so its figures may say nothing about the run. If another loop trains, "
    "wrap that one's batches in `stepsight.profile(batches, logdir)`."
)


@click.command("run", context_settings={"allow_interspersed_args": False, "ignore_unknown_options": True})
@click.option("--logdir", default="logs/profile", show_default=True, metavar="DIR", help="Where the capture goes.")
@click.option("--warmup", default=3, show_default=True, type=click.IntRange(0), help="Steps to skip first.")
@click.option("--steps", default=5, show_default=True, type=click.IntRange(1), help="Steps to capture.")
@click.argument("script", nargs=-1, required=True, type=click.UNPROCESSED, metavar="SCRIPT [ARGS]...")
def command(logdir: str, warmup: int, steps: int, script: tuple[str, ...]) -> None:
    """Profile a training script without editing it.

    It finds Keras's `fit`, or a loop over a tf.data dataset or a DataLoader, and prints the diagnosis on standard
    error when the script ends. SCRIPT may also be `-m MODULE`, or a launcher such as `torchrun`.
    """
    from stepsight.capture.run.launcher import exit_like_script, launch
    from stepsight.capture.run.signal_relay import Interrupted, SignalRelay
    from stepsight.capture.tracing.session import many_steps_note

    if note := many_steps_note(steps):
        _say(note)
    with SignalRelay() as relay:
        status, receipts = launch(list(script), logdir, relay, warmup=warmup, steps=steps)
        was_signalled = status < 0 or relay.was_told_to_end
        # Nothing from here on may change the status: not a signal, a terminal that has gone, or a fault of ours.
        with suppress(Interrupted, OSError):
            relay.allow_interruption()
            try:
                _report(receipts, status, was_signalled=was_signalled)
            except Exception as error:
                _say(str(error) if isinstance(error, StepsightError) else f"Could not diagnose the capture: {error!r}")
    # A program that imported no framework is the wrong one to run. Training that went well is never made to fail.
    exit_like_script(status if status or was_signalled or receipts else 2)


def _report(receipts: "list[Receipt]", status: int, *, was_signalled: bool) -> None:
    from stepsight.capture.tracing.saving import CaptureResult, announcement

    traces = {Path(one.trace): one.steps for one in receipts if one.trace and Path(one.trace).is_file()}
    for path, count in traces.items():
        click.echo(announcement(CaptureResult(steps=count, path=path, bytes=path.stat().st_size)), err=True)
    messages = [trouble for receipt in receipts for trouble in receipt.troubles]
    unsupported = [note for receipt in receipts for note in receipt.unsupported]
    ending = _ending(status) if status or was_signalled else None
    if any(receipt.staging for receipt in receipts):
        messages = [f"{ending or 'A process ended'} during a capture, which could not be saved."]
    elif not traces and (was_signalled or (status and not messages)):
        messages = [f"Nothing was captured. {ending} before a step was recorded."]
    elif not traces:
        # If the framework that trains is too old, no other trouble matters.
        messages = [message for message in messages if message in unsupported] or messages or unsupported
    for message in dict.fromkeys(messages or ([] if traces else [NO_LOOP])):
        _say(message)
    # Under torchrun every rank has a launcher, and the first speaks for all.
    if traces and os.environ.get("RANK", "0") == "0":
        _diagnose(list(traces))
        if all(one.is_idle for one in receipts if one.trace):
            _say(NO_TRAINING)


def _ending(status: int) -> str:
    if status >= 0:
        return f"The script ended with status {status}" if status else "The script ended after a signal"
    names = {member.value: member.name for member in signal.Signals}
    return f"The script was ended by {names.get(-status, f'signal {-status}')}"


def _say(message: str) -> None:
    click.echo(f"stepsight: {printable(message)}", err=True)


def _diagnose(traces: list[Path]) -> None:
    from stepsight.cli.show_report import show_report
    from stepsight.report.captures import open_source
    from stepsight.report.diagnosis import report_on

    folder = traces[0].parents[3 if traces[0].parent.parent.name == "profile" and traces[0].suffix == ".pb" else 0]
    expected = os.environ.get("WORLD_SIZE", "1")
    deadline = time.monotonic() + WAIT_FOR_RANKS_S
    while True:
        source = open_source(folder)
        ours = [one for one in source.captures if any(folder / file.trace.path in traces for file in one.files)]
        missing = int(expected) - sum(len(one.files) for one in ours) if expected.isdecimal() else 0
        if missing <= 0 or time.monotonic() > deadline:
            break
        time.sleep(0.25)
    if missing > 0:
        _say(f"{missing} of {expected} ranks left no trace in this folder. Gather theirs here and diagnose it again.")
    with terminal.reading_progress() as progress:
        report = report_on(replace(source, captures=ours), progress)
    click.echo(err=True)
    show_report(report, terminal.console(stderr=True))
    terminal.warn_of(report.problems)
