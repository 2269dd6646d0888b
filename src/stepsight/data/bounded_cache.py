"""A cache in memory for data of unknown size. TensorFlow's own would grow without limit; this one gives up."""

from __future__ import annotations

from collections.abc import Iterator

import tensorflow as tf

from stepsight.data.logs import log
from stepsight.data.records import Compute, through
from stepsight.model.units import file_size
from stepsight.tfgraph.building import standing_for
from stepsight.tfgraph.stage import Stage


class _Store:
    def __init__(self, limit: float) -> None:
        self._limit = limit
        self._records: list[bytes] | None = None
        self._has_given_up = False

    def __call__(self, compute: Compute) -> Iterator[bytes]:
        if self._records is not None:
            yield from self._records
            return
        kept: list[bytes] = []
        size = 0
        for record in compute():
            size += len(record)
            if size > self._limit and not self._has_given_up:
                log.warning(
                    "the data exceeds the memory budget of %s; going on without a cache", file_size(self._limit)
                )
                self._has_given_up = True
            if self._has_given_up:
                kept.clear()
            else:
                kept.append(record)
            yield record
        self._records = None if self._has_given_up else kept


def stage_in_memory(upstream: Stage, limit: float, most_rows: int) -> Stage:
    def recipe(rows: tf.data.Dataset) -> tf.data.Dataset:
        return standing_for(rows, "StoredCache", "cache", through(_Store(limit), rows, rows, most_rows))

    plain = ("{ds} = {ds}.cache()  # this one has no limit: see that the data fits in memory",)
    return Stage(kind="StoredCache", label="cache", spec=upstream.spec, inputs=(upstream,), recipe=recipe, plain=plain)
