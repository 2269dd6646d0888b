"""Runs a script as Python would, with automatic capture attached to each of its processes."""

import os
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import msgspec

from stepsight.capture.run import job
from stepsight.capture.run.signal_relay import SignalRelay
from stepsight.capture.tracing.saving import checked_folder, discard
from stepsight.model.errors import StepsightError

STARTUP = Path(__file__).with_name("startup")


def launch(
    words: list[str], logdir: str, relay: SignalRelay, *, warmup: int, steps: int
) -> tuple[int, list[job.Receipt]]:
    """Gives the job's exit status, negative for a signal, and what its processes captured."""
    command = _command(words)
    with tempfile.TemporaryDirectory(prefix="stepsight-run-", ignore_cleanup_errors=True) as receipts:
        orders = job.Orders(str(checked_folder(logdir)), warmup, steps, receipts)
        path = os.pathsep.join(filter(None, [str(STARTUP), os.environ.get("PYTHONPATH")]))
        environment = os.environ | {job.VARIABLE: msgspec.json.encode(orders).decode(), "PYTHONPATH": path}
        try:
            process = subprocess.Popen(command, env=environment, close_fds=False)
        except OSError as error:
            raise StepsightError(f"Cannot run {words[0]}: {error.strerror}.") from None
        status = relay.wait(process, command[1:] if command[0] == sys.executable else command)
        left = job.read_receipts(receipts)
    for receipt in left:
        # A process that was killed while it wrote its trace could not clean up.
        if receipt.staging:
            discard(Path(receipt.staging))
    return status, left


def exit_like_script(status: int) -> NoReturn:
    """Also by its signal: to systemd, a shell's loop or a launcher, that is not the same as a status above 128."""
    if status < 0:
        # A core file of ours would replace the script's.
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with suppress(OSError):
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    # A container's first process survives its own signal.
    sys.exit(status if status >= 0 else 128 - status)


def _command(words: list[str]) -> list[str]:
    first = words[0]
    if first == "-m" or (Path(first).exists() and first.endswith((".py", ".pyz"))):
        return [sys.executable, *words]
    # A launcher such as torchrun, from this environment even if that is not activated.
    beside_python = shutil.which(first, path=str(Path(sys.executable).parent))
    if not first.endswith(".py") and (program := beside_python or shutil.which(first)):
        return [program, *words[1:]]
    if Path(first).exists():
        return [sys.executable, *words]
    if first.startswith("-"):
        raise StepsightError(f"There is no option {first}. The script's own options go after its name.")
    raise StepsightError(f"{first} does not exist.")
