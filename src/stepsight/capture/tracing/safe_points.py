"""Runs a function on the thread that PyTorch's profiler began on, at a point where the profiler can safely stop."""

import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

from stepsight.patching import main_thread, torch_compile
from stepsight.patching.guard import Guard

# The parts of PyTorch that only pass a call on, or start a script. Others may be in the middle of a change.
PLAIN_MODULES = (
    "torch.nn.",
    "torch.functional",
    "torch._ops",
    "torch._tensor",
    "torch._jit_internal",
    "torch.utils._contextlib",
    "torch.utils._device",
    "torch.multiprocessing.spawn",
    "torch.distributed.elastic.",
    "torch.distributed.run",
)
# These are on the stack while compiled code runs. While it is being compiled, others are too.
COMPILED_CALLS = (
    "torch._dynamo.backends.debugging",
    "torch._dynamo.eval_frame",
    "torch._dynamo.external_utils",
    "torch._functorch.aot_autograd",
    "torch._functorch._aot_autograd.runtime_wrappers",
    "torch._functorch._aot_autograd.utils",
    "torch._inductor.output_code",
    "torch._inductor.runtime.compile_tasks.",
    "torch._inductor.utils",
    "torch.fx._lazy_graph_module",
    "torch.fx.graph_module",
)


class SafePoint:
    def __init__(self, thread: int, function: Callable[[], object], guard: Guard) -> None:
        self._thread, self._function, self._guard = thread, function, guard
        self._torch: Any = sys.modules["torch"]
        self._remove_hook: Callable[[], object] | None = None
        self._is_cancelled = False

    def request(self) -> None:
        """Call it from another thread, again and again until the function has run."""
        if self._is_cancelled:
            return
        if self._thread == threading.main_thread().ident:
            main_thread.call_soon(self._guard, self._run_uncompiled)
        elif not self._remove_hook and not torch_compile.has_compiled_anything():
            # Python can interrupt only its main thread. A hook on every module would make compiled ones compile again.
            hook = torch_compile.uncompiled_listener(self._guard, self._run_if_safe)
            self._remove_hook = self._torch.nn.modules.module.register_module_forward_pre_hook(hook).remove

    def cancel(self) -> None:
        self._is_cancelled = True
        if self._remove_hook:
            self._remove_hook()

    def _run_uncompiled(self) -> None:
        set_compiler = self._torch._C._dynamo.eval_frame.set_eval_frame
        compiler = set_compiler(None)
        try:
            self._run_if_safe()
        finally:
            set_compiler(compiler)

    def _run_if_safe(self, *_: object) -> None:
        if self._is_cancelled:
            self.cancel()
        elif threading.get_ident() == self._thread and not would_harm_to_switch() and _has_plain_stack():
            self._function()


def would_harm_to_switch() -> bool:
    """Whether starting, stopping or marking a profile here and now would crash the script or change its results."""
    torch: Any = sys.modules.get("torch")
    # Another thread may be importing it.
    if not hasattr(getattr(torch, "cuda", None), "is_current_stream_capturing"):
        return False
    return bool(
        # A backward pass runs on a copy of the thread's state, with or without the profiler, and drops it as it ends.
        torch._C._current_graph_task_id() != -1
        # These would take the profiler's own ops for the model's.
        or torch._C._len_torch_dispatch_stack()
        or torch._C._functorch.peek_interpreter_stack() is not None
        or torch._C._is_tracing()
        # Waiting for the GPU would spoil the CUDA graph.
        or (torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())
    )


def _has_plain_stack() -> bool:
    frame: FrameType | None = sys._getframe()
    while frame:
        module = str(frame.f_globals.get("__name__"))
        is_delicate = module.startswith(("torch.", "stepsight.capture.", "importlib.")) and module != __name__
        if is_delicate and not module.startswith(PLAIN_MODULES + COMPILED_CALLS):
            return False
        # A dispatch mode is off the stack of modes while it handles an op.
        if frame.f_code.co_name == "__torch_dispatch__":
            return False
        frame = frame.f_back
    return True
