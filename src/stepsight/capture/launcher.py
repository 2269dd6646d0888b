"""Runs a script as Python would, with automatic capture attached to each of its processes."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import msgspec

from stepsight.capture import job
from stepsight.capture.saving import checked_folder
from stepsight.model.errors import StepsightError

STARTUP = Path(__file__).with_name("startup")
FORWARDED = ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")


def launch(words: list[str], logdir: str, *, warmup: int, steps: int) -> tuple[int, list[job.Receipt]]:
    """Gives the job's exit status, as a shell would, and what its processes captured."""
    command = _command(words)
    with tempfile.TemporaryDirectory(prefix="stepsight-run-", ignore_cleanup_errors=True) as receipts:
        orders = job.Orders(str(checked_folder(logdir)), warmup, steps, receipts)
        path = os.pathsep.join(filter(None, [str(STARTUP), os.environ.get("PYTHONPATH")]))
        environment = os.environ | {job.VARIABLE: msgspec.json.encode(orders).decode(), "PYTHONPATH": path}
        try:
            process = subprocess.Popen(command, env=environment, close_fds=False)
        except OSError as error:
            raise StepsightError(f"Cannot run {words[0]}: {error.strerror}.") from None
        status = _wait(process)
        return status if status >= 0 else 128 - status, job.read_receipts(receipts)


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


def _wait(process: "subprocess.Popen[bytes]") -> int:
    def forward(number: int, _frame: object) -> None:
        # A terminal has sent its Ctrl-C to the script as well.
        if number != signal.SIGINT or not _is_in_foreground():
            process.send_signal(number)

    numbers = [getattr(signal, name) for name in FORWARDED if hasattr(signal, name)]
    previous = {number: signal.signal(number, forward) for number in numbers}
    try:
        return process.wait()
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _is_in_foreground() -> bool:
    try:
        with Path("/dev/tty").open("rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
