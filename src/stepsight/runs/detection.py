"""Finds the format of a log file from its path."""

import pkgutil
from functools import cache
from importlib import import_module

from stepsight.runs import formats
from stepsight.runs.log_format import FileGroup, LogFormat


@cache
def all_formats() -> tuple[LogFormat, ...]:
    """Highest precedence first, and then by module name."""
    modules = sorted(module.name for module in pkgutil.iter_modules(formats.__path__, f"{formats.__name__}."))
    return tuple(sorted((import_module(name).FORMAT for name in modules), key=lambda one: -one.precedence))


def recognise(path: str) -> tuple[LogFormat, FileGroup] | None:
    for log_format in all_formats():
        if (group := log_format.recognise(path)) is not None:
            return log_format, group
    return None
