"""Which source the recorded steps waited for longest.

A loop may read several, as in `zip(labelled, unlabelled)`. The notes name one, and it must be the slow one.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from stepsight.capture.fetch_hooks import FetchHooks


class SourceWaits:
    def __init__(self) -> None:
        self._sources: dict[int, object] = {}
        self._seconds: dict[int, float] = {}
        self._in_own_fetch = False
        self._own_fetches = 0
        self._hooks = FetchHooks(self._any_fetch)

    def start(self) -> None:
        self._hooks.install()

    def stop(self) -> None:
        self._hooks.remove()

    @contextmanager
    def own_fetch(self, source: object) -> Iterator[None]:
        """Whatever this source reads from in turn is part of it."""
        started, self._in_own_fetch = time.perf_counter(), True
        try:
            yield
        finally:
            self._in_own_fetch = False
            self._own_fetches += 1
        self._add(source, started)

    def slowest(self, own: object) -> object:
        """The loop's own source stands if its fetches were not seen, as when a graph makes them."""
        return self._sources[max(self._seconds, key=self._seconds.__getitem__)] if id(own) in self._seconds else own

    @contextmanager
    def _any_fetch(self, source: object, iterator: object, setup_s: float) -> Iterator[None]:
        started, own_fetches = time.perf_counter(), self._own_fetches
        yield
        if not self._in_own_fetch and own_fetches == self._own_fetches:
            self._add(source, started)

    def _add(self, source: object, started: float) -> None:
        self._sources[id(source)] = source
        self._seconds[id(source)] = self._seconds.get(id(source), 0.0) + time.perf_counter() - started
