"""The one way in which our code runs inside a user's program, so that no failure of ours reaches it.

Every patch, callback and finalizer goes through a Guard. The program's own call is made exactly once, outside our
code, and its result or exception passes as it is. Each process of a job imports this as it starts: keep it light.
"""

import atexit
import functools
import itertools
import os
import signal
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager
from types import FrameType
from typing import Any, TypeVar

Result = TypeVar("Result")
# Our wrappers that were removed while another lay over them, and what each wraps.
_left_behind: "weakref.WeakKeyDictionary[object, object]" = weakref.WeakKeyDictionary()
_INHERITED = object()


class Call:
    """A call of the program's. A hook may replace its arguments before it is made, and its result afterwards."""

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.args, self.kwargs = args, kwargs
        self.result: Any = None


Hook = Callable[[Call], AbstractContextManager[object] | None]
"""Gives what to enter around a call, or None to leave the call alone. It cannot suppress the call's exception."""


class Guard:
    """After its first failure it runs nothing more, and its wrappers only pass calls on."""

    def __init__(self, on_failure: Callable[[Exception], object], raises: tuple[type[Exception], ...] = ()) -> None:
        """`raises` are the errors that the user has asked to get."""
        self.has_failed = False
        self._on_failure, self._raises = on_failure, raises

    def run(self, function: Callable[..., Result], *args: Any, **kwargs: Any) -> Result | None:
        """Run code of ours. Gives None if it failed."""
        return None if self.has_failed else self._attempt(function, *args, **kwargs)

    def wrap(self, original: Callable[..., Result], hook: Hook) -> Callable[..., Result]:
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            call = Call(args, kwargs)
            context = self.run(self._enter, hook, call)
            if context is None:
                call = Call(args, kwargs)
            try:
                call.result = result = original(*call.args, **call.kwargs)
            except BaseException as error:
                # Without this frame, the traceback is the one that the program would have had.
                traceback = error.__traceback__ and error.__traceback__.tb_next
                if context is not None:
                    self._attempt(context.__exit__, type(error), error, traceback)
                error.with_traceback(traceback)
                raise
            if context is not None:
                self._attempt(context.__exit__, None, None, None)
            return result if self.has_failed else call.result

        return wrapper

    def patch(self, owner: object, name: str, hook: Hook) -> Callable[[], None]:
        """Put a hook around a function of a module, a class or an object. Gives what removes it."""
        original, own = getattr(owner, name), vars(owner).get(name, _INHERITED)
        wrapper = functools.wraps(original)(self.wrap(original, hook))
        setattr(owner, name, wrapper)
        return functools.partial(_restore, owner, name, wrapper, own)

    def at_exit(self, function: Callable[[], object]) -> Callable[[], None]:
        """Gives what cancels it."""
        return functools.partial(atexit.unregister, atexit.register(functools.partial(self.run, function)))

    def when_dropped(self, target: object, function: Callable[..., object], *args: Any) -> Callable[[], object]:
        """Or at exit. Gives what cancels it."""
        return weakref.finalize(target, self.run, function, *args).detach

    def in_forked_child(self, function: Callable[[], object]) -> None:
        os.register_at_fork(after_in_child=functools.partial(self._attempt, function))

    @staticmethod
    def _enter(hook: Hook, call: Call) -> AbstractContextManager[object] | None:
        context = hook(call)
        if context is not None:
            context.__enter__()
        return context

    def _attempt(self, function: Callable[..., Result], *args: Any, **kwargs: Any) -> Result | None:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            if isinstance(error, self._raises) or _is_from_signal_handler(error):
                raise
            if not self.has_failed:
                self.has_failed = True
                attempt(self._on_failure, error)
            return None


def attempt(function: Callable[..., object], *args: Any) -> None:
    """For cleaning up after a failure, where one more has nobody left to tell."""
    try:
        function(*args)
    except Exception as error:
        if _is_from_signal_handler(error):
            raise


def _restore(owner: object, name: str, wrapper: object, original: object) -> None:
    while original in _left_behind:
        original = _left_behind[original]
    if vars(owner).get(name) is not wrapper:
        # Someone has wrapped it since, so ours stays and does nothing.
        if original is not _INHERITED:
            _left_behind[wrapper] = original
    elif original is _INHERITED:
        delattr(owner, name)
    else:
        setattr(owner, name, original)


def _is_from_signal_handler(error: Exception) -> bool:
    """Python runs the program's handlers in the middle of any code, and a timeout or a pre-emption may raise there."""
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    codes = {getattr(getattr(handler, "func", handler), "__code__", None) for handler in handlers}
    entry = error.__traceback__
    while entry := entry and entry.tb_next:
        if entry.tb_frame.f_code in codes or _was_given_a_signal(entry.tb_frame):
            return True
    return False


def _was_given_a_signal(frame: FrameType) -> bool:
    """That is, a number and the interrupted frame. This knows a handler that has uninstalled itself."""
    values = list(frame.f_locals.values())
    pairs = [*itertools.pairwise(values), *(v[-2:] for v in values if type(v) is tuple and len(v) > 1)]
    return any(
        isinstance(number, int) and type(given) is FrameType and given is frame.f_back for number, given in pairs
    )
