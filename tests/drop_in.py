"""Adds modules to a copy of the package, as a contributor would, without editing any file of it."""

import os
import shutil
from pathlib import Path

import stepsight


def environment_with(modules: list[Path], package: str, folder: Path) -> dict[str, str]:
    """The variables for a process whose `stepsight` has `modules` in `package`, such as "runs/formats"."""
    shutil.copytree(Path(stepsight.__file__).parent, folder / "stepsight")
    for module in modules:
        shutil.copy(module, folder / "stepsight" / package)
    return {"PYTHONPATH": os.pathsep.join([str(folder), *filter(None, [os.environ.get("PYTHONPATH")])])}
