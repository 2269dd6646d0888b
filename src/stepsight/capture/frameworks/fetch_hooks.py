"""Hooks into the fetches of every tf.data iterator and DataLoader in the process."""

import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Protocol

from stepsight.patching.guard import Call, Guard, Hook

# A module, an iterator class in it, and the methods that fetch.
ITERATORS = (
    ("tensorflow.python.data.ops.iterator_ops", "OwnedIterator", ("__next__", "get_next", "get_next_as_optional")),
    ("tensorflow.python.distribute.input_lib", "DistributedIteratorBase", ("__next__",)),
    ("torch.utils.data.dataloader", "_BaseDataLoaderIter", ("__next__",)),
)
# A module, a class in it, and the method that makes an iterator. Its time counts towards the first fetch.
ITERABLES = (
    ("tensorflow.python.data.ops.dataset_ops", "DatasetV2", ("__iter__",)),
    ("tensorflow.python.distribute.input_lib", "DistributedDataset", ("__iter__",)),
    ("torch.utils.data.dataloader", "DataLoader", ("__iter__",)),
)
GRAIN_ITERATORS = (
    ("grain._src.python.dataset.dataset", "DatasetIterator"),
    ("grain._src.python.data_loader", "DataLoaderIterator"),
)
# Set on each iterator: its source, and the seconds that making it took.
ORIGIN = "_stepsight_origin"


class Listener(Protocol):
    def __call__(self, source: object, iterator: object, setup_s: float) -> AbstractContextManager[object]:
        """Entered around each fetch. `setup_s` is the time that making the iterator took, on its first fetch."""


class Shortcut(Protocol):
    def routine_fetch_begins(self, iterator: object) -> object:
        """Something true if it takes this fetch, which the listener then does not hear of."""

    def routine_fetch_ended(self, _begun: object, _batch: object, error: BaseException | None) -> None: ...


class FetchHooks:
    def __init__(
        self,
        listener: Listener,
        guard: Guard,
        *,
        any_thread: bool = False,
        shortcut: Shortcut | None = None,
        on_traced_fetch: Callable[[], None] = lambda: None,
    ) -> None:
        """By default it watches only this thread, and skips a fetch that is made inside another.

        With `any_thread`, the listener has to do that itself. A tf.data fetch that is traced into a graph will pass no
        hook when it runs.
        """
        self._listener: Listener | None = listener
        self._guard, self._shortcut, self._on_traced_fetch = guard, shortcut, on_traced_fetch
        self._thread = None if any_thread else threading.get_ident()
        self._is_in_fetch = False
        self._undo: list[Callable[[], None]] = []
        self._patched: set[tuple[str, str]] = set()

    def install(self) -> None:
        """Covers the frameworks that have been imported so far. Call it again after another one is."""
        for table, hook in ((ITERATORS, self._fetching), (ITERABLES, self._making_iterator)):
            for module, name, methods in table:
                owner = getattr(sys.modules.get(module), name, None)
                if owner is not None and self._listener and (module, name) not in self._patched:
                    self._patched.add((module, name))
                    self._undo.extend(self._patch(owner, one, hook) for one in methods if one in vars(owner))

    def include_grain(self) -> None:
        """Every stage of a Grain pipeline is an iterator, so this slows each element. Use it for a few steps only."""
        kinds = [getattr(sys.modules.get(module), name, None) for module, name in GRAIN_ITERATORS]
        for kind in kinds:
            kinds += [one for one in (kind.__subclasses__() if kind else ()) if one not in kinds]
            if kind and "__next__" in vars(kind):
                self._undo.append(self._guard.patch(kind, "__next__", self._fetching))

    def remove(self) -> None:
        self._listener = None
        while self._undo:
            self._undo.pop()()

    def _patch(self, owner: type, method: str, hook: Hook) -> Callable[[], None]:
        if hook != self._fetching or not (shortcut := self._shortcut):
            return self._guard.patch(owner, method, hook)
        begin: Callable[[object], object] = shortcut.routine_fetch_begins
        if owner.__module__.startswith("tensorflow."):
            is_eager = sys.modules["tensorflow.python.eager.context"].executing_eagerly
            begin = lambda iterator: is_eager() and shortcut.routine_fetch_begins(iterator)  # noqa: E731
        return self._guard.patch_with_shortcut(owner, method, hook, begin, shortcut.routine_fetch_ended)

    def _is_watched(self, holder: object) -> bool:
        if self._is_in_fetch or self._listener is None or self._thread not in (None, threading.get_ident()):
            return False
        if _is_tensorflow(holder):
            return bool(sys.modules["tensorflow"].executing_eagerly())
        return sys.modules["torch.utils.data"].get_worker_info() is None if "torch.utils.data" in sys.modules else True

    @contextmanager
    def _making_iterator(self, call: Call) -> Iterator[None]:
        source, started = call.args[0], time.perf_counter()
        is_watched = self._is_watched(source)
        yield
        if is_watched and hasattr(call.result, "__dict__"):
            # A loader keeps its iterator if its workers persist, and a subclass may, as timm's and YOLO's do.
            # A reference back to the loader would then be a cycle, which keeps the workers alive after the loop.
            is_subclassed = not type(source).__iter__.__module__.startswith(("torch.", "tensorflow."))
            is_kept = is_subclassed or vars(source).get("_iterator") is call.result
            vars(call.result)[ORIGIN] = [weakref.ref(source) if is_kept else source, time.perf_counter() - started]

    def _fetching(self, call: Call) -> AbstractContextManager[object] | None:
        iterator = call.args[0]
        if not self._is_watched(iterator) or self._listener is None:
            if _is_tensorflow(iterator) and not sys.modules["tensorflow"].executing_eagerly():
                self._on_traced_fetch()
            return None
        origin = vars(iterator).get(ORIGIN) or [None, 0.0]
        source = origin[0]() if type(origin[0]) is weakref.ref else origin[0]
        setup_s, origin[1] = origin[1], 0.0
        context = self._listener(iterator if source is None else source, iterator, setup_s)
        return context if self._thread is None else self._ignoring_nested(context)

    @contextmanager
    def _ignoring_nested(self, context: AbstractContextManager[object]) -> Iterator[None]:
        self._is_in_fetch = True
        try:
            with context:
                yield
        finally:
            self._is_in_fetch = False


def _is_tensorflow(holder: object) -> bool:
    return type(holder).__module__.startswith(("tensorflow.", "stepsight.tfgraph."))
