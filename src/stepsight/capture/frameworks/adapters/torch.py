"""PyTorch: a step is an optimiser's `step`, or failing that a backward pass."""

import sys
from typing import Any

from stepsight.capture.frameworks.instrumentation import Instrumentation
from stepsight.capture.steps.shared_state import Signal
from stepsight.patching import torch_compile
from stepsight.patching.guard import Call
from stepsight.tfgraph import sites


class _UpdatesInBackward:
    """Hooks may step each parameter's optimiser within the backward pass. That is one update, made when it ends."""

    are_made = is_due = False


def install(instrumentation: Instrumentation, torch: Any) -> None:
    clock, guard = instrumentation.clock, instrumentation.guard
    in_backward = _UpdatesInBackward()

    def updated(optimizer: object, *_: object) -> None:
        if torch._C._current_graph_task_id() != -1:
            in_backward.are_made = in_backward.is_due = True
        else:
            report_update(id(optimizer))

    def report_update(key: int | str) -> None:
        if not clock.state.uses_accelerator:
            clock.state.uses_accelerator = torch.cuda.is_initialized()
        clock.report(Signal.UPDATE, key, "torch")

    def differentiated(*_: object) -> None:
        # An optimiser whose step is compiled runs no hooks, so there may be no update to wait for.
        if clock.state.expects_updates and torch_compile.has_compiled_anything():
            clock.state.expects_updates = False
        # Activation checkpointing runs backward passes inside a backward pass.
        if torch._C._current_graph_task_id() == -1:
            is_due, in_backward.is_due = in_backward.is_due, False
            if is_due:
                report_update("backward")
            else:
                clock.report(Signal.GRADIENT, "backward", "torch")

    def wants_backward(*_: object) -> bool:
        return clock.wants_gradients or in_backward.are_made

    def optimizer_made(_: Call) -> None:
        clock.state.expects_updates = True

    register = sys.modules["torch.optim.optimizer"].register_optimizer_step_post_hook
    hook = torch_compile.uncompiled_listener(guard, updated, shortcut=lambda call: clock.routine_step(id(call[0])))
    handle = register(hook)
    # A failure inside the hook comes while PyTorch iterates over its hooks, where removing one would raise.
    instrumentation.undo.append(lambda: guard.has_failed or handle.remove())
    if hasattr(torch.autograd, "_engine_run_backward"):
        instrumentation.undo.append(
            torch_compile.around(guard, torch.autograd, "_engine_run_backward", wants_backward, after=differentiated)
        )
    instrumentation.patch(torch.optim.Optimizer, "__init__", optimizer_made)
    instrumentation.patch(torch.utils.data.DataLoader, "__init__", sites.noting_loader)
