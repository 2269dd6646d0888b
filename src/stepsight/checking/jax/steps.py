"""Finds the loss of a JAX step: the scalar that was differentiated for some parameters, if the step returns it."""

import functools
import sys
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

from stepsight.capture.frameworks.adapters.jax import uncached_arguments
from stepsight.checking.checker import Checker
from stepsight.checking.compiled import tensors
from stepsight.checking.jax.lineage import Lineage
from stepsight.checking.jax.paths import Path, follow, path_to, path_to_rate
from stepsight.checking.jax.schedules import schedules_of
from stepsight.checking.jax.trainings import StepCall, Trainings
from stepsight.checking.user_code import user_line
from stepsight.patching.guard import Call


@dataclass
class _Step:
    model: object
    """The shapes of its parameters."""
    line: str | None
    has_several_losses: bool
    place: int
    """Of the loss, among the leaves of the result."""
    path: Path | None = None
    batch_places: tuple[int, ...] = ()
    has_rising_schedule: bool = False
    lineage: Lineage = field(default_factory=Lineage)
    rate_path: Path | None = None
    """Within the arguments, the keywords and the result."""


class Steps:
    def __init__(self, checker: Checker, jax: Any) -> None:
        self._checker, self._jax = checker, jax
        self._is_clean = sys.modules["jax._src.core"].trace_state_clean
        self._trainings = Trainings(checker)
        self._depth = 0
        self._traced: list[tuple[weakref.ref[Any], object, str | None]] = []
        self._found: _Step | None = None
        self._steps: dict[int, _Step] = {}

    def install(self) -> None:
        api, pjit, tracing = (sys.modules[f"jax._src.{name}"] for name in ("api", "pjit", "interpreters.partial_eval"))
        for owner, name, hook in (
            (api, "_vjp" if hasattr(api, "_vjp") else "vjp", self._differentiating),
            (getattr(tracing, "JaxprStackFrame", None), "to_jaxpr", self._trace_ends),
            (pjit, "_infer_params", self._tracing),
            (pjit, "_run_python_pjit", functools.partial(self._calling_uncached, 2)),
            (pjit, "_python_pjit_helper", functools.partial(self._calling_uncached, 0)),
        ):
            if hasattr(owner, name):
                self._checker.guard.patch(owner, name, hook)
        self._checker.clock.on_jitted_step = functools.partial(self._checker.guard.run, self._called)

    @contextmanager
    def _differentiating(self, call: Call) -> Iterator[None]:
        self._depth += 1
        try:
            with self._keras_pass() if self._depth == 1 else nullcontext():
                yield
        finally:
            self._depth -= 1
        # A gradient for one array is usually for an input, as in a saliency map or a physics-informed loss.
        if self._depth or self._checker.clock.fit or len(leaves := self._jax.tree_util.tree_leaves(call.args[1:])) < 2:
            return
        if getattr(loss := call.result[0], "shape", None) == () and (line := user_line()):
            model = len(leaves), tuple(getattr(one, "shape", None) for one in (leaves[0], leaves[-1]))
            if tensors.is_jax_array(loss):
                self._trainings.add(model, line, StepCall(loss))
            elif isinstance(loss, self._jax.core.Tracer):
                self._traced = [*self._traced[-8:], (weakref.ref(loss), model, line)]

    def _keras_pass(self) -> AbstractContextManager[None]:
        if "keras" not in sys.modules or self._checker.clock.fit:
            return nullcontext()
        stateless = import_module("stepsight.checking.keras.stateless_loops")
        return stateless.inspect_pass(self._checker, is_traced=not self._is_clean())  # type: ignore[no-any-return]

    def _trace_ends(self, call: Call) -> None:
        """The outermost function's trace is the last to end."""
        if self._traced:
            results = next((one for one in call.args[1:3] if isinstance(one, list | tuple)), ())
            places = {id(one): place for place, one in enumerate(results)}
            found = (
                _Step(model, line, len({one[1] for one in self._traced}) > 1, places[id(loss())])
                for loss, model, line in self._traced
                if id(loss()) in places
            )
            self._found = next(found, None)

    def _tracing(self, call: Call) -> Any:
        return self._noting_trace(call.args[0]) if self._is_clean() else None

    @contextmanager
    def _noting_trace(self, function: object) -> Iterator[None]:
        self._traced, self._found = [], None
        yield
        earlier = self._steps.pop(id(function), None) if self._traced else None
        if self._found and type(function).__weakrefoffset__:
            is_rising = schedules_of(self._checker).take_search()
            self._found.has_rising_schedule = is_rising or bool(earlier and earlier.has_rising_schedule)
            self._steps[id(function)] = self._found
            self._checker.guard.when_dropped(function, self._steps.pop, id(function), None)
        self._traced, self._found = [], None

    def _calling_uncached(self, place: int, call: Call) -> Any:
        return self._noting_call(place, call) if self._is_clean() else None

    @contextmanager
    def _noting_call(self, place: int, call: Call) -> Iterator[None]:
        yield
        function, arguments, keywords = uncached_arguments(call, place)
        if not self._checker.compiled_calls.lookup(function).variants.evaluates(arguments, keywords):
            self._called(function, arguments, keywords, call.result[0])

    def _called(self, function: object, arguments: Any, keywords: Any, result: object) -> None:
        if (step := self._steps.get(id(function))) is None:
            return
        if step.path is None:
            leaves = self._jax.tree_util.tree_leaves(result)
            step.path = path_to(leaves[step.place], result) if step.place < len(leaves) else None
            step.batch_places = tuple(place for place, one in enumerate(arguments) if place and _is_batch(one))
            step.rate_path = path_to_rate(function, arguments, keywords, result)
        if (loss := follow(step.path, result)) is None:
            del self._steps[id(function)]
        else:
            batch = [arguments[place] for place in step.batch_places if place < len(arguments)]
            rate = step.rate_path and follow(step.rate_path, (arguments, keywords, result))
            # It may be given by position in one place, and by name in another.
            if step.rate_path and rate is None:
                step.rate_path = path_to_rate(function, arguments, keywords, result)
                rate = follow(step.rate_path, (arguments, keywords, result))
            call = StepCall(loss, rate, batch, step.lineage.is_continued(arguments, result))
            self._trainings.add(
                step.model,
                step.line,
                call,
                is_objective=step.has_several_losses,
                is_search=step.has_rising_schedule and rate is None,
            )


def _is_batch(argument: Any) -> bool:
    """The first argument holds the parameters, and an optimiser's state is nested deeper than a batch."""
    parts = (
        list(argument.values())
        if type(argument) is dict
        else argument
        if type(argument) in (tuple, list)
        else [argument]
    )
    return len(parts) <= 4 and all(type(one).__name__ in ("ArrayImpl", "ndarray") for one in parts)
