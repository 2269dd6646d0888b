"""Checks on what callers pass in."""

import math
import numbers
import os
from pathlib import Path
from typing import Any

from stepsight.model.errors import StepsightError
from stepsight.model.paths import expand_home
from stepsight.tfgraph.reading import is_dataset


def check_dataset(value: object, caller: str) -> None:
    if is_dataset(value):
        return
    kind = type(value).__name__
    hint = ""
    if "Distributed" in kind:
        hint = "; pass the dataset before it is distributed"
    elif callable(value):
        hint = "; call it, and pass the dataset that it returns"
    raise StepsightError(f"`{caller}` takes a tf.data.Dataset, not {kind}{hint}")


def check_count(value: Any, name: str) -> None:
    if value is not None and (isinstance(value, bool) or not isinstance(value, numbers.Integral) or value < 1):
        raise StepsightError(f"`{name}` must be a whole number of at least 1, not {value!r}")


def check_amount(value: Any, name: str, what: str = "a number") -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 <= float(value) < math.inf:
        raise StepsightError(f"`{name}` must be {what}, 0 or more, not {value!r}")


def check_flag(value: Any, name: str) -> None:
    # `assume_pure="no"` would be true.
    if value not in (True, False):
        raise StepsightError(f"`{name}` must be True or False, not {value!r}")


def check_folder(value: Any, name: str) -> Path:
    """A local folder that exists or can be made. It is not made yet."""
    if not isinstance(value, str | os.PathLike) or not os.fspath(value):
        raise StepsightError(f"`{name}` must be the path of a folder, not {value!r}")
    if "://" in str(value):
        raise StepsightError(f"`{name}` must be a folder on a local or mounted disk, not {value}")
    folder = expand_home(value).absolute()
    existing = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    if not existing.is_dir():
        raise StepsightError(f"`{name}` cannot be {value}: {existing} is not a folder")
    return folder
