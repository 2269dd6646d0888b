"""Runs our code inside a user's program so that no failure of ours reaches the program.

Every patch, callback and finalizer goes through a Guard. The program's own call is made exactly once, outside our
code, and its result or exception passes through unchanged. Each process of a job imports this at start-up, so keep
its imports light.
"""

import atexit
import functools
import itertools
import os
import signal
import sys
import threading
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager
from types import FrameType, ModuleType
from typing import Any, TypeVar

Result = TypeVar("Result")
# Wrappers of ours that could not be removed because another library had wrapped them, and what each one wraps.
_left_behind: "weakref.WeakKeyDictionary[object, object]" = weakref.WeakKeyDictionary()
_INHERITED, _allocate = object(), object.__new__


class Call:
    """One call that the program makes. A hook may replace its arguments beforehand, and its result afterwards."""

    __slots__ = ("args", "kwargs", "result")

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.args, self.kwargs = args, kwargs
        self.result: Any = None


Hook = Callable[[Call], AbstractContextManager[object] | None]
"""Returns a context manager to enter around the call, or None. It cannot suppress the call's exception."""


class Guard:
    """After its first failure it runs no more of our code, and its wrappers only pass calls on."""

    def __init__(self, on_failure: Callable[[Exception], object], raises: tuple[type[Exception], ...] = ()) -> None:
        """`raises` lists the errors that the user has asked for, which do reach the program."""
        self.has_failed = False
        self._on_failure, self._raises = on_failure, raises

    def run(self, function: Callable[..., Result], *args: Any, **kwargs: Any) -> Result | None:
        """Runs a function of ours. Returns None if it failed."""
        try:
            return None if self.has_failed else function(*args, **kwargs)
        except Exception as error:
            self.handle(error)
            return None

    def switch_off(self) -> None:
        """Has the effect of a failure, but reports none."""
        self.has_failed = True

    def wrap(self, original: Callable[..., Result], hook: Hook) -> Callable[..., Result]:
        # It may run in every step, with the CPU's caches cold, so it calls no helpers of its own.
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            context = None
            if not self.has_failed:
                try:
                    call = _allocate(Call)
                    call.args, call.kwargs, call.result = args, kwargs, None
                    if (context := hook(call)) is not None:
                        context.__enter__()
                except Exception as error:
                    context = None
                    self.handle(error)
            try:
                if context is None:
                    return original(*args, **kwargs)
                call.result = result = original(*call.args, **call.kwargs)
            except BaseException as error:
                # Without this frame, the traceback is the one that the program would have had.
                traceback = error.__traceback__ and error.__traceback__.tb_next
                if context is not None:
                    self._attempt(context.__exit__, type(error), error, traceback)
                error.with_traceback(traceback)
                # The traceback leads back to this frame. That cycle would keep the arguments alive, such as an
                # iterator that has just ended, with its buffers and workers.
                del traceback
                raise
            try:
                context.__exit__(None, None, None)
            except Exception as error:
                self.handle(error)
            return result if self.has_failed else call.result

        return wrapper

    def patch(self, owner: object, name: str, hook: Hook) -> Callable[[], None]:
        """Puts a hook around a function of a module, a class or an object. Returns a function that removes it."""
        original = getattr(owner, name)
        wrapper = functools.wraps(original)(self.wrap(original, hook))
        if isinstance(owner, ModuleType):
            # Pickle finds a function by these names, and the module that defines it may still hold the original.
            wrapper.__module__, wrapper.__qualname__ = owner.__name__, name
        return replace(owner, name, wrapper)

    def patch_with_shortcut(
        self,
        owner: type,
        name: str,
        hook: Hook,
        begin: Callable[..., Any],
        end: Callable[[Any, Any, BaseException | None], object],
    ) -> Callable[[], None]:
        """As `patch`, for a method that runs in every step. `begin` gets the call's arguments.

        If it returns True, that is all. If it returns another true value, `end` gets that, the call's result and its
        exception. Otherwise the hook runs.
        """
        original = getattr(owner, name)
        hooked = self.wrap(original, hook)

        @functools.wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            try:
                begun = not self.has_failed and begin(*args, **kwargs)
            except Exception as error:
                self.handle(error)
                begun = False
            try:
                result = (original if begun else hooked)(*args, **kwargs)
            except BaseException as error:
                if begun and begun is not True:
                    self._attempt(end, begun, None, error)
                error.with_traceback(error.__traceback__ and error.__traceback__.tb_next)
                raise
            if begun and begun is not True:
                try:
                    end(begun, result, None)
                except Exception as error:
                    self.handle(error)
            return result

        return replace(owner, name, wrapper)

    def follow(self, owner: type, name: str, listener: Callable[[Any, Any, BaseException | None], None]) -> None:
        """A cheaper `patch`, for a method without arguments. The listener gets its object, result and exception."""
        original = getattr(owner, name)

        @functools.wraps(original)
        def wrapper(target: Any) -> Any:
            try:
                result = original(target)
            except BaseException as error:
                self.run(listener, target, None, error)
                error.with_traceback(error.__traceback__ and error.__traceback__.tb_next)
                raise
            if not self.has_failed:
                try:
                    listener(target, result, None)
                except Exception as error:
                    self.handle(error)
            return result

        replace(owner, name, wrapper)

    def handle(self, error: Exception) -> None:
        """Deals with what our code has raised. A hook that runs in every step catches that itself, to save time."""
        if isinstance(error, self._raises) or is_from_signal_handler(error):
            raise error
        if not self.has_failed:
            self.has_failed = True
            attempt(self._on_failure, error)

    def when_imported(self, module: str, function: Callable[[ModuleType], object]) -> None:
        """Calls the function as soon as the program has imported the module, or now if it already has."""
        import wrapt

        wrapt.register_post_import_hook(functools.partial(self.run, function), module)

    def at_exit(self, function: Callable[[], object]) -> Callable[[], None]:
        """Returns a function that cancels the call."""
        return functools.partial(atexit.unregister, atexit.register(functools.partial(self.run, function)))

    def when_dropped(self, target: object, function: Callable[..., object], *args: Any) -> Callable[[], object]:
        """Calls the function when the target is collected, or at exit. Returns a function that cancels the call."""
        return weakref.finalize(target, self.run, function, *args).detach

    def when_thread_ends(self, function: Callable[[], object]) -> Callable[[], object]:
        """Calls the function on this thread, as the thread ends. Returns a function that cancels the call."""
        # Python drops a thread's local values as it ends. The finalizer's argument keeps their holder alive until then.
        local = threading.local()
        local.value = set()
        return self.when_dropped(local.value, lambda _: function(), local)

    def in_forked_child(self, function: Callable[[], object]) -> None:
        os.register_at_fork(after_in_child=functools.partial(self._attempt, function))

    def _attempt(self, function: Callable[..., Result], *args: Any, **kwargs: Any) -> Result | None:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            self.handle(error)
            return None


def replace(owner: object, name: str, wrapper: object) -> Callable[[], None]:
    """Installs a wrapper that guards its own work. Returns a function that restores the original."""
    own = vars(owner).get(name, _INHERITED)
    setattr(owner, name, wrapper)
    return functools.partial(_restore, owner, name, wrapper, own)


def attempt(function: Callable[..., object], *args: Any) -> None:
    """Ignores a failure. It is for cleaning up, and for work whose failure is not worth a message."""
    try:
        function(*args)
    except Exception as error:
        if is_from_signal_handler(error):
            raise


def _restore(owner: object, name: str, wrapper: object, original: object) -> None:
    while original in _left_behind:
        original = _left_behind[original]
    if vars(owner).get(name) is not wrapper:
        # Another library has wrapped our wrapper, so ours has to stay.
        if original is not _INHERITED:
            _left_behind[wrapper] = original
    elif original is _INHERITED:
        delattr(owner, name)
    else:
        setattr(owner, name, original)


def is_from_signal_handler(error: Exception) -> bool:
    """Python runs signal handlers in the middle of our code too. What they raise, such as a timeout, is not ours."""
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    codes = {getattr(getattr(handler, "func", handler), "__code__", None) for handler in handlers}
    entry = error.__traceback__
    while entry := entry and entry.tb_next:
        if entry.tb_frame.f_code in codes or _has_handler_arguments(entry.tb_frame):
            return True
    return False


def _has_handler_arguments(frame: FrameType) -> bool:
    """Recognises a handler that has uninstalled itself, by its arguments: a number and the interrupted frame."""
    values = list(frame.f_locals.values())
    pairs = [*itertools.pairwise(values), *(v[-2:] for v in values if type(v) is tuple and len(v) > 1)]
    return any(
        isinstance(number, int) and type(given) is FrameType and given is frame.f_back for number, given in pairs
    )


def trace_frames(listener: Callable[[FrameType, str], bool], running: list[FrameType]) -> Callable[[], None]:
    """Tells the listener of this thread's calls, and of the lines and returns of the frames for which it says True.

    Returns a function that removes the hook. A failure removes it too, since Python would raise that in the script.
    """

    is_on = True

    def on_event(frame: FrameType, event: str, _value: object) -> Any:
        try:
            return on_event if is_on and listener(frame, event) else None
        except Exception as error:
            remove()
            if is_from_signal_handler(error):
                raise
            return None

    def remove() -> None:
        nonlocal is_on
        is_on = False
        if sys.gettrace() is on_event:
            sys.settrace(None)
        while running:
            if (frame := running.pop()).f_trace is on_event:
                frame.f_trace = None

    for frame in running:
        frame.f_trace = on_event
    sys.settrace(on_event)
    return remove
