"""Only one profiler can run, and a script's own must not fail because `stepsight run` started one."""

import pkgutil
from collections.abc import Callable
from contextlib import suppress

from stepsight.capture.tracing.session import Session
from stepsight.patching.guard import Call, Guard

# By framework, whatever starts a profiler: a module or a class, and a function in it.
STARTERS = {
    "tensorflow": (
        ("tensorflow:profiler.experimental", "start"),
        ("tensorflow.python.profiler.profiler_v2", "start"),
    ),
    "torch": (
        ("torch.autograd.profiler:profile", "_prepare_trace"),
        ("torch.autograd.profiler:emit_itt", "__enter__"),
        ("torch.autograd.profiler:emit_nvtx", "__enter__"),
    ),
    "jax": (("jax.profiler", "start_trace"), ("jax._src.profiler", "start_trace")),
}


def give_way_to_profilers(framework: str) -> list[Callable[[], None]]:
    """Gives what undoes it."""
    # With a guard of its own, since starting our own profiler passes through here too.
    undo, guard = [], Guard(_abandon)
    for owner, name in STARTERS.get(framework, ()):
        # Another version may have dropped one.
        with suppress(ImportError, AttributeError):
            undo.append(guard.patch(pkgutil.resolve_name(owner), name, _give_way))
    return undo


def _give_way(call: Call) -> None:
    # Scripts often wrap their loop in a PyTorch profiler that a flag has switched off.
    if (session := Session.recording_now) and getattr(call.args[0] if call.args else None, "enabled", True):
        session.guard.run(session.give_way)


def _abandon(error: Exception) -> None:
    if session := Session.recording_now:
        session.fail(error)
