"""Works out which compiled functions train, for TensorFlow and JAX alike.

A compiled function's Python runs only while it is traced. So the gradients and updates that are seen during tracing
are credited to the function, and each later call of it reports them to the clock.
"""

import functools
import threading
import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

from stepsight.capture.frameworks.variants import Variants
from stepsight.capture.steps.clock import StepClock
from stepsight.capture.steps.shared_state import Signal


@dataclass
class CompiledFunction:
    is_library: bool
    source: Hashable
    """The same for functions that are made anew from one definition, as by a `jax.jit` inside the loop."""
    signal: Signal = Signal.COMPILED_CALL
    steps_called_in: int = 0
    last_step: int = -1
    variants: Variants = field(default_factory=Variants)
    was_traced: bool = False
    was_credited: bool = False
    """Both are of the call that is running."""


_UNKNOWN, _UPDATE = (None, CompiledFunction(is_library=False, source=None)), Signal.UPDATE


class CompiledCalls:
    def __init__(self, clock: StepClock) -> None:
        self.is_tracing: list[Callable[[], bool]] = []
        """One test for each framework that has been imported."""
        self._clock = clock
        self._functions: dict[int, tuple[weakref.ref[Any] | None, CompiledFunction]] = {}
        self._running: dict[int, tuple[CompiledFunction, ...]] = {}
        """For each thread, the compiled functions that it is inside."""
        self._inherited: weakref.WeakKeyDictionary[threading.Thread, tuple[CompiledFunction, ...]]
        self._inherited = weakref.WeakKeyDictionary()
        self._has_heirs = False

    def computed(self, signal: Signal, key: object, framework: str) -> None:
        """A gradient or an update was computed, or traced."""
        if any(test() for test in self.is_tracing):
            self._credit(signal)
        else:
            self._clock.report(signal, key, framework)

    def lookup(self, function: object) -> CompiledFunction:
        known = self._functions.get(id(function))
        if known is None or (known[0] is not None and known[0]() is not function):
            self._forget_dead_functions()
            package = str(getattr(function, "__module__", "")).partition(".")[0]
            reference = weakref.ref(function) if type(function).__weakrefoffset__ else None
            is_library = package in ("jax", "tensorflow", "keras", "tf_keras", "optax")
            known = self._functions[id(function)] = reference, CompiledFunction(is_library, _source_of(function))
        return known[1]

    def routine(self, function: object, /, *args: object, **kwargs: object) -> CompiledFunction | bool:
        """The function, if it is known to update and no caller needs credit. Just True if Keras counts its steps."""
        reference, known = self._functions.get(id(function), _UNKNOWN)
        if not (known.signal is _UPDATE and reference and reference() is function) or self._running:
            return False
        if (fit := self._clock.fit) and fit.is_in_batch:
            return True
        is_plain = len(args) == known.variants.plain_length and not kwargs
        return (is_plain or known.variants.surely_trains(args, kwargs)) and known

    def enter(self, function: CompiledFunction) -> None:
        """Call it before a call that may trace the function, and `leave` afterwards."""
        thread, function.was_traced, function.was_credited = threading.get_ident(), False, False
        self._running[thread] = (*self._running.get(thread, ()), function)

    def trace_ends(self) -> None:
        for function in self._running.get(threading.get_ident(), ()):
            function.was_traced = True

    def leave(self, function: CompiledFunction, args: Sequence[object], kwargs: Mapping[str, object]) -> None:
        thread, variants = threading.get_ident(), function.variants
        if function.was_traced:
            variants.note(args, kwargs, trains=function.was_credited)
        if outer := self._running.pop(thread)[:-1]:
            self._running[thread] = outer
        # A function that was traced earlier computes nothing now, but its caller trains too.
        if (outer or self._has_heirs) and function.signal >= Signal.GRADIENT and not variants.evaluates(args, kwargs):
            self._credit(function.signal)

    def continues_on(self, thread: threading.Thread) -> None:
        """The new thread will trace a part of the functions that this thread is inside."""
        self._has_heirs = True
        self._inherited[thread] = self._running.get(threading.get_ident(), ())

    def called(self, function: CompiledFunction, framework: str, *, evaluates: bool = False) -> None:
        clock = self._clock
        if function.signal >= Signal.GRADIENT and not evaluates:
            if function.signal is not _UPDATE or not clock.routine_step(function.source):
                clock.report(function.signal, function.source, framework)
        elif function.is_library or clock.fit:
            return
        elif clock.signal < Signal.GRADIENT:
            clock.report(Signal.COMPILED_CALL, function.source, framework)
        elif function.last_step != (step := clock.state.iterations) and clock.is_on_training_thread:
            function.last_step = step
            function.steps_called_in += 1
            # A function that computes no gradient and runs in under half of the steps is evaluation.
            if 2 * function.steps_called_in < step:
                clock.link.note_path("evaluation", always=True)

    def _credit(self, signal: Signal) -> None:
        inherited = self._inherited.get(threading.current_thread(), ()) if self._inherited else ()
        for function in (*inherited, *self._running.get(threading.get_ident(), ())):
            function.signal, function.was_credited = max(function.signal, signal), True

    def _forget_dead_functions(self) -> None:
        # A loop that compiles a new function in each step must not grow this table without bound.
        if len(self._functions) % 1024 == 1023:
            entries = list(self._functions.items())  # Another thread may add one.
            self._functions = {key: known for key, known in entries if known[0] and known[0]()}


def _source_of(function: object) -> Hashable:
    inner = function.func if isinstance(function, functools.partial) else getattr(function, "__wrapped__", function)
    code = getattr(inner, "__code__", None)
    return (code, getattr(inner, "__qualname__", None)) if isinstance(code, CodeType) else id(function)
