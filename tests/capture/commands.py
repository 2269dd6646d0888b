"""Starts scripts as a user would, for the tests of `stepsight run`."""

import os
import socket
import subprocess

from made_traces import stepsight_command

import stepsight


def run(folder, script, *words, **environment):
    (folder / "train.py").write_text(script)
    return stepsight_command("run", *(words or ["train.py"]), cwd=folder, env=os.environ | environment)


def only_profile(folder):
    (profile,) = stepsight.diagnose(folder).profiles
    return profile


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def follow(folder, command, script, **environment):
    (folder / "train.py").write_text(script)
    options = {"capture_output": True, "text": True, "timeout": 300, "check": True}
    return subprocess.run(command, cwd=folder, env=os.environ | environment, **options)
