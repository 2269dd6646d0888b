"""Puts the step clock's hooks into each framework, when the program imports it.

Each module of `adapters` lists its hooks in `HOOKS`, by the module that must be imported first.
"""

import functools
import pkgutil
import sys
from collections.abc import Callable
from importlib import import_module
from types import ModuleType

from stepsight.capture.frameworks import adapters
from stepsight.capture.frameworks.compiled_calls import CompiledCalls
from stepsight.capture.frameworks.fetch_hooks import FetchHooks
from stepsight.capture.steps.clock import StepClock
from stepsight.model.versions import OLDEST, too_old
from stepsight.patching.guard import Guard, Hook, attempt


class Instrumentation:
    def __init__(self, clock: StepClock, guard: Guard) -> None:
        self.clock, self.guard = clock, guard
        self.compiled_calls = CompiledCalls(clock)
        self.undo: list[Callable[[], object]] = []
        self._fetch_hooks = FetchHooks(clock.fetching, guard, any_thread=True)
        self._is_removed = False

    def install(self) -> None:
        for found in pkgutil.iter_modules(adapters.__path__, f"{adapters.__name__}."):
            for module, hook in import_module(found.name).HOOKS.items():
                self.guard.when_imported(module, functools.partial(self._hook_into, hook))

    def patch(self, owner: object, name: str, hook: Hook) -> None:
        """Does nothing if this release of the framework lacks the function."""
        if hasattr(owner, name):
            self.undo.append(self.guard.patch(owner, name, hook))

    def remove(self) -> None:
        self._is_removed = True
        attempt(self._fetch_hooks.remove)
        while self.undo:
            attempt(self.undo.pop())

    def _hook_into(self, hook: Callable[["Instrumentation", ModuleType], None], module: ModuleType) -> None:
        package = module.__name__.partition(".")[0]
        version = getattr(sys.modules.get(package), "__version__", None)
        if not self._is_removed and not (package in OLDEST and version and too_old(package, version)):
            self._fetch_hooks.install()
            hook(self, module)
