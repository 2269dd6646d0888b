"""JAX: a step is a call of a jitted function that trains, or a gradient or an Optax update outside of one.

Jitted functions are not wrapped, since programs inspect them. JAX reports cached calls through the hook that it has
for `jax_debug_nans`, and all other calls pass through one Python function.
"""

import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from stepsight.capture.frameworks.instrumentation import Instrumentation
from stepsight.capture.frameworks.jax_queue import DeviceQueue
from stepsight.capture.steps.shared_state import Signal
from stepsight.patching import guard as guard_module
from stepsight.patching.guard import Call, Hook, replace


def install(instrumentation: Instrumentation, jax: Any) -> None:
    clock, calls, guard = instrumentation.clock, instrumentation.compiled_calls, instrumentation.guard
    api, core, pjit = (sys.modules[f"jax._src.{name}"] for name in ("api", "core", "pjit"))
    calls.is_tracing.append(lambda: not core.trace_state_clean())
    # Otherwise JAX would name our wrapper as the user's line, in errors and in the compiled program's metadata.
    for name in ("source_info_util", "traceback_util"):
        sys.modules[f"jax._src.{name}"].register_exclusion(guard_module.__file__)

    queue = DeviceQueue(jax)

    def note_cached_call(jitted: Any, arguments_and_outputs: tuple[Any, ...], caller: Any) -> None:
        clock.link.note_compiled_call(caller)
        function = calls.lookup(python := getattr(jitted, "_fun", jitted))
        args, kwargs, outputs = arguments_and_outputs
        evaluates = function.variants.has_evaluation and function.variants.evaluates(args, kwargs)
        if function.signal >= Signal.GRADIENT and not evaluates:
            clock.state.device_busy_until = queue.step_queued(outputs)
            if clock.on_jitted_step:
                clock.on_jitted_step(python, args, kwargs, outputs)
        calls.called(function, "jax", evaluates=evaluates)

    def after_cached_call(jitted: Any, *arguments_and_outputs: object) -> None:
        if not instrumentation.is_removed:
            guard.run(note_cached_call, jitted, arguments_and_outputs, sys._getframe().f_back or sys._getframe())

    def checking_nans(call: Call) -> None:
        called(getattr(call.args[0], "_fun", call.args[0]), *call.args[1:3])

    def called(python: object, args: Any, kwargs: Any) -> None:
        function = calls.lookup(python)
        calls.called(function, "jax", evaluates=function.variants.evaluates(args, kwargs))

    @contextmanager
    def tracing(call: Call) -> Iterator[None]:
        calls.enter(function := calls.lookup(call.args[0]))
        try:
            yield
        finally:
            calls.leave(function, *call.args[2:4])

    def uncached_call(function_argument: int) -> Hook:
        @contextmanager
        def calling(call: Call) -> Iterator[None]:
            yield
            if core.trace_state_clean():
                # In older releases, changing a debugging flag clears the hook.
                _swap_post_hook(api, None, after_cached_call)
                clock.state.uses_accelerator = True
                called(*uncached_arguments(call, function_argument))

        return calling

    # JAX has one such hook. While it checks for NaNs, as it may already be doing, we hook into that check instead.
    plain_check = api._nan_check_posthook
    instrumentation.patch(api, "_nan_check_posthook", checking_nans)
    for theirs, ours in ((None, after_cached_call), (plain_check, api._nan_check_posthook)):
        _swap_post_hook(api, theirs, ours)
        instrumentation.undo.append(functools.partial(_swap_post_hook, api, ours, theirs))
    if hasattr(api, "_post_hook_state"):
        setting = _PostHookSetting(api._post_hook_state, after_cached_call)
        instrumentation.undo.append(replace(api, "_post_hook_state", setting))
    instrumentation.patch(pjit, "_infer_params", tracing)
    frames = getattr(sys.modules["jax._src.interpreters.partial_eval"], "JaxprStackFrame", None)
    instrumentation.patch(frames, "to_jaxpr", lambda _: calls.trace_ends())
    instrumentation.patch(pjit, "_run_python_pjit", uncached_call(2))
    instrumentation.patch(pjit, "_python_pjit_helper", uncached_call(0))
    instrumentation.patch(api, "_vjp" if hasattr(api, "_vjp") else "vjp", reporting(instrumentation, Signal.GRADIENT))
    # `jax.vjp` was bound before this ran.
    if not hasattr(api, "_vjp"):
        instrumentation.patch(jax, "vjp", reporting(instrumentation, Signal.GRADIENT))


def uncached_arguments(call: Call, place: int) -> tuple[Any, Any, Any]:
    """The function, which is at that place of JAX's own call, with its arguments and keywords."""
    return (call.args[2], call.args[3], call.args[4]) if place else (call.args[0], call.args[2:], call.kwargs)


def reporting(instrumentation: Instrumentation, signal: Signal) -> Hook:
    @contextmanager
    def hook(_: Call) -> Iterator[None]:
        yield
        # Two models are updated from two lines. The frames before this one are contextlib's and the guard's.
        caller = sys._getframe(3).f_back if signal == Signal.UPDATE else None
        instrumentation.compiled_calls.computed(signal, caller and (caller.f_code, caller.f_lineno), "jax")

    return hook


class _PostHookSetting:
    """Stands in for JAX's setting, and puts our hook wherever JAX would put none.

    `with jax.debug_nans(...)`, which JAX itself uses too, would otherwise clear the hook on its thread for good.
    """

    def __init__(self, setting: Any, hook: Callable[..., None]) -> None:
        self._setting, self._hook = setting, hook

    def set_global(self, hook: Callable[..., None] | None) -> None:
        self._setting.set_global(hook or self._hook)

    def set_local(self, hook: Callable[..., None] | None) -> None:
        self._setting.set_local(hook or self._hook)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._setting, name)


def _swap_post_hook(api: Any, old: Callable[..., None] | None, new: Callable[..., None] | None) -> None:
    if hasattr(api, "_post_hook_state"):
        setting = api._post_hook_state
        if setting.get_global() is old:
            setting.set_global(new)
        if setting.get_local() is old:
            setting.set_local(new)
    elif (state := api.jax_jit.global_state()).post_hook is old:
        state.post_hook = new
