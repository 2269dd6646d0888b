"""Finds the validation rows that equal training rows, where both are arrays in memory."""

import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stepsight.checking.checker import Checker
from stepsight.checking.compiled import tensors
from stepsight.checking.curves import spread
from stepsight.checking.leak_rule import Bar, Overlap, report_overlap

Table = Sequence[NDArray[Any]]
"""Arrays of one length. A row is what they hold at one index."""

# This many rows are looked up, which gives the share that leaks to within a few percent.
PROBES = 256
# These are judgements. Public datasets have a few percent of their test rows in training, which is not the script's
# mistake. In data with few possible rows, the training rows repeat each other as often as validation rows repeat them.
BAR = Bar(samples=8, share=0.1, times_natural=4)
# They keep the search within about a tenth of a second.
MAX_ROWS, MAX_TEXT_ROWS, MAX_VALUES, MAX_COLUMNS, MAX_CANDIDATES = 2_000_000, 200_000, 4_000_000, 48, 32


def table_of(data: object) -> Table | None:
    """None unless all of it is arrays in the host's memory."""
    parts = _parts(data)
    arrays = [tensors.to_numpy(part) if _is_at_hand(part) else None for part in parts]
    table = [array for array in arrays if array is not None and array.ndim and array.size]
    return table if table and len(table) == len(parts) and len({len(array) for array in table}) == 1 else None


def _parts(data: object) -> list[Any]:
    if isinstance(data, dict):
        data = [data[key] for key in sorted(data, key=str)]
    if isinstance(data, list | tuple):
        # A long list holds rows, not a model's inputs.
        return [leaf for part in data for leaf in _parts(part)] if len(data) <= 256 else [data]
    return [] if data is None else [data]


def _is_at_hand(part: object) -> bool:
    return tensors.is_on_host(part) or type(part).__module__.startswith("pandas")


class SplitHashes(NamedTuple):
    """Those of a split whose hashes tell its two parts apart."""

    training: NDArray[np.uint64]
    validation: NDArray[np.uint64]
    """Of some of its rows."""

    def validates_on(self, other: "SplitHashes") -> Overlap | None:
        """None unless most of its validation rows are training rows of the other."""
        overlap = Overlap(int(np.isin(self.validation, other.training).sum()), len(self.validation))
        return overlap if overlap.shared >= max(BAR.samples, overlap.compared / 2) else None


def inspect_overlap(
    checker: Checker, train: Table, validation: Table, source: str | None, *, least: float = 0
) -> SplitHashes | None:
    """`least` is a share of the rows below which nothing is reported."""
    if [part.shape[1:] for part in train] != [part.shape[1:] for part in validation]:
        return None
    has_text = any(part.dtype.kind in "OSU" for part in (*train, *validation))
    if not BAR.samples <= len(train[0]) <= (MAX_TEXT_ROWS if has_text else MAX_ROWS):
        return None
    with np.errstate(all="ignore"):
        index = _Index(train)
        probes = spread(len(validation[0]), PROBES)
        rows = [part[probes] for part in validation]
        overlap = Overlap(index.count_known(rows), len(probes))
        share = overlap.shared / overlap.compared
        # The natural share takes as long again to find.
        if share >= least and BAR.is_reached(overlap) and BAR.is_reached(overlap, index.natural_share()):
            report_overlap(checker, overlap, "error" if share > 0.5 else "warning", source)
        return index.split_with(rows)


class _Index:
    """Rows are found by a hash of some of their columns, and then compared in full."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._columns = max(4, min(MAX_COLUMNS, MAX_VALUES // (len(table[0]) * len(table))))
        self._hashes = self._hashed(table)
        self._order = np.argsort(self._hashes)
        self._sorted = self._hashes[self._order]

    def count_known(self, rows: Table) -> int:
        return sum(
            any(self._equals(candidate, rows, place) for candidate in self._candidates(value)[:MAX_CANDIDATES])
            for place, value in enumerate(self._hashed(rows))
        )

    def split_with(self, rows: Table) -> SplitHashes | None:
        hashes = self._hashed(rows)
        alike = sum(len(self._candidates(value)) > 0 for value in hashes)
        return SplitHashes(self._sorted, hashes) if alike < BAR.share * len(hashes) else None

    def natural_share(self) -> float:
        """The share of the rows that have a twin. In doubt, a row has one."""
        probes = spread(len(self._hashes), PROBES)
        twins = 0
        for row in probes:
            others = self._candidates(self._hashes[row])
            twins += len(others) > MAX_CANDIDATES or any(
                other != row and self._equals(other, self._table, row) for other in others
            )
        return twins / len(probes)

    def _candidates(self, value: np.uint64) -> NDArray[np.intp]:
        return self._order[np.searchsorted(self._sorted, value) : np.searchsorted(self._sorted, value, "right")]

    def _equals(self, own: int, rows: Table, place: int) -> bool:
        return all(np.array_equal(ours[own], theirs[place]) for ours, theirs in zip(self._table, rows, strict=True))

    def _hashed(self, table: Table) -> NDArray[np.uint64]:
        hashes = np.zeros(len(table[0]), np.uint64)
        for part in table:
            width = part[0].size if part.ndim > 1 else 1
            # The golden ratio spreads the columns over an image, where even steps could all fall on its blank edge.
            columns = np.arange(width) if width <= self._columns else np.arange(self._columns) * 0.618034 % 1 * width
            places: Any = np.unravel_index(columns.astype(int), part.shape[1:]) if part.ndim > 1 else [None]
            chosen = part[:, *places]
            for column in chosen.T:
                hashes = hashes * np.uint64(1_000_003) + _bits(column)
        return hashes


def _bits(column: NDArray[Any]) -> NDArray[np.uint32]:
    if column.dtype.kind in "biuf" or tensors.is_float(column):
        return column.astype(np.float32).view(np.uint32)
    texts = (
        one if isinstance(one, bytes) else one.encode(errors="replace") if isinstance(one, str) else b""
        for one in column
    )
    return np.fromiter(map(zlib.crc32, texts), np.uint32, len(column))
