"""Sees the fetches of tf.data iterators and DataLoaders that we were not handed."""

import functools
import sys
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from typing import Any, Protocol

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
# Our wrappers that were removed while another lay over them, and what each wraps.
_left_behind: weakref.WeakKeyDictionary[object, object] = weakref.WeakKeyDictionary()


class Listener(Protocol):
    def __call__(self, source: object, iterator: object, setup_s: float) -> AbstractContextManager[object]:
        """Entered around each fetch. `setup_s` is what making the iterator took, with its first fetch alone."""


class FetchHooks:
    """Only the thread that made it is watched: others belong to pipelines."""

    def __init__(self, listener: Listener) -> None:
        self._listener: Listener | None = listener
        self._thread = threading.get_ident()
        self._inside = False
        self._undo = ExitStack()
        self._patched: set[tuple[str, str]] = set()

    def install(self) -> None:
        """Covers the frameworks that are imported by now; call it again after another is."""
        for table, wrap in ((ITERATORS, self._fetching), (MAKERS, self._making)):
            for module, name, methods in table:
                owner = getattr(sys.modules.get(module), name, None)
                if owner is not None and self._listener and (module, name) not in self._patched:
                    self._patched.add((module, name))
                    for method in methods:
                        self._patch(owner, method, wrap)

    def remove(self) -> None:
        self._listener = None
        self._undo.close()

    def _patch(self, owner: type, method: str, wrap: Callable[[Any], Any]) -> None:
        original = vars(owner).get(method)
        if original is not None:
            wrapper = functools.wraps(original)(wrap(original))
            setattr(owner, method, wrapper)
            self._undo.callback(_restore, owner, method, wrapper, original)

    def _is_watched(self, holder: object) -> bool:
        if self._inside or self._listener is None or threading.get_ident() != self._thread:
            return False
        if type(holder).__module__.startswith("tensorflow."):
            return bool(sys.modules["tensorflow"].executing_eagerly())
        return sys.modules["torch.utils.data"].get_worker_info() is None if "torch.utils.data" in sys.modules else True

    def _making(self, original: Callable[..., Any]) -> Callable[..., Any]:
        def make(source: object) -> Any:
            if not self._is_watched(source):
                return original(source)
            started = time.perf_counter()
            iterator = original(source)
            vars(iterator)[ORIGIN] = [source, time.perf_counter() - started]
            return iterator

        return make

    def _fetching(self, original: Callable[..., Any]) -> Callable[..., Any]:
        def fetch(iterator: object, *args: Any, **kwargs: Any) -> Any:
            if not self._is_watched(iterator) or self._listener is None:
                return original(iterator, *args, **kwargs)
            origin = vars(iterator).get(ORIGIN) or [iterator, 0.0]
            setup_s, origin[1] = origin[1], 0.0
            self._inside = True
            try:
                with self._listener(origin[0], iterator, setup_s):
                    return original(iterator, *args, **kwargs)
            finally:
                self._inside = False

        return fetch


def _restore(owner: type, method: str, wrapper: object, original: object) -> None:
    while original in _left_behind:
        original = _left_behind[original]
    if vars(owner).get(method) is wrapper:
        setattr(owner, method, original)
    else:
        # Someone has wrapped it since, so ours stays and does nothing.
        _left_behind[wrapper] = original
