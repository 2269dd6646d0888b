"""Runs `stepsight hub ...` as one person at a terminal."""

import json
import subprocess

from board.launching import STEPSIGHT
from hub.hubs import own_environment


class Terminal:
    def __init__(self, folder, **env):
        self.folder, self.env = folder, own_environment(XDG_CONFIG_HOME=str(folder), **env)

    def __call__(self, line, *more, status=0, typed=""):
        words = [*STEPSIGHT, "hub", *line.split(), *map(str, more)]
        run = subprocess.run(
            words, input=typed, capture_output=True, text=True, env=self.env, cwd=self.folder, timeout=120
        )
        assert (run.returncode, "Traceback" in run.stderr) == (status, False), run.stderr
        self.stderr = run.stderr
        return json.loads(run.stdout) if "--json" in words else run.stdout
