"""`compare`: whether two datasets yield the same data."""

from __future__ import annotations

import hashlib
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from stepsight.data.analysis.flow import Flow
from stepsight.data.support.arguments import check_amount, check_count, check_dataset, check_flag
from stepsight.model.errors import StepsightError
from stepsight.model.text import printable
from stepsight.tfgraph.reading import read

Array = np.ndarray[Any, Any]
Parts = list[tuple[str, Array]]
"""An element as its dense arrays, each with the path that leads to it."""


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """The result of `compare`. It is truthy if the data is the same."""

    same: bool
    same_shapes: bool
    """Batch counts, structure, dtypes and shapes agree, whatever the values."""
    batches: tuple[int, int]
    checksums: tuple[str, str]
    difference: str | None
    """A description of the first difference."""

    def __bool__(self) -> bool:
        return self.same

    def __str__(self) -> str:
        if self.same:
            exact = self.checksums[0] == self.checksums[1]
            detail = f"checksum {self.checksums[0]}" if exact else "within the tolerance"
            return f"Same data: {self.batches[0]} batches, {detail}."
        return printable(f"{'Same shapes, different values' if self.same_shapes else 'Different'}: {self.difference}.")


def compare(
    a: tf.data.Dataset,
    b: tf.data.Dataset,
    *,
    batches: int | None = None,
    epochs: int = 1,
    ordered: bool = True,
    tolerance: float = 0,
) -> Comparison:
    """Read both for `epochs` passes, of at most `batches` each. Without `ordered`, batches may come in any order.

    Floats may differ by `tolerance`; at 0 they must be equal bit for bit.
    """
    check_count(batches, "batches")
    check_count(epochs or 0, "epochs")
    check_flag(ordered, "ordered")
    check_amount(tolerance, "tolerance")
    for dataset in (a, b):
        check_dataset(dataset, "compare")
        if batches is None and is_endless(dataset):
            raise StepsightError("this dataset is endless; say how much to compare, as in compare(a, b, batches=100)")
    sides, difference = (_Side("first", ordered), _Side("second", ordered)), None
    for epoch in range(epochs):
        streams = [side.read(dataset, batches) for side, dataset in zip(sides, (a, b), strict=True)]
        found = (_in_order if ordered else _in_any_order)(streams[0], streams[1], tolerance)
        if found and not difference:
            difference = f"epoch {epoch}, {found}" if epochs > 1 else found
    return Comparison(
        same=difference is None,
        same_shapes=sides[0].shapes.digest() == sides[1].shapes.digest(),
        batches=(sides[0].count, sides[1].count),
        checksums=(sides[0].values.hexdigest()[:16], sides[1].values.hexdigest()[:16]),
        difference=difference,
    )


def is_endless(dataset: tf.data.Dataset) -> bool:
    root = read(dataset)
    return Flow(root, as_built=True).is_endless(root)


def parts_of(element: Any, path: str = "") -> Parts:
    if isinstance(element, Mapping):
        return [part for key in sorted(element, key=repr) for part in parts_of(element[key], f"{path}[{key!r}]")]
    if isinstance(element, tuple | list):
        names = [f".{name}" for name in getattr(element, "_fields", ())] or [f"[{i}]" for i in range(len(element))]
        return [part for name, item in zip(names, element, strict=True) for part in parts_of(item, path + name)]
    if isinstance(element, tf.RaggedTensor):
        return parts_of(element.row_splits, f"{path}.row_splits") + parts_of(element.values, f"{path}.values")
    if isinstance(element, tf.SparseTensor):
        fields = ("dense_shape", "indices", "values")
        return [part for name in fields for part in parts_of(getattr(element, name), f"{path}.{name}")]
    if isinstance(element, tf.data.Dataset):
        return parts_of(list(element), f"{path}.window")
    if isinstance(element, tf.experimental.Optional):
        return parts_of([element.get_value()] if element.has_value() else [], f"{path}.optional")
    if isinstance(element, tf.TensorArray):
        return parts_of([element.read(i) for i in range(int(element.size()))], f"{path}.array")
    if element is None:
        return [(f"{path}.none", np.zeros(0))]
    if not isinstance(element, tf.Tensor):
        return parts_of(tf.nest.flatten(element, expand_composites=True), f"{path}.{type(element).__name__}")
    if element.dtype in (tf.variant, tf.resource):
        raise StepsightError(f"element{path} is a {element.dtype.name} tensor, which has no values to compare")
    return [(path, np.asarray(element.numpy(), dtype=object if element.dtype == tf.string else None))]


def first_difference(a: Parts, b: Parts, tolerance: float = 0) -> str | None:
    if [path for path, _ in a] != [path for path, _ in b]:
        return f"the structure is {_outline(a)} against {_outline(b)}"
    for (path, x), (_, y) in zip(a, b, strict=True):
        if x.dtype != y.dtype:
            return f"element{path} has dtype {_dtype(x)} against {_dtype(y)}"
        if x.shape != y.shape:
            return f"element{path} has shape {x.shape} against {y.shape}"
        if (unequal := _unequal(x, y, tolerance)).any():
            index = np.unravel_index(int(np.argmax(unequal)), x.shape)
            where = f" at {[int(i) for i in index]}" if index else ""
            return f"element{path}{where} is {_shown(x[index])} against {_shown(y[index])}"
    return None


class _Side:
    def __init__(self, name: str, ordered: bool) -> None:
        self._name, self._ordered = name, ordered
        self.count = 0
        self.shapes, self.values = hashlib.sha256(), hashlib.sha256()

    def read(self, dataset: tf.data.Dataset, batches: int | None) -> Iterator[Parts]:
        shapes, values = [], []
        try:
            for element in itertools.islice(dataset, batches):
                parts = parts_of(element)
                shapes.append(_checksum(parts, lambda array: False))
                values.append(_checksum(parts))
                yield parts
        except tf.errors.OpError as error:
            raise StepsightError(f"the {self._name} dataset failed at batch {len(values)}: {error.message}") from error
        self.count += len(values)
        for total, digests in ((self.shapes, shapes), (self.values, values)):
            total.update(b"".join(digests if self._ordered else sorted(digests)) + b"end of epoch")


def _in_order(a: Iterator[Parts], b: Iterator[Parts], tolerance: float) -> str | None:
    difference = None
    for index, (x, y) in enumerate(itertools.zip_longest(a, b)):
        if difference is None and (x is None or y is None):
            difference = (
                f"the {'first' if x is None else 'second'} dataset ends after {index} batches, the other goes on"
            )
        elif difference is None and (found := first_difference(x, y, tolerance)):
            difference = f"batch {index}: {found}"
    return difference


def _in_any_order(a: Iterator[Parts], b: Iterator[Parts], tolerance: float) -> str | None:
    if tolerance:
        left, right = list(a), list(b)
        lengths, unmatched = (len(left), len(right)), _unmatched_within(left, right, tolerance)
    else:
        ours, theirs = [_checksum(parts) for parts in a], Counter(_checksum(parts) for parts in b)
        lengths, unmatched = (len(ours), theirs.total()), None
        for index, checksum in enumerate(ours):
            theirs[checksum] -= 1
            if theirs[checksum] < 0:
                unmatched = index
                break
    if lengths[0] != lengths[1]:
        return f"{lengths[0]} batches against {lengths[1]}"
    return None if unmatched is None else f"batch {unmatched} of the first dataset has no match in the second"


def _unmatched_within(left: list[Parts], right: list[Parts], tolerance: float) -> int | None:
    """The first element that has no partner within the tolerance, or None.

    Closeness is not transitive, so greedy pairing could miss a full matching. This searches for augmenting paths.
    """
    groups: defaultdict[bytes, list[int]] = defaultdict(list)
    for index, parts in enumerate(right):
        groups[_checksum(parts, _is_exact)].append(index)
    members = {key: np.array(indices) for key, indices in groups.items()}
    leads = np.array([_lead(parts) for parts in right])

    def near(index: int) -> Iterator[int]:
        group = members.get(_checksum(left[index], _is_exact), np.zeros(0, int))
        close = group[np.abs(leads[group] - _lead(left[index])) <= tolerance]
        free_first = sorted(close.tolist(), key=lambda other: other in owner)
        return (other for other in free_first if first_difference(left[index], right[other], tolerance) is None)

    owner: dict[int, int] = {}
    partner: dict[int, int] = {}
    for start in range(len(left)):
        reached_from: dict[int, int] = {}
        queue, free = [start], None
        while queue and free is None:
            index = queue.pop(0)
            for other in near(index):
                if reached_from.setdefault(other, index) != index:
                    continue
                if other not in owner:
                    free = other
                    break
                queue.append(owner[other])
        if free is None:
            return start
        while free is not None:
            index = reached_from[free]
            owner[free], partner[index], free = index, free, partner.get(index)
    return None


def _lead(parts: Parts) -> float:
    """An element's first float, which rules out most candidates cheaply."""
    firsts = (complex(array.flat[0]).real for _, array in parts if array.size and not _is_exact(array))
    return float(np.nan_to_num(next(firsts, 0), posinf=0, neginf=0))


def _is_exact(array: Array) -> bool:
    return array.dtype.kind in "Obiu"


def _unequal(x: Array, y: Array, tolerance: float) -> Array:
    if _is_exact(x):
        return np.asarray(x != y)
    if not tolerance:
        bits = f"V{x.dtype.itemsize}"
        return np.asarray(np.ascontiguousarray(x).view(bits) != np.ascontiguousarray(y).view(bits)).reshape(x.shape)
    wide = np.complex128 if x.dtype.kind == "c" else np.float64
    return np.asarray(~np.isclose(x.astype(wide), y.astype(wide), rtol=0, atol=tolerance, equal_nan=True))


def _checksum(parts: Parts, with_values: Any = lambda array: True) -> bytes:
    digest = hashlib.sha256()
    for path, array in parts:
        digest.update(f"{path} {array.dtype} {array.shape};".encode())
        if with_values(array) and array.dtype == object:
            digest.update(b"".join(len(text).to_bytes(8, "little") + text for text in array.flat))
        elif with_values(array):
            digest.update(array.tobytes())
    return digest.digest()


def _outline(parts: Parts) -> str:
    return ", ".join(f"element{path}" for path, _ in parts[:8]) + (", ..." if len(parts) > 8 else "")


def _dtype(array: Array) -> str:
    return "string" if array.dtype == object else str(array.dtype)


def _shown(value: Any) -> str:
    return repr(value[:60]) + ("..." if len(value) > 60 else "") if isinstance(value, bytes) else str(value)
