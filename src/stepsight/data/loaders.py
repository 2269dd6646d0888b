"""Plain code for the stages that one call of a library built, such as a Keras `*_dataset_from_directory`."""

from __future__ import annotations

import ast
import os
from dataclasses import dataclass
from typing import Any

from stepsight.data.quoting import Quoter
from stepsight.tfgraph.layouts import LAYOUTS
from stepsight.tfgraph.stage import Stage

_PATHS = "tf.data.Dataset.from_tensor_slices({loaded}.file_paths)"
_LABELS = (
    "tf.data.Dataset.from_tensor_slices("
    "tf.constant([{loaded}.class_names.index(path.split('/')[-2]) for path in {loaded}.file_paths], tf.{dtype}))"
)


@dataclass(frozen=True)
class Whole:
    call: ast.Call
    input: Stage | None
    """For a method, such as `rejection_resample`: what it was called on."""
    is_changed: bool


def as_whole(last: Stage, root: Stage, quoter: Quoter) -> Whole | None:
    """For the last stage that a library built from parts that we cannot name: the call that makes them all again."""

    def is_its(stage: Stage) -> bool:
        return (stage.site, stage.loader) == (last.site, last.loader)

    def follows_its(stage: Stage) -> bool:
        return any(is_its(part) for upstream in stage.walk() for part in (upstream, *upstream.parts))

    if last.loader is None or (call := quoter.call(last, last.loader)) is None or "'both'" in ast.unparse(call):
        return None
    later = (stage for stage in root.walk() if stage is not last and last in stage.walk())
    if any(is_its(part) for stage in later for part in (stage, *stage.parts)):
        return None
    inside = [stage for stage in last.walk() if follows_its(stage)]
    # One of the user's stages may have been moved in among them.
    theirs = (part for stage in inside for part in (stage, *stage.parts) if part.original is not None or part.functions)
    inputs = list(dict.fromkeys(upstream for stage in inside for upstream in stage.inputs if upstream not in inside))
    if not all(map(is_its, theirs)) or len(inputs) != (last.loader == "rejection_resample"):
        return None
    if all(as_listed(stage, root, quoter) for stage in inside if not stage.inputs):
        return None
    return Whole(call, inputs[0] if inputs else None, any(map(_is_changed, inside)))


def _is_changed(stage: Stage) -> bool:
    is_retuned = stage.layout is not None and not LAYOUTS[stage.layout].home.endswith(type(stage.original).__name__)
    return stage.original is None or bool(stage.plain) or is_retuned


def as_listed(source: Stage, root: Stage, quoter: Quoter) -> tuple[str, str] | None:
    """The loader's call, and the source in terms of its result, `{loaded}`; None unless that gives the same rows."""
    call = quoter.call(source, source.loader) if source.loader and source.kind == "Slices" else None
    # With subset="both" the call returns two datasets.
    if call is None or "'both'" in (text := ast.unparse(call)) or len(source.settings["tensors"]) != 1:
        return None
    (column,) = source.settings["tensors"]
    rows = column.numpy().tolist()
    for stage in root.walk():
        if stage.site == source.site and source in stage.walk() and hasattr(stage.original, "file_paths"):
            if rows == [os.fsencode(path) for path in stage.original.file_paths]:
                return text, _PATHS
            if rows == _labels_by_folder(stage.original):
                return text, _LABELS.replace("{dtype}", column.dtype.name)
    return None


def _labels_by_folder(loaded: Any) -> list[int | None]:
    numbers = {name: number for number, name in enumerate(getattr(loaded, "class_names", None) or ())}
    return [numbers.get(path.rpartition("/")[0].rpartition("/")[2]) for path in loaded.file_paths]
