"""Decodes the values that were left in their files: histograms, images, audio, text and PR curves."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stepsight.runs.points import AUDIO, STRINGS, Rows
from stepsight.wire.messages import UnreadableValueError, parse, text

NUMBER_TYPES = {1: ("<f4", "floats"), 2: ("<f8", "doubles"), 3: ("<i4", "ints"), 9: ("<i8", "int64s")}
MAX_ELEMENTS = 10_000_000
MAX_DIMENSIONS = 32
# A tensor's list may stop early, and its last element is then repeated. Without a limit, twenty bytes could expand to
# millions of elements.
MAX_IMPLIED = 2000


class TextTable(NamedTuple):
    rank: int
    cells: list[list[str]]


def sample_counts(kind: str, rows: Rows) -> NDArray[np.int64]:
    """How many images or clips each point holds. A value that is not a tensor holds one."""
    strings = rows[STRINGS]
    return np.where(strings == 0, 1, strings // 2 if kind == AUDIO else np.maximum(strings - 2, 0))


def encoded_sample(kind: str, data: memoryview, sample: int) -> bytes:
    """An image file or an audio file, as it was logged."""
    value = parse("Value", data)
    if value.HasField("tensor"):
        samples = value.tensor.strings[::2] if kind == AUDIO else value.tensor.strings[2:]
    else:
        samples = [value.audio.encoded if kind == AUDIO else value.image.encoded]
    if not 0 <= sample < len(samples):
        raise UnreadableValueError(f"This step has no sample {sample}.")
    return bytes(samples[sample])


def buckets(data: memoryview) -> NDArray[np.float64]:
    """A histogram as rows of left edge, right edge and count."""
    value = parse("Value", data)
    if value.HasField("tensor"):
        table = numbers(value.tensor)
        if table.size and table.shape[1:] != (3,):
            raise UnreadableValueError(f"A histogram must have three columns, not the shape {table.shape}.")
        return table.reshape(-1, 3)
    histogram = value.histogram
    counts, edges = np.array(histogram.counts), np.array(histogram.right_edges)
    if len(edges) < len(counts) - 1:
        raise UnreadableValueError("A histogram has more counts than edges.")
    filled = np.flatnonzero(counts > 0)
    if not len(filled):
        return np.empty((0, 3))
    # The outermost edges may be the largest doubles, so use the observed minimum and maximum instead.
    inner = edges[filled[0] : filled[-1]]
    lefts, rights = np.append(histogram.min, inner), np.append(inner, histogram.max)
    return np.column_stack([lefts, rights, counts[filled[0] : filled[-1] + 1]])


def pr_curve(data: memoryview) -> dict[str, list[float]]:
    """The lists that TensorBoard serves, up to the last threshold at which anything is predicted positive."""
    table = np.nan_to_num(numbers(parse("Value", data).tensor), posinf=0, neginf=0)
    if table.ndim != 2 or len(table) != 6 or not table.size:
        raise UnreadableValueError(f"A PR curve must have six rows, not the shape {table.shape}.")
    counts = table[:4].clip(0, 2**53).astype(np.int64)
    end = int(np.flatnonzero(counts[0] + counts[1]).max(initial=0)) + 1
    names = ("true_positives", "false_positives", "true_negatives", "false_negatives")
    columns = {"precision": table[4], "recall": table[5], "thresholds": np.linspace(0, 1, table.shape[1])}
    return {name: row[:end].tolist() for name, row in (columns | dict(zip(names, counts, strict=True))).items()}


def text_table(data: memoryview) -> TextTable:
    """For a tensor with more than two dimensions, it returns the first two-dimensional slice."""
    tensor = parse("Value", data).tensor
    shape, strings = _shape(tensor), [text(raw) for raw in tensor.strings]
    height, width = (shape[-2:] if len(shape) >= 2 else [*shape, 1, 1][:2]) if strings else (0, 0)
    strings += strings[-1:] * _implied(len(strings), height * width, sum(map(len, strings[-1:])))
    return TextTable(len(shape), [strings[row * width : (row + 1) * width] for row in range(height if width else 0)])


def first_string(data: memoryview) -> bytes:
    strings = parse("Value", data).tensor.strings
    if not strings:
        raise UnreadableValueError("The logged tensor holds no text.")
    return bytes(strings[0])


def numbers(tensor: Any) -> NDArray[np.float64]:
    if tensor.dtype not in NUMBER_TYPES:
        raise UnreadableValueError(f"Tensors of TensorFlow's type {tensor.dtype} are not supported here.")
    layout, field = NUMBER_TYPES[tensor.dtype]
    shape = _shape(tensor)
    try:
        flat = np.frombuffer(tensor.content, layout) if tensor.content else np.array(getattr(tensor, field), float)
        if not tensor.content:
            flat = np.append(flat, np.full(_implied(len(flat), math.prod(shape)), flat[-1] if len(flat) else 0))
        with np.errstate(invalid="ignore"):  # A signalling NaN is a NaN like any other.
            return flat.astype(np.float64).reshape(shape)
    except ValueError:
        raise UnreadableValueError(f"A tensor's content does not fit its shape {tuple(shape)}.") from None


def _implied(listed: int, wanted: int, size_of_last: int = 1) -> int:
    if (wanted - listed) * max(size_of_last // 100, 1) > MAX_IMPLIED:
        raise UnreadableValueError(f"A tensor lists only {listed:,} of its {wanted:,} elements.")
    return max(wanted - listed, 0)


def _shape(tensor: Any) -> list[int]:
    shape = [dimension.size for dimension in tensor.shape.dimensions]
    if len(shape) > MAX_DIMENSIONS:
        raise UnreadableValueError(f"A tensor has {len(shape):,} dimensions; at most {MAX_DIMENSIONS} are read.")
    if min(shape, default=0) < 0 or math.prod(size or 1 for size in shape) > MAX_ELEMENTS:
        raise UnreadableValueError(f"A tensor's shape {tuple(shape)} is invalid, or above {MAX_ELEMENTS:,} elements.")
    return shape
