"""The names that reports give to pipeline stages."""

import re

READERS = frozenset({"TFRecord", "TextLine", "FixedLengthRecord", "Generator"})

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
    "Csv": "CSV",
}
_METHODS = {
    "TensorSlice": "from_tensor_slices",
    "Tensor": "from_tensors",
    "Generator": "from_generator",
    "DirectedInterleave": "sample_from_datasets",
    "DataLoader": "DataLoader",
    "CSV": "CsvDataset",
}


def stage_kind(op: str) -> str:
    """One kind for an iterator's, an op's and a Python class's name: `ParallelMapV2` and `_MapDataset` are `Map`."""
    bare = re.sub(r"^_?(Legacy)?(Parallel)?|(Dataset)?(V\d)?$", "", op) or op
    return _SAME_AS.get(bare, bare)


def stage_label(kind: str, name: str | None) -> str:
    """As the user would recognise it, such as `map decode`."""
    method = _METHODS.get(kind) or (
        f"{kind}Dataset" if kind in READERS else re.sub(r"(?<=[a-z])(?=[A-Z])", "_", kind).lower()
    )
    return f"{method} {name}" if name else method


def located(kind: str, name: str | None, source: str | None) -> str:
    """Such as `map decode (train.py:41)`."""
    return stage_label(kind, name) + (f" ({source})" if source else "")
