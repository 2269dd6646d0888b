"""Runs a script as Python would, with automatic capture attached to each of its processes."""

import os
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import NamedTuple, NoReturn

import msgspec

from stepsight.capture.monitor.launching import start_monitor
from stepsight.capture.run import config
from stepsight.capture.run.attach import MONITOR_VARIABLE, PLUGIN_VARIABLE
from stepsight.capture.run.signal_relay import SignalRelay
from stepsight.capture.run.uncaught import Uncaught, read_uncaught
from stepsight.capture.tracing.saving import checked_folder, discard
from stepsight.model.errors import StepsightError
from stepsight.model.run_record import State

STARTUP = Path(__file__).with_name("startup")
# The status after Ctrl-C, as Python gives it and as a shell does.
INTERRUPTED = (-signal.SIGINT, 128 + signal.SIGINT)
OPTIMIZER, CHECKS = "stepsight.optimizing.attach", "stepsight.checking.attach"


class JobOutcome(NamedTuple):
    status: int
    """Negative for a signal."""
    results: list[config.RunResult]
    job: str
    logdir: Path
    uncaught: list[Uncaught]


def launch(
    arguments: list[str],
    logdir: str,
    relay: SignalRelay,
    *,
    warmup: int | None,
    steps: int,
    optimize: config.OptimizeFlags | None,
    checks: bool,
    meanwhile: Callable[[Path, str], AbstractContextManager[object]],
) -> JobOutcome:
    """`meanwhile` gets the log folder and the job's id, and is entered while the script runs."""
    command, folder = _command(arguments), checked_folder(logdir)
    with tempfile.TemporaryDirectory(prefix="stepsight-run-", ignore_cleanup_errors=True) as results_folder:
        monitor = start_monitor(
            folder, is_whole_process=True, chooses_steps=warmup is None, is_optimized=bool(optimize)
        )
        run = config.RunConfig(str(folder), warmup, steps, results_folder, monitor.address, optimize)
        environment = os.environ | {
            config.VARIABLE: msgspec.json.encode(run).decode(),
            MONITOR_VARIABLE: monitor.address,
            PLUGIN_VARIABLE: " ".join([OPTIMIZER] * bool(optimize) + [CHECKS] * checks),
            "PYTHONPATH": os.pathsep.join(filter(None, [str(STARTUP), os.environ.get("PYTHONPATH")])),
        }
        try:
            process = subprocess.Popen(command, env=environment, close_fds=False)
        except OSError as error:
            raise StepsightError(f"Cannot run {arguments[0]}: {error.strerror}.") from None
        with meanwhile(folder, monitor.job):
            status = relay.wait(process, command[1:] if command[0] == sys.executable else command)
        uncaught = read_uncaught(results_folder, process.pid, status)
        state: State = "killed" if status < 0 else "failed" if status else "finished"
        # Unless the script itself raised, it has survived what its children did.
        raised = [(one.kind, one.positions) for one in uncaught if uncaught[0].is_of_script]
        monitor.finish(state, was_interrupted=status in INTERRUPTED, exceptions=raised)
        results = config.read_results(results_folder)
    for result in results:
        # A process that was killed while it wrote its trace could not clean up.
        if result.staging:
            discard(Path(result.staging))
    return JobOutcome(status, results, monitor.job, folder, uncaught)


def exit_like_script(status: int) -> NoReturn:
    """If a signal ended the script, it ends us too: systemd and shells treat that differently from an exit status."""
    if status < 0:
        # A core file of ours would replace the script's.
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with suppress(OSError):
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    # A container's first process survives its own signal.
    sys.exit(status if status >= 0 else 128 - status)


def _command(arguments: list[str]) -> list[str]:
    first = arguments[0]
    if first == "-m" or (Path(first).exists() and first.endswith((".py", ".pyz"))):
        return [sys.executable, *arguments]
    # Look for a launcher such as torchrun in this environment first, even if it is not activated.
    beside_python = shutil.which(first, path=str(Path(sys.executable).parent))
    if not first.endswith(".py") and (program := beside_python or shutil.which(first)):
        return [program, *arguments[1:]]
    if Path(first).exists():
        return [sys.executable, *arguments]
    if first.startswith("-"):
        raise StepsightError(f"There is no option {first}. The script's own options go after its name.")
    raise StepsightError(f"{first} does not exist.")
