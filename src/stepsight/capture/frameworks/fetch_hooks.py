"""Sees the fetches of tf.data iterators and DataLoaders that we were not handed."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Protocol

from stepsight.patching.guard import Call, Guard

# A module, an iterator class in it, and the methods that fetch.
ITERATORS = (
    ("tensorflow.python.data.ops.iterator_ops", "OwnedIterator", ("__next__", "get_next", "get_next_as_optional")),
    ("tensorflow.python.distribute.input_lib", "DistributedIteratorBase", ("__next__",)),
    ("torch.utils.data.dataloader", "_BaseDataLoaderIter", ("__next__",)),
)
# A module, a class in it, and the method that makes an iterator. Its time counts towards the first fetch.
MAKERS = (
    ("tensorflow.python.data.ops.dataset_ops", "DatasetV2", ("__iter__",)),
    ("tensorflow.python.distribute.input_lib", "DistributedDataset", ("__iter__",)),
    ("torch.utils.data.dataloader", "DataLoader", ("__iter__",)),
)
ORIGIN = "_stepsight_origin"


class Listener(Protocol):
    def __call__(self, source: object, iterator: object, setup_s: float) -> AbstractContextManager[object]:
        """Entered around each fetch. `setup_s` is what making the iterator took, with its first fetch alone."""


class FetchHooks:
    """Only the thread that made it is watched: others belong to pipelines."""

    def __init__(self, listener: Listener, guard: Guard) -> None:
        self._listener: Listener | None = listener
        self._guard = guard
        self._thread = threading.get_ident()
        self._inside = False
        self._undo: list[Callable[[], None]] = []
        self._patched: set[tuple[str, str]] = set()

    def install(self) -> None:
        """Covers the frameworks that are imported by now; call it again after another is."""
        for table, hook in ((ITERATORS, self._fetching), (MAKERS, self._making)):
            for module, name, methods in table:
                owner = getattr(sys.modules.get(module), name, None)
                if owner is not None and self._listener and (module, name) not in self._patched:
                    self._patched.add((module, name))
                    self._undo.extend(self._guard.patch(owner, one, hook) for one in methods if one in vars(owner))

    def remove(self) -> None:
        self._listener = None
        while self._undo:
            self._undo.pop()()

    def _is_watched(self, holder: object) -> bool:
        if self._inside or self._listener is None or threading.get_ident() != self._thread:
            return False
        if type(holder).__module__.startswith(("tensorflow.", "stepsight.tfgraph.")):
            return bool(sys.modules["tensorflow"].executing_eagerly())
        return sys.modules["torch.utils.data"].get_worker_info() is None if "torch.utils.data" in sys.modules else True

    @contextmanager
    def _making(self, call: Call) -> Iterator[None]:
        source, started = call.args[0], time.perf_counter()
        is_watched = self._is_watched(source)
        yield
        if is_watched and hasattr(call.result, "__dict__"):
            vars(call.result)[ORIGIN] = [source, time.perf_counter() - started]

    @contextmanager
    def _fetching(self, call: Call) -> Iterator[None]:
        iterator = call.args[0]
        if not self._is_watched(iterator) or self._listener is None:
            yield
            return
        origin = vars(iterator).get(ORIGIN) or [iterator, 0.0]
        setup_s, origin[1] = origin[1], 0.0
        self._inside = True
        try:
            with self._listener(origin[0], iterator, setup_s):
                yield
        finally:
            self._inside = False
