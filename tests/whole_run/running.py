"""Runs the scripts in `scripts/`, with and without `stepsight run`."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

SCRIPTS = Path(__file__).with_name("scripts")
OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}


def command_of(name):
    script = str(SCRIPTS / f"{name}.py")
    if name != "two_ranks":
        return [script]
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    return [
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
        script,
    ]


def run_script(name, folder, *, launcher=("-m", "stepsight", "run", "--logdir", "logs"), planted=True):
    """Returns what the script's own stopwatch says, and its standard error."""
    environment = os.environ | OFFLINE | {"PLANTED": str(int(planted))}
    command = [sys.executable, *launcher, *command_of(name)]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return json.loads(next(line for line in done.stdout.splitlines() if line.startswith('{"steps"'))), done.stderr


def cause_of(name):
    lines = (SCRIPTS / f"{name}.py").read_text().splitlines()
    return f"{name}.py:{1 + next(place for place, line in enumerate(lines) if line.endswith('# cause'))}"


def warnings_of(report):
    """Other tests share the machine, so that it is often busy indeed."""
    return [one for one in report.findings if one.severity != "info" and one.rule != "busy-machine"]
