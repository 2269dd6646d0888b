"""Recognises an Optax schedule that searches for the rate. Its rates stay inside the compiled step."""

import functools
from typing import Any

from stepsight.checking.arguments import argument
from stepsight.checking.checker import Checker
from stepsight.patching.guard import Call

# These are judgements. A search starts low, grows by this factor in each step, and goes on to a rate that is too high.
HIGHEST_START, LEAST_GROWTH, LOWEST_END = 1e-4, 1.005, 1


class Schedules:
    def __init__(self, checker: Checker) -> None:
        self._guard, self._is_search = checker.guard, False

    def watch_optax(self, optax: Any) -> None:
        for module in (optax, getattr(optax, "schedules", optax)):
            self._guard.patch(module, "exponential_decay", self._made)
            self._guard.patch(module, "join_schedules", self._joined)

    def take_search(self) -> bool:
        """Whether the latest schedule is a search. The next step that is traced is taken to use it."""
        is_search, self._is_search = self._is_search, False
        return is_search

    def _joined(self, _call: Call) -> None:
        """With another schedule after it, it is a warm-up."""
        self._is_search = False

    def _made(self, call: Call) -> None:
        names = {"init_value": 0, "transition_steps": 1, "decay_rate": 2, "end_value": 5}
        start, steps, factor, end = (argument(call, place, name) for name, place in names.items())
        end = LOWEST_END if end is None else end
        is_plain = all(isinstance(one, int | float) and one > 0 for one in (start, steps, factor, end))
        self._is_search = (
            is_plain and start <= HIGHEST_START and end >= LOWEST_END and factor ** (1 / max(steps, 1)) >= LEAST_GROWTH
        )


@functools.cache
def schedules_of(checker: Checker) -> Schedules:
    return Schedules(checker)
