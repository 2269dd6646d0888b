"""Detects changes to the files that a cache's elements came from.

The pipeline records each file's name as it reads the file, so a check costs one `stat` per file read so far.
"""

from __future__ import annotations

import functools
import os
import stat
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tensorflow as tf

from stepsight.data.caching import keys
from stepsight.data.caching.python_keys import PythonKey
from stepsight.tfgraph import building, paths
from stepsight.tfgraph.functions import nodes
from stepsight.tfgraph.functions.traced_function import Function, specs_of, trace
from stepsight.tfgraph.stage import Stage

_CLOCK_LAG_NANOSECONDS = 20_000_000
"""The kernel stamps files from a clock that runs up to one tick behind."""
_REMOTE_THREADS = 32
"""Each `stat` in an object store is a round trip, so they run in parallel."""


@dataclass(frozen=True)
class FileNames:
    """A function from a stage's input element to the names of the files that the stage opens."""

    function: Function
    are_files: bool
    """False for the strings that a callback gets, of which only some name files."""


def names_of(stage: Stage, *, for_python: bool) -> list[FileNames]:
    """The `FileNames` of a stage. Raises `paths.UntraceableError` if TensorFlow reads files whose names are unknown."""
    reads = any(node.op in paths.READERS or node.op == "MatchingFiles" for f in stage.functions for node in f.nodes)
    if stage.kind == "Files" or len(stage.functions) != 1 or stage.kind == "Scan":
        if reads and stage.kind != "Files":
            raise paths.UntraceableError(stage.label)
        return []
    found = [FileNames(paths.names_read(stage.function), are_files=True)] if reads else []
    return [*found, *_for_python(stage)] if for_python else found


def _for_python(stage: Stage) -> Iterator[FileNames]:
    if stage.function.callbacks and stage.function.generator is None:
        try:
            strings = paths.strings_for_python(stage.function)
        except paths.UntraceableError:
            return
        # Skip names that a callback computes, since finding them would call it a second time.
        if not strings.callbacks:
            yield FileNames(strings, are_files=False)


def fixed_names(stages: Iterable[Stage]) -> list[str]:
    """File names that are known in advance: those of sources, and strings in a callback's code or closure."""
    names: list[str] = []
    for stage in stages:
        if stage.kind == "Files":
            names += map(os.fsdecode, stage.settings["paths"].numpy())
        if callbacks := [callback for function in stage.functions for callback in function.callbacks]:
            used = PythonKey(strict=False)
            used.digest(callbacks)
            names += filter(keys.is_file, {*used.texts, *keys.texts_of(stage)})
    return names


class FileWatcher:
    def __init__(self, fixed: Sequence[str]) -> None:
        self._noted = tf.raw_ops.AnonymousMutableHashTable(key_dtype=tf.string, value_dtype=tf.bool)
        self._count = 0
        self._states: dict[str, Any] = dict.fromkeys(fixed)
        self._checked_at: int | None = None

    def note(self, names: Sequence[FileNames], element: Sequence[tf.Tensor]) -> None:
        """Add ops that record this element's file names to the function that is being traced."""
        for one in names:
            (strings,) = one.function.called_on(element)
            are_files = tf.fill(tf.shape(strings), one.are_files)
            tf.raw_ops.LookupTableInsertV2(table_handle=self._noted, keys=strings, values=are_files)

    def before(self, stage: Stage, names: Sequence[FileNames]) -> Stage:
        """The stage, preceded by a map that records its file names."""

        def body(*element: tf.Tensor) -> list[tf.Tensor]:
            self.note(names, element)
            return list(element)

        noting = trace(body, specs_of(stage.function.arguments), stage.input.spec)
        is_straight = not any(nodes.functions_called_by(node) for node in noting.nodes)
        noting = noting.direct if is_straight else noting
        recipe = functools.partial(building.mapped, function=noting, one_thread=is_straight)
        return stage.on(Stage(kind="Map", label="watch", spec=stage.input.spec, inputs=stage.inputs, recipe=recipe))

    def has_changed(self) -> bool:
        """Whether a file has changed since the last call. The first call only records their state."""
        since, self._checked_at = self._checked_at, time.time_ns() - _CLOCK_LAG_NANOSECONDS
        new = self._newly_noted()
        before, self._states = self._states, _states([*self._states, *new])
        if since is None:
            return False
        # A file first read since the last check has no earlier state to compare, so go by its change time.
        for name, is_file in new.items():
            if (state := self._states[name]) is None and not is_file:
                continue
            if state is None or any(changed_at >= since for changed_at, *_ in state):
                return True
        return any(self._states[name] != state for name, state in before.items())

    def _newly_noted(self) -> dict[str, bool]:
        if (count := int(tf.raw_ops.LookupTableSizeV2(table_handle=self._noted))) == self._count:
            return {}
        self._count = count
        names, are_files = tf.raw_ops.LookupTableExportV2(table_handle=self._noted, Tkeys=tf.string, Tvalues=tf.bool)
        noted = zip(map(os.fsdecode, names.numpy()), are_files.numpy(), strict=True)
        return {name: is_file for name, is_file in noted if name not in self._states}


def _states(names: Sequence[str]) -> dict[str, Any]:
    states = {name: _local_state(name) for name in names if "://" not in name}
    if remote := [name for name in names if "://" in name]:
        with ThreadPoolExecutor(_REMOTE_THREADS) as pool:
            states.update(zip(remote, pool.map(_remote_state, remote), strict=True))
    return states


def _local_state(name: str) -> list[tuple[int, ...]] | None:
    """The state of a file, or of every file in a folder. It includes ctime, which unlike mtime cannot be set back."""
    try:
        own = os.stat(name)  # noqa: PTH116
        if not stat.S_ISDIR(own.st_mode):
            return [(own.st_ctime_ns, own.st_mtime_ns, own.st_size)]
        return [(one.st_ctime_ns, one.st_size) for one in (own, *map(Path.stat, sorted(Path(name).rglob("*"))))]
    except (OSError, ValueError):
        return None


def _remote_state(name: str) -> list[tuple[int, ...]] | None:
    status = keys.remote_stat(name)
    return None if status is None else [(status.mtime_nsec, status.length)]
