"""How far a pass over the pipeline reads a stage, where a `take` or the shortest input of a `zip` ends it early."""

from __future__ import annotations

from dataclasses import dataclass, replace

from stepsight.data.lints.context import ONE_TO_ONE, LintContext
from stepsight.tfgraph.stage import Stage

# The read-ahead that we assume for AUTOTUNE. The true number depends on timing.
_TUNED_READ_AHEAD = 2


@dataclass(frozen=True)
class Demand:
    count: int
    """How many times the stage is asked for an element."""
    early_stop: Stage
    stops_after: int
    is_exact: bool = True
    """False if a stage in between, such as a filter, may ask for more."""
    is_short: bool = False
    """Whether a stage in between is certain not to be read to its end."""

    def leaves_unread(self, size: int) -> bool:
        """Whether some of a stage's `size` elements are certain to stay unread."""
        return self.count < size if self.is_exact and size >= 0 else self.is_short


class Demands:
    def __init__(self, context: LintContext) -> None:
        self._flow = context.flow
        self._known: dict[Stage, Demand | None] = {}

    def on(self, stage: Stage) -> Demand | None:
        """The demand of the stage's furthest reader. None if any reader goes to the end."""
        if stage not in self._known:
            demands = [self._by(consumer, stage) for consumer in self._flow.consumers(stage)]
            limited = [demand for demand in demands if demand is not None]
            furthest = max(limited, key=lambda demand: demand.count, default=None)
            self._known[stage] = furthest if len(limited) == len(demands) else None
        return self._known[stage]

    def _by(self, consumer: Stage, stage: Stage) -> Demand | None:
        size = self._flow.cardinality(stage)
        demands = (self._own(consumer, stage), self._passed_on(consumer, stage))
        short = [demand for demand in demands if demand is not None and not 0 <= size < demand.count]
        return min(short, key=lambda demand: (not demand.is_exact, demand.count), default=None)

    def _own(self, consumer: Stage, stage: Stage) -> Demand | None:
        if consumer.kind == "Take" and (count := consumer.setting("count")) >= 0:
            return Demand(count, consumer, count)
        if consumer.kind == "Zip":
            sizes = [self._max_length(other) for other in consumer.inputs if other is not stage]
            # The zip finds that one input has ended by asking each of them once more.
            if (shortest := min((size for size in sizes if 0 <= size < 2**62), default=None)) is not None:
                return Demand(shortest + 1, consumer, shortest)
        return None

    def _max_length(self, stage: Stage) -> int:
        """An upper bound on the stage's element count; negative if unknown."""
        if (size := self._flow.cardinality(stage)) >= 0:
            return size
        if stage.kind == "Take" and stage.setting("count") >= 0:
            return int(stage.setting("count"))
        return self._max_length(stage.input) if stage.kind in (*ONE_TO_ONE, "Shuffle") else size

    def _passed_on(self, consumer: Stage, stage: Stage) -> Demand | None:
        if (demand := self.on(consumer)) is None:
            return None
        kind, count = consumer.kind, demand.count
        is_short = demand.leaves_unread(self._flow.cardinality(consumer))
        if kind == "Repeat" and not (demand.is_exact and self._flow.cardinality(stage) >= 0):
            # After a repeat, `take` counts training steps, which usually cover all the data.
            return None
        if kind in ("Shuffle", "Prefetch"):
            if (buffer := consumer.setting("buffer_size")) < 0 and kind == "Shuffle":
                return None
            return replace(demand, count=count + (buffer if buffer >= 0 else _TUNED_READ_AHEAD), is_short=False)
        if kind == "Batch":
            count *= consumer.setting("batch_size")
        elif kind == "Unbatch" and (batch_size := _batch_size(stage)):
            count = -(-count // batch_size)
        elif kind == "Shard":
            count *= consumer.setting("num_shards")
        elif kind == "Skip":
            if consumer.setting("count") < 0:
                return None
            count += consumer.setting("count")
        elif kind == "Concatenate" and stage is not consumer.input:
            if (ahead := self._flow.cardinality(consumer.input)) < 0:
                return replace(demand, count=0, is_exact=False, is_short=False)
            count = max(0, count - ahead)
        elif kind in ("Filter", "TakeWhile", "Unique", "IgnoreErrors"):
            return replace(demand, is_exact=False, is_short=False)
        elif kind not in (*ONE_TO_ONE, "Take", "Repeat", "Zip", "Concatenate"):
            if 0 <= self._flow.cardinality(consumer) <= count:
                return None
            # One element may become many, and the last of them may be the only ones left unread.
            return replace(demand, count=1, is_exact=False, is_short=is_short and kind == "Unbatch")
        if "num_parallel_calls" in consumer.settings:
            calls = consumer.setting("num_parallel_calls")
            count += calls if calls > 0 else _TUNED_READ_AHEAD
        return replace(demand, count=count, is_short=is_short)


def _batch_size(stage: Stage) -> int | None:
    while stage.kind in ONE_TO_ONE:
        stage = stage.input
    return stage.setting("batch_size") if stage.kind == "Batch" else None
