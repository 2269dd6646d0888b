"""Plain code for the stages that one call of a library built, such as a Keras `*_dataset_from_directory`."""

from __future__ import annotations

import ast
import os
from dataclasses import dataclass
from typing import Any

from stepsight.data.codegen.quoting import Quoter, UnwritableError
from stepsight.tfgraph.layouts import LAYOUTS
from stepsight.tfgraph.stage import Stage

_PATHS = "tf.data.Dataset.from_tensor_slices({loaded}.file_paths)"
_LABELS = (
    "tf.data.Dataset.from_tensor_slices("
    "tf.constant([{loaded}.class_names.index(path.split('/')[{depth}]) for path in {loaded}.file_paths], tf.{dtype}))"
)


@dataclass(frozen=True)
class LoaderCall:
    call: ast.Call
    input: Stage | None
    """The dataset that the call was made on, if it is a method such as `rejection_resample`."""
    is_changed: bool


def as_loader_call(last: Stage, root: Stage, quoter: Quoter) -> LoaderCall | None:
    """The library call that built this stage and those before it, if they cannot be written one by one."""

    def is_from_loader(stage: Stage) -> bool:
        return (stage.site, stage.loader) == (last.site, last.loader)

    def follows_loader(stage: Stage) -> bool:
        return any(is_from_loader(part) for upstream in stage.walk() for part in (upstream, *upstream.parts))

    if last.loader is None or (call := quoter.call(last, last.loader)) is None:
        return None
    later = (stage for stage in root.walk() if stage is not last and last in stage.walk())
    if any(is_from_loader(part) for stage in later for part in (stage, *stage.parts)):
        return None
    inside = [stage for stage in last.walk() if follows_loader(stage)]
    # One of the user's stages may have been moved in among them.
    theirs = (part for stage in inside for part in (stage, *stage.parts) if part.original is not None or part.functions)
    inputs = list(dict.fromkeys(upstream for stage in inside for upstream in stage.inputs if upstream not in inside))
    if not all(map(is_from_loader, theirs)) or len(inputs) != (last.loader == "rejection_resample"):
        return None
    if all(as_listed(stage, root, quoter) for stage in inside if not stage.inputs):
        return None
    return LoaderCall(call, inputs[0] if inputs else None, any(map(is_changed, inside)))


def is_changed(stage: Stage) -> bool:
    is_retuned = stage.layout is not None and not LAYOUTS[stage.layout].home.endswith(type(stage.original).__name__)
    return stage.original is None or bool(stage.plain) or is_retuned


def as_listed(source: Stage, root: Stage, quoter: Quoter) -> tuple[ast.Call, str] | None:
    """The loader's call, and code that rebuilds the source from its result `{loaded}`. None if that would differ."""
    call = quoter.call(source, source.loader) if source.loader and source.kind == "Slices" else None
    if call is None or len(source.settings["tensors"]) != 1 or (loaded := _result(source, root)) is None:
        return None
    (column,) = source.settings["tensors"]
    elements = column.numpy().tolist()
    if elements == [os.fsencode(path) for path in loaded.file_paths]:
        return call, _PATHS
    numbers = {name: number for number, name in enumerate(getattr(loaded, "class_names", None) or ())}
    folders = [path.split("/") for path in loaded.file_paths]
    # A class's folder may have folders of its own, to any depth.
    for depth in (-2, *range(min(map(len, folders)) - 1)):
        if elements == [numbers.get(parts[depth]) if len(parts) > 1 else None for parts in folders]:
            return call, _LABELS.replace("{dtype}", column.dtype.name).replace("{depth}", str(depth))
    return None


def loading(stage: Stage, call: ast.Call, root: Stage, quoter: Quoter) -> str:
    """The text of the loader's call. If it may return a training and a validation set, the text picks the right one."""
    text = quoter.text(stage, call)
    subsets = (keyword.value for keyword in call.keywords if keyword.arg in ("subset", None))
    is_single = all(isinstance(value, ast.Constant) and value.value != "both" for value in subsets)
    if is_single or not str(stage.loader).endswith("_from_directory"):
        return text
    if (loaded := _result(stage, root)) is not None:
        return f"next(one for one in tf.nest.flatten({text}) if one.file_paths[0] == {loaded.file_paths[0]!r})"
    # Of the two, only the training set is shuffled.
    is_shuffled = any(part.kind == "Shuffle" and part.loader == stage.loader for part in stage.walk())
    if not is_shuffled and any(keyword.arg in ("shuffle", None) for keyword in call.keywords):
        raise UnwritableError(stage)
    return f"tf.nest.flatten({text})[{0 if is_shuffled else -1}]"


def _result(stage: Stage, root: Stage) -> Any:
    """The dataset that the loader returned."""
    later = (part for other in root.walk() if stage in other.walk() for part in (other, *other.parts))
    return next((s.original for s in later if s.site == stage.site and hasattr(s.original, "file_paths")), None)
