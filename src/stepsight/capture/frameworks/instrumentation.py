"""Puts the step clock's hooks into a framework, and takes them out again."""

from collections.abc import Callable
from importlib import import_module
from types import ModuleType

from stepsight.capture.frameworks import adapters, iterator_counter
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
        self._fetch_hooks = FetchHooks(
            clock.fetching, guard, any_thread=True, shortcut=clock, on_traced_fetch=self._fetch_traced
        )
        self.is_removed = False

    def install(self, framework: ModuleType) -> None:
        name = framework.__name__
        if not self.is_removed and not (name in OLDEST and too_old(name, framework.__version__)):
            self._fetch_hooks.install()
            import_module(f"{adapters.__name__}.{name}").install(self, framework)
        # A failure in the middle of installing has removed only the hooks before it.
        if self.is_removed:
            self.remove()

    def patch(self, owner: object, name: str, hook: Hook) -> None:
        """Does nothing if this release of the framework lacks the function."""
        if hasattr(owner, name):
            self.undo.append(self.guard.patch(owner, name, hook))

    def remove(self) -> None:
        self.is_removed = True
        attempt(self._fetch_hooks.remove)
        while self.undo:
            attempt(self.undo.pop())

    def _fetch_traced(self) -> None:
        """It will run inside the graph, where only TensorFlow's own counter sees it."""
        self.clock.state.iterator_counter_address = iterator_counter.address()
