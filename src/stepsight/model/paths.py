"""Paths as users type them."""

import os
from pathlib import Path


def expand_home(path: str | os.PathLike[str]) -> Path:
    """Expands `~` as a shell does: `~name` is left alone if there is no such user, where pathlib would raise."""
    return Path(os.path.expanduser(path))  # noqa: PTH111
