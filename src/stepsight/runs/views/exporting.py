"""Exports scalars as a table with one row per point, in chunks."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator
from typing import BinaryIO, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from stepsight.model.errors import import_extra
from stepsight.model.series import Series
from stepsight.runs.json_numbers import json_numbers
from stepsight.runs.points import SCALARS
from stepsight.runs.run import Run, SupersededSeries, natural_order

COLUMNS = ("run", "tag", "step", "wall_time", "value", "attempt")
NAMED_RUNS = 3
CHUNK_ROWS = 65_536
ROW_GROUP_SIZE = 1 << 20
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


class TableChunk(NamedTuple):
    run: str
    tag: str
    steps: NDArray[np.int64]
    wall_times: NDArray[np.float64]
    values: NDArray[np.float64]
    attempt: int
    """0 is the current attempt, -1 what the last restart replaced, and so on."""


class LeftOut:
    """Counts the superseded points that an export omits. `str()` gives the warning for the user."""

    def __init__(self) -> None:
        self._counts: dict[Run, int] = {}
        self._total = 0

    def add(self, run: Run, series: Series) -> None:
        lost = sum(map(len, series.superseded))
        self._total += len(series) + lost
        if lost:
            self._counts[run] = self._counts.get(run, 0) + lost

    def __bool__(self) -> bool:
        return bool(self._counts)

    def __str__(self) -> str:
        runs, count = list(self._counts), sum(self._counts.values())
        causes = [f"run {run.name!r} restarted {run.restart_description}" for run in runs[:NAMED_RUNS]]
        if len(runs) > NAMED_RUNS:
            causes.append(f"so did {len(runs) - NAMED_RUNS:,} more")
        verb, them = ("is", "it") if count == 1 else ("are", "them")
        return f"{count:,} of {self._total:,} points {verb} left out, as restarts replaced {them}: {'; '.join(causes)}."


def numbered_attempts(current: Series, *, superseded: bool) -> Iterator[tuple[int, Series]]:
    for index, lost in enumerate(current.superseded if superseded else (), -len(current.superseded)):
        yield lost.attempt if isinstance(lost, SupersededSeries) else index, lost
    yield 0, current


def pieces(
    runs: Iterable[Run], chosen: Callable[[str], bool], *, superseded: bool, left_out: LeftOut | None = None
) -> Iterator[TableChunk]:
    for run in runs:
        for tag in sorted(filter(chosen, run.tags(SCALARS)), key=natural_order):
            current = run.series(tag)
            if left_out is not None and not superseded:
                left_out.add(run, current)
            for attempt, series in numbered_attempts(current, superseded=superseded):
                for start in range(0, len(series), CHUNK_ROWS):
                    part = slice(start, start + CHUNK_ROWS)
                    yield TableChunk(
                        run.name, tag, series.steps[part], series.wall_times[part], series.values[part], attempt
                    )


def csv_chunks(table: Iterable[TableChunk]) -> Iterator[bytes]:
    yield ",".join(COLUMNS).encode() + b"\n"
    for chunk in table:
        names = io.StringIO()
        csv.writer(names).writerow([escape_formula(chunk.run), escape_formula(chunk.tag)])
        before, after = names.getvalue().removesuffix("\r\n").encode() + b",", b",%d\n" % chunk.attempt
        # msgspec prints numbers several times faster than Python, and a JSON array of numbers is nearly a CSV row.
        rows = msgspec.json.encode(list(_points(chunk))).replace(b'"', b"")
        yield before + rows[2:-2].replace(b"],[", after + before) + after


def jsonl_chunks(table: Iterable[TableChunk]) -> Iterator[bytes]:
    encoder = msgspec.json.Encoder()
    for chunk in table:
        yield encoder.encode_lines([_JsonRow(chunk.run, chunk.tag, *point, chunk.attempt) for point in _points(chunk)])


def write_parquet(table: Iterable[TableChunk], out: BinaryIO) -> None:
    arrow = import_extra("pyarrow", extra="parquet", needed_for="Writing Parquet")
    parquet = import_extra("pyarrow.parquet", extra="parquet", needed_for="Writing Parquet")
    types = (arrow.string(), arrow.string(), arrow.int64(), arrow.float64(), arrow.float64(), arrow.int32())
    schema = arrow.schema(zip(COLUMNS, types, strict=True))
    with parquet.ParquetWriter(out, schema) as writer:
        batches, held = [], 0
        for run, tag, steps, wall_times, values, attempt in table:
            size = len(steps)
            names = [arrow.repeat(run, size), arrow.repeat(tag, size)]
            columns = [*names, steps, wall_times, values, np.full(size, attempt, np.int32)]
            batches.append(arrow.record_batch(columns, schema=schema))
            held += size
            if held >= ROW_GROUP_SIZE:
                writer.write_table(arrow.Table.from_batches(batches))
                batches, held = [], 0
        if batches:
            writer.write_table(arrow.Table.from_batches(batches))


class _JsonRow(msgspec.Struct, gc=False):
    run: str
    tag: str
    step: int
    wall_time: float | str
    value: float | str
    attempt: int


def _points(chunk: TableChunk) -> Iterator[tuple[int, float | str, float | str]]:
    return zip(chunk.steps.tolist(), json_numbers(chunk.wall_times), json_numbers(chunk.values), strict=True)


def escape_formula(name: str) -> str:
    """Prefixes a name with `'` if a spreadsheet would otherwise evaluate it as a formula."""
    return f"'{name}" if name.startswith(FORMULA_STARTS) or name.lstrip().startswith(FORMULA_STARTS) else name
