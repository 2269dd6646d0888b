"""PyTorch: its backward passes, optimisers, DataLoaders and switches of mode."""

import functools
import sys
from typing import Any

from stepsight.checking.checker import Checker
from stepsight.checking.pytorch.loaders import indices_drawn
from stepsight.checking.pytorch.loop import Loop
from stepsight.checking.pytorch.models import Models
from stepsight.checking.pytorch.routine import Routine
from stepsight.patching import torch_compile


@functools.cache
def routine_of(checker: Checker) -> Routine:
    return Routine(Loop(checker, Models()))


def install(checker: Checker, torch: Any) -> None:
    guard, routine = checker.guard, routine_of(checker)
    models = routine.loop.models
    listener = functools.partial(torch_compile.uncompiled_listener, guard)
    around = functools.partial(torch_compile.around, guard)

    def forked() -> None:
        routine.loop.pause()
        routine.start(Loop(checker, models))

    def exiting() -> None:
        routine.end()
        routine.loop.finish()

    guard.in_forked_child(forked)
    guard.at_exit(exiting)
    checker.on_failure.append(lambda: routine.loop.pause())

    optimizers = sys.modules["torch.optim.optimizer"]
    optimizers.register_optimizer_step_pre_hook(listener(routine.before_update, shortcut=routine.opens_update))
    optimizers.register_optimizer_step_post_hook(listener(routine.after_update, shortcut=routine.closes_update))
    torch.nn.modules.module.register_module_module_registration_hook(listener(models.module_assigned))
    guard.patch(torch.optim.Optimizer, "__init__", lambda call: routine.optimizer_made(call.args[0]))
    guard.patch(torch.optim.Optimizer, "load_state_dict", lambda call: routine.optimizer_loaded(call.args[0]))
    guard.patch(torch.nn.Module, "__setstate__", lambda call: models.module_copied(call.args[0]))
    guard.patch(torch.nn.Module, "load_state_dict", lambda call: models.state_loaded(call.args[0]))

    loaders = sys.modules["torch.utils.data.dataloader"]
    guard.patch(loaders.DataLoader, "__init__", lambda call: routine.loop.loaders.loader_made(call.args[0]))
    guard.patch(loaders._BaseDataLoaderIter, "_reset", lambda call: routine.loop.loaders.pass_begins(call.args[0]))
    guard.follow(loaders._BaseDataLoaderIter, "__next__", routine.fetched)
    guard.follow(loaders._BaseDataLoaderIter, "_next_index", indices_drawn)

    if hasattr(torch.autograd, "_engine_run_backward"):
        around(
            torch.autograd,
            "_engine_run_backward",
            routine.wants_backward,
            before=routine.before_backward,
            after=routine.after_backward,
        )
    train = getattr(torch.nn.Module.train, "__code__", None)

    def is_outermost(*_: object) -> bool:
        """`train` calls itself for each submodule. The frame between is the wrapper's."""
        caller = sys._getframe(1).f_back
        return caller is None or caller.f_code is not train

    around(torch.nn.Module, "train", is_outermost, before=routine.switching)
    # `no_grad` goes through `set_grad_enabled`. Its own methods must stay, since TorchScript compiles their source.
    for owner, name in ((torch.set_grad_enabled, "__init__"), (torch.inference_mode, "__enter__")):
        around(owner, name, lambda *_: routine.loop.is_between_steps, after=routine.gradients_switched)

    def scaled(args: tuple[Any, ...], result: Any) -> None:
        if result is not args[1] and routine.loop.is_watching():
            routine.end()
            routine.loop.loss_scaled(args[1], result)

    around(torch.amp.GradScaler, "scale", lambda args, _: args[1:], after=scaled)
    around(torch.amp.GradScaler, "update", lambda *_: True, before=lambda *_: routine.loop.scale_updated())
