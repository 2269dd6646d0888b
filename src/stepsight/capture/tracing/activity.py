"""Finds out which framework trains the model, where the user has not said.

Imports say little: Keras imports JAX wherever it is installed, and tf.data or a DataLoader may feed any framework.
So each framework's counters are read before and after the body of a step.
"""

import sys
from collections.abc import Callable, Hashable
from contextlib import suppress
from enum import IntEnum
from typing import Any

PREFERENCE = ("jax", "torch", "tensorflow")


class Strength(IntEnum):
    NONE = 0
    COMPUTES = 1
    TRAINS = 2


def _jax_arrays() -> frozenset[int]:
    # Asking for arrays would start the backends, and with them claim an accelerator.
    if not sys.modules["jax._src.xla_bridge"].backends_are_initialized():
        return frozenset()
    return frozenset(map(id, sys.modules["jax"].live_arrays()))


def _tensorflow_tensors() -> int:
    return int(sys.modules["tensorflow.python.pywrap_tfe"].TFE_Py_UID())


def _torch_autograd_nodes() -> int:
    return int(sys.modules["torch"]._C._autograd._get_sequence_nr())


def _changed(before: Any, after: Any) -> bool:
    return bool(before != after)


# Each probe has a framework, a counter to read, a test of two readings for work, and what that work proves.
PROBES: list[tuple[str, Callable[[], Hashable], Callable[[Any, Any], bool], Strength]] = [
    # Arrays that only vanish are garbage of earlier work.
    ("jax", _jax_arrays, lambda before, after: bool(after - before), Strength.TRAINS),
    ("torch", _torch_autograd_nodes, _changed, Strength.TRAINS),
    # Reading this counter advances it.
    ("tensorflow", _tensorflow_tensors, lambda before, after: after > before + 1, Strength.COMPUTES),
]


class Activity:
    def __init__(self) -> None:
        self._before: dict[int, Hashable] = {}
        self._seen: dict[str, Strength] = {}

    def body_begins(self) -> None:
        self._before = _readings()

    def body_ends(self) -> None:
        for place, after in _readings().items():
            framework, _, shows_work, strength = PROBES[place]
            if place in self._before and shows_work(self._before[place], after):
                self._seen[framework] = max(strength, self._seen.get(framework, Strength.NONE))
        self._before = {}

    @property
    def strength(self) -> Strength:
        return max(self._seen.values(), default=Strength.NONE)

    def framework(self, source: object) -> str | None:
        """The framework that was seen computing. Failing that, an imported one, preferring that of the data source."""
        if self._seen:
            return max(PREFERENCE, key=lambda name: self._seen.get(name, Strength.NONE))
        jax_in_use = False
        with suppress(LookupError, AttributeError):
            jax_in_use = sys.modules["jax._src.xla_bridge"].backends_are_initialized()
        homes = [kind.__module__.partition(".")[0] for kind in type(source).__mro__]
        candidates = ["jax"] * jax_in_use + homes + ["torch", "tensorflow", "jax"]
        return next((name for name in candidates if name in PREFERENCE and name in sys.modules), None)


def _readings() -> dict[int, Hashable]:
    readings = {}
    for place, (_, read, _, _) in enumerate(PROBES):
        # The framework is not imported, or keeps its counter elsewhere.
        with suppress(LookupError, AttributeError):
            readings[place] = read()
    return readings
