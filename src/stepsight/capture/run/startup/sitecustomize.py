"""`stepsight run` puts this folder on PYTHONPATH, so that every Python process of the job starts by running this."""

import importlib
import os
import sys


def _start() -> None:
    here = os.path.dirname(__file__)  # noqa: PTH120 (pathlib would slow every process's start)
    sys.path[:] = [entry for entry in sys.path if entry != here]
    try:
        from stepsight.capture.run import attach

        attach.attach()
    except Exception:
        pass  # another interpreter, which lacks Stepsight or is too old for it
    # This module hides the environment's own, if it has one.
    ours = sys.modules.pop("sitecustomize")
    try:
        importlib.import_module("sitecustomize")
    except ModuleNotFoundError as error:
        sys.modules["sitecustomize"] = ours
        if error.name != "sitecustomize":
            raise


if __name__ == "sitecustomize":
    _start()
