"""Keeps warnings that our own work causes from the script's output."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any


@contextmanager
def ignoring_warnings(message: str = "") -> Iterator[None]:
    """Those that start with the text. `catch_warnings` would make Python show each of the script's warnings again."""
    filters: Any = warnings.filters
    entry = ("ignore", re.compile(f"(?#stepsight){re.escape(message)}"), Warning, None, 0)
    filters.insert(0, entry)
    try:
        yield
    finally:
        with suppress(ValueError):
            filters.remove(entry)
