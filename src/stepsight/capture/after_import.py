"""Attaches automatic capture to a framework when the script imports it, and so imports none itself."""

import importlib.util
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType

FRAMEWORKS = ("tensorflow", "torch", "jax", "keras")


class _Finder:
    def __init__(self) -> None:
        self._finding = False

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in FRAMEWORKS or self._finding:
            return None
        self._finding = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._finding = False
        if spec is None or spec.loader is None or spec.origin is None:
            return spec
        execute = spec.loader.exec_module

        def execute_and_attach(module: ModuleType) -> None:
            execute(module)
            from stepsight.capture import automatic

            automatic.attach(name)

        spec.loader.exec_module = execute_and_attach  # type: ignore[method-assign]
        return spec


def watch_frameworks() -> None:
    sys.meta_path.insert(0, _Finder())
