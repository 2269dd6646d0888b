"""Tells whether a JAX step was given the parameters that the step before returned. It keeps none of them alive."""

import weakref
from collections.abc import Callable
from typing import Any

from stepsight.checking.compiled import tensors

_DEEPEST = 12


class Lineage:
    def __init__(self) -> None:
        self._returned: Callable[[], Any] = lambda: None

    def is_continued(self, arguments: Any, result: Any) -> bool:
        """Call it for each step. False if it cannot be told."""
        given = _first_array(arguments[0]) if arguments else None
        if given is None:
            return False
        is_continued, kind = given is self._returned(), type(arguments[0])
        for part in result if type(result) is tuple else ():
            returned = _first_array(part) if type(part) is kind else None
            if returned is not None and returned.aval.shape == given.aval.shape:
                self._returned = weakref.ref(returned)
                break
        return is_continued


def _first_array(tree: Any) -> Any:
    for _ in range(_DEEPEST):
        if isinstance(tree, dict):
            tree = next(iter(dict.values(tree)), None)
        elif isinstance(tree, tuple | list):
            tree = tree[0] if tree else None
        elif tree is None or tensors.is_jax_array(tree):
            return tree
        else:
            # As in Flax's TrainState.
            tree = getattr(tree, "__dict__", {}).get("params")
    return None
