"""Starts the monitor, from the launcher or from a process that captures by itself."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import msgspec

from stepsight.capture.steps import connection, messages
from stepsight.model.run_record import State

# A socket's path may have about a hundred bytes.
LONGEST_TEMPORARY_FOLDER = 60
BACKLOG = 1024


class MonitorConfig(msgspec.Struct):
    logdir: str
    job: str
    listener: int
    """The descriptor of the listening socket."""
    owner: int
    """The monitor ends when this process does."""
    is_whole_process: bool
    chooses_steps: bool
    """Whether it asks for another trace when the last one is not typical."""
    is_optimized: bool = False


@dataclass
class MonitorHandle:
    address: str
    job: str

    def finish(
        self, state: State, *, was_interrupted: bool = False, exceptions: Iterable[messages.Raised] = ()
    ) -> None:
        """Returns once the monitor has written its last records."""
        message = messages.Finish(state, was_interrupted, list(exceptions))
        connection.send(self.address, msgspec.json.encode(message), wait=True)


def start_monitor(
    logdir: Path, *, is_whole_process: bool, chooses_steps: bool, is_optimized: bool = False
) -> MonitorHandle:
    """It listens at once, so processes can connect while it is still starting."""
    is_short = len(os.fsencode(tempfile.gettempdir())) <= LONGEST_TEMPORARY_FOLDER
    # Only this user can enter the folder, and so reach the socket. The monitor removes both.
    address = f"{tempfile.mkdtemp(prefix='stepsight-', dir=None if is_short else '/tmp')}/monitor"
    job = f"{time.strftime('%Y_%m_%d_%H_%M_%S')}_{os.urandom(2).hex()}"
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address)
        listener.listen(BACKLOG)
        config = MonitorConfig(
            str(logdir), job, listener.fileno(), os.getpid(), is_whole_process, chooses_steps, is_optimized
        )
        command = [sys.executable, "-P", "-m", "stepsight.capture.monitor", msgspec.json.encode(config).decode()]
        # The shell exits at once. The monitor is then nobody's child, and a script's `os.wait()` does not wait for it.
        subprocess.run(
            ["/bin/sh", "-c", '"$@" &', "sh", *command],
            pass_fds=[listener.fileno()],
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
            stdout=subprocess.DEVNULL,
            stderr=None if os.environ.get("STEPSIGHT_DEBUG") else subprocess.DEVNULL,
            start_new_session=True,
            check=False,
        )
    return MonitorHandle(address, job)
