"""Hooks for functions that may run under `torch.compile`.

Dynamo would compile our code along with the user's, and a graph break of ours would fail `fullgraph=True`. So these
hooks are small enough for Dynamo to trace through, where they do nothing. Everywhere else they call a listener that
Dynamo is told to leave alone.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any

from stepsight.patching.guard import Guard, replace

Arguments = tuple[Any, ...]
Keywords = dict[str, Any]


def uncompiled_listener(
    guard: Guard, listener: Callable[..., Any], *, shortcut: Callable[[Arguments], bool] | None = None
) -> Callable[..., Any]:
    """The listener is left out if `shortcut` returns True. That runs with Dynamo on, so it may call only our code."""
    compiler_state = sys.modules["torch"].compiler
    is_traced, is_compiling = compiler_state.is_dynamo_compiling, compiler_state.is_compiling
    set_compiler = sys.modules["torch"]._C._dynamo.eval_frame.set_eval_frame

    def hook(*args: Any) -> Any:
        if is_traced() or guard.has_failed:
            return None
        try:
            if (shortcut and shortcut(args)) or is_compiling():
                return None
        except Exception as error:
            guard.handle(error)
            return None
        # This is what `torch.compiler.disable` does, at a fraction of its cost.
        compiler = set_compiler(None)
        try:
            return listener(*args)
        except Exception as error:
            guard.handle(error)
            return None
        finally:
            set_compiler(compiler)

    guard.when_imported("torch._dynamo", lambda _: _never_compile_alone(hook))
    return hook


def around(
    guard: Guard,
    owner: object,
    name: str,
    is_wanted: Callable[[Arguments, Keywords], object],
    *,
    before: Callable[[Arguments, Keywords], bool | None] | None = None,
    after: Callable[[Arguments, Any], None] | None = None,
) -> Callable[[], None]:
    """Calls the listeners around each call that is wanted. Returns a function that removes the hook.

    `is_wanted` runs for every call, with Dynamo on, so it must be quick and call only our code. `after` gets the call's
    result. It is left out if `before` returns False.
    """
    # `is_compiling` also knows of `torch.export`, but costs four times as much. The listeners ask it.
    original, is_traced = getattr(owner, name), sys.modules["torch"].compiler.is_dynamo_compiling
    first, last = (listener and uncompiled_listener(guard, listener) for listener in (before, after))

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if is_traced():
            return original(*args, **kwargs)
        try:
            wanted = not guard.has_failed and is_wanted(args, kwargs)
        except Exception as error:
            guard.handle(error)
            wanted = False
        if wanted and first:
            wanted = first(args, kwargs) is not False
        try:
            result = original(*args, **kwargs)
        except BaseException as error:
            # Without this frame, the traceback is the one that the program would have had.
            error.with_traceback(error.__traceback__ and error.__traceback__.tb_next)
            raise
        if wanted and last:
            last(args, result)
        return result

    guard.when_imported("torch._dynamo", lambda _: _never_compile_alone(wrapper))
    return replace(owner, name, wrapper)


def has_compiled_anything() -> bool:
    return bool(getattr(sys.modules.get("torch._dynamo.utils"), "counters", {}).get("frames"))


def _never_compile_alone(function: Callable[..., Any]) -> None:
    """After a graph break Dynamo compiles each function that is called, and `is_compiling` would be true in it."""
    sys.modules["torch._dynamo.eval_frame"].skip_code(function.__code__)
    _skip_other_hooks()


@functools.cache
def _skip_other_hooks() -> None:
    # Dynamo skips a DataLoader's code, and must skip our wrappers around it too.
    for module in ("capture", "checking", "data", "optimizing", "patching.guard"):
        sys.modules["torch._dynamo.trace_rules"].add(f"stepsight.{module}")
