"""A PyDataset that gives another one's batches sooner. Its attributes are the other one's."""

import functools
import sys
import threading
from collections.abc import Iterator
from typing import Any

from stepsight.data.loaders.fetching.loading import Source
from stepsight.data.loaders.sources.feed import Feed, TimedPass
from stepsight.data.loaders.sources.forecasts import IndexForecast
from stepsight.data.loaders.sources.speed_up import SpeedUp, item_getter
from stepsight.data.support.logs import log
from stepsight.patching.guard import Guard

MODULE = "keras.src.trainers.data_adapters.py_dataset_adapter"
HAS_WORKERS = "has workers of its own, whose order of batches is Keras's to choose"
_ENDLESS = 100_000


class _Passes:
    """Keras may fetch on one thread, and end the epoch on another."""

    def __init__(self, dataset: Any, speed_up: SpeedUp, *, is_in_keras: bool) -> None:
        self.dataset, self.speed_up, self.is_in_keras = dataset, speed_up, is_in_keras
        self.epoch = 0
        self._lock = threading.RLock()
        self._guard = Guard(lambda error: log.warning("Optimising failed, and training goes on without it: %r", error))
        self._current: tuple[Feed, TimedPass, IndexForecast] | None = None
        self._served: set[int] = set()

    def batch(self, index: Any) -> Any:
        with self._lock:
            if type(index) is not int or self._guard.has_failed:
                return self.dataset[index]
            # A loop that indexes it by hand says nothing of its epochs.
            if index in self._served:
                self.end()
            self._served.add(index)
            self._current = self._current or self._guard.run(self._begin)
            if self._current is None:
                return self.dataset[index]
            feed, samples, forecast = self._current
            began = self._guard.run(feed.fetch_begins)
            self._guard.run(forecast.served, index)
            (batch,) = samples.samples([index])
            self._guard.run(feed.fetch_ended, began)
            return batch

    def end(self) -> None:
        with self._lock:
            current, self._current = self._current, None
            self._served.clear()
            if current:
                self._guard.run(current[0].pass_ended)

    def _begin(self) -> tuple[Feed, TimedPass, IndexForecast]:
        dataset, speed_up = self.dataset, self.speed_up
        length = getattr(dataset, "num_batches", None) if hasattr(type(dataset), "num_batches") else len(dataset)
        source = Source(type(dataset).__name__, dataset, item_getter(dataset), length or _ENDLESS, not self.is_in_keras)
        tally = speed_up.tally(f"PyDataset {source.name}", None, source.length, 0)
        fetching = speed_up.fetching(source._replace(may_write=True), tally, "__getitem__", self)
        feed, forecast = (
            Feed(speed_up, source, tally, fetching, source.length),
            IndexForecast(source.length, {0, self.epoch}),
        )
        tally.pass_begins()
        samples = TimedPass(source, speed_up.start(source, fetching, forecast), tally)
        feed.close = samples.close
        return feed, samples, forecast


@functools.cache
def _faster_class() -> Any:
    base = sys.modules[MODULE].PyDataset

    class OptimizedPyDataset(base):  # type: ignore[misc, valid-type]
        def __init__(self, passes: _Passes) -> None:
            object.__setattr__(self, "_stepsight_passes", passes)

        def __getattr__(self, name: str) -> Any:
            return getattr(vars(self)["_stepsight_passes"].dataset, name)

        def __setattr__(self, name: str, value: Any) -> None:
            setattr(self._stepsight_passes.dataset, name, value)

        def __reduce_ex__(self, protocol: Any) -> Any:
            return self._stepsight_passes.dataset.__reduce_ex__(protocol)

        def __len__(self) -> int:
            return len(self._stepsight_passes.dataset)

        def __bool__(self) -> bool:
            return bool(self._stepsight_passes.dataset)

        @property
        def num_batches(self) -> Any:
            return self._stepsight_passes.dataset.num_batches

        def __getitem__(self, index: Any) -> Any:
            return self._stepsight_passes.batch(index)

        def __iter__(self) -> Iterator[Any]:
            passes = self._stepsight_passes
            if getattr(type(passes.dataset), "__iter__", None) is not getattr(base, "__iter__", None):
                yield from passes.dataset
                return
            passes.end()
            yield from base.__iter__(self) if hasattr(base, "__iter__") else (self[n] for n in range(len(self)))
            passes.end()

        def on_epoch_begin(self) -> None:
            passes = self._stepsight_passes
            passes.end()
            passes.is_in_keras |= str(sys._getframe(1).f_globals.get("__name__")) == MODULE
            passes.dataset.on_epoch_begin()

        def on_epoch_end(self) -> None:
            passes = self._stepsight_passes
            passes.end()
            passes.epoch += 1
            passes.dataset.on_epoch_end()

    return OptimizedPyDataset


def is_optimized(dataset: Any) -> bool:
    """A script that uses tf_keras has no PyDataset."""
    return MODULE in sys.modules and isinstance(dataset, _faster_class())


def unoptimized(dataset: Any) -> Any:
    return dataset._stepsight_passes.dataset if is_optimized(dataset) else dataset


def has_workers(dataset: Any) -> bool:
    workers, forks = (getattr(dataset, name, 0) for name in ("_workers", "_use_multiprocessing"))
    return bool(workers > 1 or (workers and forks))


def optimized(dataset: Any, speed_up: SpeedUp, *, is_in_keras: bool = False) -> Any:
    """`is_in_keras` says that only Keras gets the batches, which writes into none."""
    dataset = unoptimized(dataset)
    if has_workers(dataset):
        speed_up.tally(f"PyDataset {type(dataset).__name__}", None, 0, dataset._workers).left_because = HAS_WORKERS
        return dataset
    return _faster_class()(_Passes(dataset, speed_up, is_in_keras=is_in_keras))
