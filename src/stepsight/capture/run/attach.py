"""Attaches automatic capture to a framework when the script imports it, and so imports none itself."""

import importlib.util
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from types import ModuleType

from stepsight.patching.guard import Call, Guard

FRAMEWORKS = ("tensorflow", "torch", "jax", "keras", "transformers.trainer")


class _Finder:
    def __init__(self) -> None:
        self._finding = False
        self._guard = Guard(lambda error: print(f"stepsight: Could not capture: {error!r}", file=sys.stderr))

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        # Given None, Python goes on to its other finders.
        return self._guard.run(self._find, name) if name in FRAMEWORKS and not self._finding else None

    def _find(self, name: str) -> ModuleSpec | None:
        self._finding = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._finding = False
        if spec is not None and spec.loader is not None and spec.origin is not None:
            self._guard.patch(spec.loader, "exec_module", _attaching)
        return spec


@contextmanager
def _attaching(call: Call) -> Iterator[None]:
    yield
    # One loader may serve many modules, as that of a zip file does.
    if (name := call.args[0].__name__) in FRAMEWORKS:
        from stepsight.capture.run import tracer

        tracer.attach(name)


def watch_frameworks() -> None:
    sys.meta_path.insert(0, _Finder())
