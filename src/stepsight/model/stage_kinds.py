"""The names that reports give to pipeline stages."""

import re

from stepsight.model.report import Stage

LOADERS = frozenset({"DataLoader", "PyDataset"})
READERS = frozenset({"TFRecord", "TextLine", "FixedLengthRecord", "Generator"})
# A placeholder for the stages that lie further upstream than Stepsight follows a pipeline.
EARLIER = "EarlierStages"
# The name of a cache that Stepsight added. A trace shows the cache's internal stages, but not those that fill it.
OUR_CACHE = "made by stepsight.data"
# Labels the part of the wait that no stage accounts for.
NO_STAGE = "no traced stage"

_SAME_AS = {
    "ForeverRepeat": "Repeat",
    "FiniteRepeat": "Repeat",
    "EmptyRepeat": "Repeat",
    "FiniteTake": "Take",
    "EmptyTake": "Take",
    "FiniteSkip": "Skip",
    "EmptySkip": "Skip",
    "MemoryCache": "Cache",
    "FileCache": "Cache",
    "FromTensor": "Tensor",
    "Csv": "CSV",
}
_ORDINALS = ("first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth")
_METHODS = {
    "TensorSlice": "from_tensor_slices",
    "Tensor": "from_tensors",
    "Generator": "from_generator",
    "DirectedInterleave": "sample_from_datasets",
    "CSV": "CsvDataset",
}


def stage_kind(op: str) -> str:
    """Normalises the name of an iterator, op or Python class: `ParallelMapV2` and `_MapDataset` both give `Map`."""
    bare = re.sub(r"^_?(Legacy)?(Parallel)?|(Dataset)?(V\d)?$", "", op) or op
    return _SAME_AS.get(bare, bare)


def stage_label(kind: str, name: str | None) -> str:
    """A stage's name as it appears in the user's code, such as `map decode`."""
    if kind in LOADERS:
        return f"{kind}({name})" if name else kind
    method = _METHODS.get(kind) or (
        f"{kind}Dataset" if kind in READERS else re.sub(r"(?<=[a-z])(?=[A-Z])", "_", kind).lower()
    )
    return f"{method} {name}" if name else method


def located(stage: Stage, pipeline: list[Stage]) -> str:
    """Names a stage in a sentence: `map decode (train.py:41)`, or `the second map` if it has no name or line."""
    label = stage_label(stage.kind, stage.name)
    if not stage.name:
        is_ambiguous = not stage.source and sum(other.kind == stage.kind for other in pipeline) > 1
        ordinal = _ORDINALS[stage.position] if stage.position < len(_ORDINALS) else f"#{stage.position + 1}"
        label = f"the {ordinal} {label}" if is_ambiguous else f"the {label}"
    return f"{label} ({stage.source})" if stage.source else label
