"""Where a step's loss and learning rate lie, so that later calls need not flatten its arguments and result."""

import itertools
from collections.abc import Iterator
from types import FunctionType
from typing import Any

import numpy as np

from stepsight.checking.compiled import tensors

Path = tuple[Any, ...]
# A loss is returned near the top, and not deep inside a state.
_MAX_DEPTH, _MAX_WIDTH = 3, 8
_RATE_NAMES = ("lr", "learning_rate")
_CONTAINERS = (tuple, list, dict)


def path_to(leaf: object, tree: Any, depth: int = _MAX_DEPTH) -> Path | None:
    if tree is leaf:
        return ()
    children = tree.items() if isinstance(tree, dict) else enumerate(tree) if isinstance(tree, tuple | list) else ()
    for key, child in children if depth else ():
        if (rest := path_to(leaf, child, depth - 1)) is not None:
            return key, *rest
    return None


def path_to_rate(function: object, arguments: Any, keywords: Any, result: object) -> Path | None:
    """An argument with such a name, or an entry of the result, as in the state of `optax.inject_hyperparams`."""
    code = getattr(function, "__code__", None)
    names = code.co_varnames[: min(code.co_argcount, len(arguments))] if type(function) is FunctionType and code else ()
    given = ((0, place) for place, name in enumerate(names) if name in _RATE_NAMES)
    paths = itertools.chain(given, _paths_to_rates(keywords, (1,)), _paths_to_rates(result, (2,)))
    return next((path for path in paths if follow(path, (arguments, keywords, result)) is not None), None)


def _paths_to_rates(tree: Any, path: Path) -> Iterator[Path]:
    if isinstance(tree, dict):
        yield from ((*path, name) for name in _RATE_NAMES if name in tree)
    elif isinstance(tree, tuple | list) and len(path) <= _MAX_DEPTH + 1:
        for place, child in enumerate(tree[:_MAX_WIDTH]):
            yield from _paths_to_rates(child, (*path, place))


def follow(path: Path | None, tree: Any) -> Any:
    """None if the result has changed its structure, as it may with a static argument."""
    if path is None:
        return None
    try:
        for key in path:
            tree = tree[key] if isinstance(tree, _CONTAINERS) else None
    except (LookupError, TypeError):
        return None
    is_scalar = tree.aval.shape == () if tensors.is_jax_array(tree) else isinstance(tree, float | np.floating)
    return tree if is_scalar else None
