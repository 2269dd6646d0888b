"""Chooses the format of a trace file, from its name or else from its first bytes."""

import pkgutil
from collections.abc import Callable
from functools import cache
from importlib import import_module

from stepsight.traces import formats
from stepsight.traces.trace_format import TraceFormat

HEAD_BYTES = 4096


@cache
def all_formats() -> tuple[TraceFormat, ...]:
    modules = pkgutil.iter_modules(formats.__path__, f"{formats.__name__}.")
    return tuple(import_module(module.name).FORMAT for module in modules)


@cache
def all_suffixes() -> tuple[str, ...]:
    """Longest first."""
    return tuple(sorted((suffix for one in all_formats() for suffix in one.suffixes), key=len, reverse=True))


def formats_by_name(path: str) -> list[TraceFormat]:
    return [one for one in all_formats() if path.endswith(one.suffixes)]


def format_of(path: str, read_head: Callable[[], bytes]) -> TraceFormat:
    """Calls `read_head` only if the name does not decide, since it may cost a request to a bucket."""
    # A file that the user named directly may have any name.
    candidates = formats_by_name(path) or all_formats()
    if len(candidates) == 1:
        return candidates[0]
    head = read_head()
    return max(candidates, key=lambda one: one.recognise(base_name(path), head))


def base_name(path: str) -> str:
    return path.rpartition("/")[2]


def stem_of(path: str) -> str:
    """The file's name without its format's suffix."""
    name = base_name(path)
    return name.removesuffix(next(filter(name.endswith, all_suffixes()), ""))


def host_of(path: str) -> str:
    """The host in a file's name: `worker0.xplane.pb`, or `worker0.1623143089861.pt.trace.json`."""
    stem, named = stem_of(path), formats_by_name(path)
    return (named[0].host_in(stem) if named else stem).encode(errors="replace").decode() or "host"
