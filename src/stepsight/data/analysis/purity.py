"""Which Python callbacks the user has vouched for."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from stepsight.model.errors import StepsightError

Callback = TypeVar("Callback", bound=Callable[..., Any])

# It holds the function itself: `functools.wraps` copies attributes to a wrapper for which nobody has vouched.
_MARK = "_stepsight_pure"


def pure(function: Callback) -> Callback:
    """Declare that a callback or generator depends only on its arguments and on files that do not change,
    has no side effects, and may be called from several threads at once. Stepsight cannot verify this.
    """
    if not callable(function) or inspect.isclass(function):
        raise StepsightError(f"`pure` takes a function, not {function!r}; in a class, put it on the method")
    marked: Any = function
    if inspect.ismethod(function) or not hasattr(function, "__dict__"):
        # Bound methods and builtins take no attributes.
        marked = functools.update_wrapper(functools.partial(function), function)
    vars(marked)[_MARK] = marked
    # Above `@tf.numpy_function(Tout=...)`, it is meant for the function inside.
    if getattr(function, "__globals__", {}).get("__name__", "").startswith("tensorflow.") and hasattr(
        function, "__wrapped__"
    ):
        pure(function.__wrapped__)
    return marked  # type: ignore[no-any-return]


def is_declared_pure(function: Any) -> bool:
    if function is not None and getattr(function, _MARK, None) is function:
        return True
    if inspect.ismethod(function):
        return is_declared_pure(function.__func__)
    if isinstance(function, functools.partial):
        return is_declared_pure(function.func)
    call = inspect.getattr_static(type(function), "__call__", None)
    return inspect.isfunction(call) and is_declared_pure(call)
