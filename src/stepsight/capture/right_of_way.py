"""Only one profiler can run, and a script's own must not fail because `stepsight run` started one."""

import functools
import pkgutil
from contextlib import suppress
from typing import Any

from stepsight.capture.session import Session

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


def give_way_to_profilers(framework: str) -> None:
    for owner, name in STARTERS.get(framework, ()):
        # Another version may have dropped one.
        with suppress(ImportError, AttributeError):
            _give_way_to(pkgutil.resolve_name(owner), name)


def _give_way_to(owner: Any, name: str) -> None:
    start = getattr(owner, name)

    @functools.wraps(start)
    def start_alone(*args: Any, **kwargs: Any) -> Any:
        # Scripts often wrap their loop in a PyTorch profiler that a flag has switched off.
        if Session.recording_now and getattr(args[0] if args else None, "enabled", True):
            Session.recording_now.close(
                "The script started a profiler of its own, and the capture ended", may_raise=False
            )
        return start(*args, **kwargs)

    setattr(owner, name, start_alone)
