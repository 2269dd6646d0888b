"""What a disk cache's elements depend on: the pipeline, its values, its Python and its files."""

from __future__ import annotations

import glob
import os
import stat
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf

from stepsight.data.analysis.effects import Effect, Effects, is_seeded
from stepsight.data.caching.python_keys import PythonKey
from stepsight.model.errors import StepsightError
from stepsight.tfgraph import building, element_ops, internals, paths
from stepsight.tfgraph.functions import digests, tables
from stepsight.tfgraph.functions.traced_function import Function
from stepsight.tfgraph.stage import Stage

FORMAT = 1
_FOR_SPEED_ONLY = ("name", "num_parallel_calls", "buffer_output_elements", "prefetch_input_elements", "options")
_IMPLIED_BY_SPEC = ("datasets", "state_structure", "output_classes", "features", "reader")


class SourceFiles:
    """The files that a pipeline reads. Raises StepsightError, saying what to declare, if their names are unknown."""

    def __init__(self, root: Stage, effects: Effects, depends_on: Sequence[Any] | None, folder: Path) -> None:
        self._root, self._depends_on, self._folder = root, depends_on, folder
        self._callbacks = [c for stage in root.walk() for f in stage.functions for c in f.callbacks]
        self._readers: list[tuple[Stage, Function]] = []
        for stage in root.walk():
            if stage.functions and stage.kind != "Files" and effects.own(stage, Effect.FILES):
                self._trace_reader(stage)
        for item in depends_on or ():
            if isinstance(item, os.PathLike) and not Path(item).exists():
                raise StepsightError(f"depends_on names {os.fspath(item)}, which does not exist")

    def _trace_reader(self, stage: Stage) -> None:
        try:
            if len(stage.functions) > 1 or stage.kind == "Scan":
                raise paths.UntraceableError(stage.label)
            self._readers.append((stage, paths.names_read(stage.function)))
        except paths.UntraceableError as error:
            if not self._depends_on:
                raise StepsightError(
                    f"cannot cache {stage}: it finds or reads files inside {error}, where their names are unknown. "
                    "List them, or their folder, in depends_on=[...]"
                ) from None

    def files(self) -> list[str]:
        """Finding the names runs the pipeline up to its last reading stage, so each entry stores the result."""
        names: set[str] = set()
        for stage in self._root.walk():
            if stage.kind == "Files":
                names.update(map(os.fsdecode, stage.settings["paths"].numpy()))
        for stage, reader in self._readers:
            elements = building.build(stage.input)
            if any(other.kind == "IgnoreErrors" for other in self._root.walk()):
                elements = elements.ignore_errors()
            names.update(map(os.fsdecode, paths.names_in(elements, reader)))
        names |= self._declared_files()
        if self._callbacks:
            used = PythonKey(strict=False)
            # We cannot know which files Python opens, but a string that names a file is a strong hint.
            used.digest(self._callbacks)
            texts = {*used.texts, *(text for stage in self._root.walk() for text in texts_of(stage))}
            names.update(filter(is_file, texts))
        return sorted(names)

    def covers(self, names: Sequence[str]) -> bool:
        """False if something in `depends_on` has become a file since an entry with these files was made."""
        return self._declared_files() <= set(names)

    def _declared_files(self) -> set[str]:
        declared = PythonKey(strict=True)
        declared.digest(self._depends_on)
        patterns = [item for item in self._depends_on or () if isinstance(item, str) and set(item) & set("*?[")]
        matched = {name for pattern in patterns for name in glob.glob(pattern, recursive=True)}  # noqa: PTH207
        return matched | {text for text in declared.texts if text and _exists(text)}

    def state_of(self, names: Iterable[str]) -> str:
        return digests.of_parts(part for name in names for part in _state(name, self._folder)).hex()[:24]


class CacheKey(SourceFiles):
    """Everything that the elements depend on. Raises StepsightError, saying what to declare, if a part is unknown."""

    def __init__(self, root: Stage, effects: Effects, depends_on: Sequence[Any] | None, folder: Path) -> None:
        self._graph = digests.of_parts([FORMAT, tf.__version__, _of_stage(root, {})])
        super().__init__(root, effects, depends_on, folder)
        self.fingerprint()

    def fingerprint(self) -> str:
        """A digest of everything but the files' state. It is computed for each pass, as Python's values can change."""
        python = [PythonKey(strict=False).digest(self._callbacks), PythonKey(strict=True).digest(self._depends_on)]
        return digests.of_parts([self._graph, *python]).hex()[:24]


def _of_stage(stage: Stage, known: dict[Stage, bytes]) -> bytes:
    if stage not in known:
        inputs = [_of_stage(upstream, known) for upstream in stage.inputs]
        known[stage] = digests.of_parts([stage.kind, repr(stage.spec), *inputs, *_own_parts(stage)])
    return known[stage]


def _own_parts(stage: Stage) -> Iterator[Any]:
    if stage.kind == "Unknown":
        raise StepsightError(f"cannot cache after {stage}: {stage.settings['why']}. Put the cache before it")
    if stage.kind == "Cache" and stage.setting("filename"):
        raise StepsightError(f"cannot cache after {stage}: its file may be stale. Remove that cache")
    if stage.kind == "Shuffle" and not is_seeded(stage):
        raise StepsightError(
            f"cannot cache after {stage}: its order is random. Give it a seed, or put it after the cache"
        )
    if stage.kind == "Interleave":
        yield internals.cycle_length(stage)
    if stage.kind == "Files" or (not stage.inputs and not stage.settings):
        yield digests.of_nodes(internals.nodes_of(stage))
    for name, value in sorted(stage.settings.items()):
        if name not in (*_FOR_SPEED_ONLY, *_IMPLIED_BY_SPEC) and stage.kind != "Prefetch":
            leaves = tf.nest.flatten(value, expand_composites=True)
            yield from (name, *(_of_value(stage, leaf) if tf.is_tensor(leaf) else repr(leaf) for leaf in leaves))
    for function in stage.functions:
        yield from (digests.of_function(function), *(_of_value(stage, value) for value in function.captures))


def _of_value(stage: Stage, tensor: tf.Tensor) -> bytes:
    if tensor.dtype == tf.resource:
        if (entries := tables.contents(tensor)) is None:
            raise StepsightError(f"cannot cache {stage}: it holds a table or variable whose contents cannot be read")
        return digests.of_parts(entries)
    if tensor.dtype == tf.variant and (stage.functions or element_ops.holds_datasets(stage.spec)):
        raise StepsightError(
            f"cannot cache {stage}: it holds another dataset, whose files are unknown. Build that dataset inside "
            "the function, or join it with zip or concatenate"
        )
    return digests.of_tensor(tensor)


def texts_of(stage: Stage) -> Iterator[str]:
    """The strings in a stage's tensors and constants that are short enough to be a path."""
    tensors = [*stage.settings.get("tensors", ()), *(value for f in stage.functions for value in f.captures)]
    texts = [text for tensor in tensors if tensor.dtype == tf.string for text in tf.reshape(tensor, [-1]).numpy()]
    constants = (node for function in stage.functions for node in function.nodes if node.op == "Const")
    texts += [text for node in constants for text in node.attr["value"].tensor.string_val]
    return (os.fsdecode(text) for text in texts if len(text) < 4096)


def _exists(name: str) -> bool:
    return bool(remote_stat(name)) if "://" in name else "\0" not in name and os.path.exists(name)  # noqa: PTH110


def is_file(name: str) -> bool:
    return "://" not in name and os.path.isfile(name)  # noqa: PTH113


def remote_stat(name: str) -> Any:
    try:
        return tf.io.gfile.stat(name)
    except tf.errors.OpError:
        return None


def _state(name: str, cache_folder: Path) -> Iterator[tuple[Any, ...]]:
    """Path, size and modification time of a file, or of every file below a folder."""
    if "://" in name:
        remote = remote_stat(name)
        if remote is not None and remote.is_directory:
            for child in sorted(tf.io.gfile.listdir(name)):
                yield from _state(tf.io.gfile.join(name, child), cache_folder)
        else:
            yield name, remote and (remote.length, remote.mtime_nsec)
        return
    path = Path(name).absolute()
    try:
        status = path.stat()
        children = sorted(path.iterdir()) if stat.S_ISDIR(status.st_mode) else None
    except (OSError, ValueError):
        yield str(path), None
        return
    if children is None:
        yield str(path), status.st_size, status.st_mtime_ns
    for child in children or ():
        is_ours = child.suffix in (".rows", ".partial") and path.resolve() == cache_folder.resolve()
        is_loop = child.is_symlink() and path.resolve().is_relative_to(child.resolve())
        if not is_ours and not is_loop:
            yield from _state(str(child), cache_folder)
