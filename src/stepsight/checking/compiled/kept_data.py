"""Keeps the latest batches of a training, and searches them and its arrays for NaN and infinity."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from stepsight.checking.compiled import tensors, transfer
from stepsight.checking.devices.read_queue import ReadQueue

# A loss is read some steps after its batch went in. Fewer large batches are kept, so that memory does not run out.
KEPT_BATCHES, KEPT_VALUES = 64, 2**23
# A larger array is not copied from its device.
MAX_COPIED_VALUES = 2**26
_CHUNK_VALUES = 2**22
# The chance that shuffled steps met no bad row, where this many were to be expected, is 1 in 3,000.
SURELY_MET = 8
COMPARED_BATCHES = 8

Parts = list[tuple[str, Any]]
"""A batch's parts, each with what it is, such as "inputs"."""


class Verdict(NamedTuple):
    bad_values: str | None
    """A sentence that says where they are."""
    was_searched: bool
    """Whether all of the step's batch was looked at."""


def keras_parts(batch: object) -> Parts:
    if type(batch) in (tuple, list) and len(batch) <= 3:  # type: ignore[arg-type]
        return list(zip(("inputs", "targets", "sample weights"), batch, strict=False))  # type: ignore[call-overload]
    return [("inputs", batch)]


def _unnamed_parts(batch: object) -> Parts:
    return [(f"array of shape {tensors.shape_of(part)}", part) for part in tensors.leaves(batch)]


class KeptData:
    def __init__(self, queue: ReadQueue) -> None:
        self._queue = queue
        self.parts_of: Callable[[object], Parts] = _unnamed_parts
        self.arrays: Parts = []
        """All of the training data, if it is in memory."""
        self.arrays_since, self.rows_a_step = 0, 0
        """The step after which training on those arrays began, and its batch size."""
        self._batches: deque[tuple[int, object]] = deque()

    def note_batch(self, step: int, batch: object) -> None:
        if batch is None:
            return
        if self._batches.maxlen is None:
            size = sum(map(_size_of, tensors.leaves(batch)))
            self._batches = deque(maxlen=min(KEPT_BATCHES, KEPT_VALUES // max(size, 1)))
        self._batches.append((step, batch))

    def forget(self) -> None:
        self._batches, self.arrays = deque(), []

    def search(self, step: int, sound_step: int, use: Callable[[Verdict], None]) -> None:
        """`use` is called once the data has reached the host.

        The steps up to `sound_step` did no harm. If they met bad values too, the model masks those.
        """
        batches = dict(self._batches)
        has_batch = step in batches
        # A script may fill one array anew for each step.
        is_overwritten = bool(_addresses(batches.get(step)) & _addresses(batches.get(step + 1)))
        # A ReLU may turn NaN into zero. The loss then stays finite, though the gradient is not.
        own = _leaves(self.parts_of(batches.get(step)))
        suspects = [number for number in batches if min(sound_step, step - 2) < number < step]
        earlier = {number: _leaves(self.parts_of(batches[number])) for number in suspects}
        sound_batches = [batch for number, batch in self._batches if number <= min(sound_step, step - 2)]
        sound = [leaf for batch in sound_batches[-COMPARED_BATCHES:] for leaf in _leaves(self.parts_of(batch))]
        sound_rows = (sound_step - self.arrays_since) * self.rows_a_step
        whole = _leaves(self.arrays)
        is_readable = bool(whole) and all(type(one) is np.ndarray and one.dtype != object for _, one in whole)
        whole = [(name, one) for name, one in whole if tensors.is_on_host(one) or _size_of(one) <= MAX_COPIED_VALUES]
        groups = [own, sound, whole, *earlier.values()]

        def judge(arrays: transfer.Arrays) -> None:
            arrived = iter(arrays)
            ours, harmless, data, *before = ([(name, next(arrived)) for name, _ in parts] for parts in groups)
            masked = {part[0] for part in harmless if any(_bad_values([part]))}
            masked |= {name for name, values in data if _is_bad_among(values, sound_rows)}
            ours, data, *before = ([one for one in parts if one[0] not in masked] for parts in (ours, data, *before))
            in_batches = (
                f"The batch of step {number:,} has {found}."
                for number, parts in (*zip(earlier, before, strict=True), (step, ours))
                for found in _bad_values(parts)
            )
            sentence = next(in_batches, None)
            if (sentence or not has_batch) and (found := next(_bad_values(data), None)):
                sentence = f"The training data has {found}."
            is_lost = any(tensors.is_tensor(one) and got is None for (_, one), got in zip(own, arrays, strict=False))
            use(Verdict(sentence, not masked and not is_overwritten and (not is_lost if has_batch else is_readable)))

        transfer.read(self._queue, [one for parts in groups for _, one in parts], judge)


def _leaves(parts: Parts) -> Parts:
    return [(name, leaf) for name, part in parts for leaf in tensors.leaves(part)]


def _addresses(batch: object) -> set[int]:
    return {one.ctypes.data for one in tensors.leaves(batch) if type(one) is np.ndarray and one.size}


def _size_of(value: object) -> int:
    return math.prod(size or 1 for size in tensors.shape_of(value) or ())


def _is_bad_among(values: Any, rows: int) -> bool:
    """Whether that many rows must have included a bad one, be they the first or drawn at random."""
    if rows <= 0 or values is None or not values.size or not values.ndim or not tensors.is_float(values):
        return False
    head = values[: max(1, _CHUNK_VALUES * len(values) // values.size)]
    is_bad = ~np.isfinite(head).reshape(len(head), -1).all(axis=1)
    if rows >= len(values):
        return any(_bad_values([("", values)]))
    return bool(is_bad[:rows].any() and is_bad.mean() * rows >= SURELY_MET)


def _bad_values(parts: Parts) -> Iterator[str]:
    for name, values in parts:
        if values is None or not values.size or not values.ndim or not tensors.is_float(values):
            continue
        length = max(1, _CHUNK_VALUES * len(values) // values.size)
        for start in range(0, len(values), length):
            if (is_bad := ~np.isfinite(values[start : start + length])).any():
                row, *rest = (int(index) for index in np.unravel_index(is_bad.argmax(), is_bad.shape))
                place = (start + row, *rest)
                kind = "NaN" if np.isnan(values[place]) else "infinity"
                yield f"{kind} in its {name}, first at index {list(place)}"
                break
