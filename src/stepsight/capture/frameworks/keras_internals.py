"""What Keras's `fit` does not tell its callbacks: which data it was given, and when it fetches a batch."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from types import FrameType
from typing import Any

from stepsight.patching.guard import Call, Guard, Hook


def fit_locals(model: object) -> dict[str, Any]:
    """The variables of the `fit` that is running on this thread, or none."""
    frame: FrameType | None = sys._getframe()
    while frame and not (frame.f_code.co_name == "fit" and frame.f_locals.get("self") is model):
        frame = frame.f_back
    return dict(frame.f_locals) if frame else {}


def data_source(arguments: dict[str, Any]) -> object:
    """The dataset, loader or generator that `fit` was given. None for arrays, whose length counts samples."""
    data = arguments.get("x")
    return None if hasattr(data, "shape") or isinstance(data, list | tuple | dict) else data


def has_own_loader(arguments: dict[str, Any], backend: str | None) -> bool:
    """On PyTorch, Keras puts a DataLoader of its own around any other data."""
    if backend != "torch" or "x" not in arguments:
        return False
    return not isinstance(arguments["x"], sys.modules["torch"].utils.data.DataLoader)


def watch_fetches(
    epoch_iterator: Any,
    backend: str | None,
    guard: Guard,
    fetching: Hook,
    *,
    before_batch: Callable[[], None] = lambda: None,
    after_epoch: Callable[[], None] = lambda: None,
) -> None:
    """Enters `fetching` around each fetch on JAX and PyTorch. `after_epoch` also runs if an exception ends the loop."""
    base = type(epoch_iterator)
    # Early releases of Keras 3 loop over a method's result, which on JAX also fetches the batch.
    method = "__iter__" if hasattr(base, "__iter__") else "enumerate_epoch"
    loop_fetches = backend == "torch" or (backend == "jax" and method != "__iter__")

    @contextmanager
    def around_batch(call: Call) -> Iterator[None]:
        before_batch()
        with (loop_fetches and fetching(call)) or nullcontext():
            yield
        # Otherwise the loop gets an iterator, and the train function fetches from it.
        *numbers, batches = call.result
        if backend == "jax" and not loop_fetches and isinstance(batches, Iterator):
            call.result = (*numbers, _WatchedIterator(guard.wrap(batches.__next__, fetching)))

    next_batch = guard.wrap(next, around_batch)

    def batches(this: Any) -> Iterator[Any]:
        iterator = getattr(base, method)(this)
        try:
            while True:
                yield next_batch(iterator)
        except StopIteration:
            return
        finally:
            guard.run(after_epoch)

    # Only this one object changes, and `fit` drops it when it returns.
    epoch_iterator.__class__ = type(base.__name__, (base,), {method: batches})


class _WatchedIterator:
    def __init__(self, fetch: Callable[[], Any]) -> None:
        self._fetch = fetch

    def __iter__(self) -> "_WatchedIterator":
        return self

    def __next__(self) -> Any:
        return self._fetch()
