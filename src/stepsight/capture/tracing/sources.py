"""What a capture notes about the data's source."""

import sys
from contextlib import suppress
from typing import Any

from stepsight.model.notes import NotedStage
from stepsight.tfgraph.sites import short_site


def describe(source: Any) -> tuple[list[NotedStage], int | None]:
    """Its stages, and the number of batches in an epoch. Nothing is read from it."""
    stages: list[NotedStage] = []
    # A source that we cannot see into must not cost the capture.
    with suppress(Exception):
        if "tensorflow" in sys.modules:
            from stepsight.tfgraph import describe as tf_describe

            stages = tf_describe.stages_of(source)
        if loader := _data_loader(source) or _keras_dataset(source):
            stages = [loader]
    batches = length(source)
    # An epoch is one pass, however often a final repeat asks for another.
    for stage in reversed(stages):
        if stage.kind not in ("Prefetch", "Map", "Repeat") or len(stage.inputs) != 1:
            return stages, stage.elements or batches
    return stages, batches


def length(source: Any) -> int | None:
    module = sys.modules.get("torch.utils.data")
    with suppress(Exception):
        # A stream's length may take a pass over it, and a loader that was asked for it warns when workers yield more.
        if module and isinstance(getattr(source, "dataset", source), module.IterableDataset):
            return None
        return len(source)
    return None


def _data_loader(source: Any) -> NotedStage | None:
    module = sys.modules.get("torch.utils.data")
    if not module or not isinstance(source, module.DataLoader):
        return None
    dataset = source.dataset
    while isinstance(dataset, module.Subset):
        dataset = dataset.dataset
    load = getattr(type(dataset), "__iter__" if isinstance(dataset, module.IterableDataset) else "__getitem__", None)
    return NotedStage(
        kind="DataLoader",
        function=type(dataset).__name__,
        source=_users_line(load),
        parallelism=source.num_workers,
        persistent=bool(source.persistent_workers),
        elements=length(source),
    )


def _keras_dataset(source: Any) -> NotedStage | None:
    module = sys.modules.get("keras")
    if not module or not isinstance(source, module.utils.PyDataset):
        return None
    kind, workers = type(source), source.workers if source.workers > 1 else 0
    return NotedStage(
        kind="PyDataset", function=kind.__name__, source=_users_line(kind.__getitem__), parallelism=workers
    )


def _users_line(function: object) -> str | None:
    code = getattr(function, "__code__", None)
    return (
        short_site(code.co_filename, code.co_firstlineno) if code and "site-packages" not in code.co_filename else None
    )
