"""Plain code for the file names and labels that a Keras `*_dataset_from_directory` has listed."""

from __future__ import annotations

import ast
import os
from typing import Any

from stepsight.data.quoting import Quoter
from stepsight.tfgraph.stage import Stage

_PATHS = "tf.data.Dataset.from_tensor_slices({loaded}.file_paths)"
_LABELS = (
    "tf.data.Dataset.from_tensor_slices("
    "tf.constant([{loaded}.class_names.index(path.split('/')[-2]) for path in {loaded}.file_paths], tf.{dtype}))"
)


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
