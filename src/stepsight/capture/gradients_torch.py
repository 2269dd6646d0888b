"""Measures gradients through the hooks of a PyTorch optimiser."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from stepsight.capture.gradient_log import GradientLog, Layer, sample_stride

# The first axis of these layers' weights counts their output units.
WITH_UNITS = (torch.nn.Linear, torch.nn.Conv1d, torch.nn.Conv2d, torch.nn.Conv3d)


class TorchTap:
    def __init__(self, model: Any, optimizer: Any, log: GradientLog) -> None:
        self._model, self._log = model, log
        self._step: int | None = None
        self._before: dict[str, NDArray[np.float64]] | None = None
        self._measured: tuple[float, list[Layer]] | None = None
        self._in_step = False
        # Accelerate and Lightning hand out a wrapper, whose own step runs no hooks.
        while isinstance(getattr(optimizer, "optimizer", None), torch.optim.Optimizer):
            optimizer = optimizer.optimizer
        # Compiled, they would be compiled anew for each step's number.
        begin, end = torch.compiler.disable(self._begin), torch.compiler.disable(self._end)
        self._hooks = [optimizer.register_step_pre_hook(begin), optimizer.register_step_post_hook(end)]

    def close(self) -> None:
        for hook in self._hooks:
            hook.remove()

    def _begin(self, optimizer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        # Where an optimiser's step calls its base class's, the hooks run for both.
        if self._in_step:
            return
        self._in_step = True
        # A resumed optimiser knows how far it got, if it is of a kind that counts.
        resumed = (int(state.get("step", 0)) for state in optimizer.state.values())
        self._step = max(resumed, default=0) if self._step is None else self._step + 1
        if self._step % self._log.every:
            return
        trained = [(name, weight) for name, weight in self._model.named_parameters() if weight.requires_grad]
        self._before = {name: _sample(weight) for name, weight in trained if weight.ndim > 1}
        # A closure, such as Lightning's, computes the gradients within the step. Other steps may overwrite them.
        has_closure = any(map(callable, (*args[1:], *kwargs.values())))
        self._measured = None if has_closure else self._measure(optimizer, self._before)

    def _end(self, optimizer: Any, *_: Any) -> None:
        self._in_step = False
        if self._before is None or self._step is None:
            return
        total, layers = self._measured or self._measure(optimizer, self._before)
        weights = dict(self._model.named_parameters())
        self._log.write(self._step, total, [layer._replace(after=_sample(weights[layer.name])) for layer in layers])
        self._before = None

    def _measure(self, optimizer: Any, before: dict[str, NDArray[np.float64]]) -> tuple[float, list[Layer]]:
        # Under mixed precision, a fused optimiser is handed gradients that are still scaled.
        scale = 1.0 if getattr(optimizer, "grad_scale", None) is None else float(optimizer.grad_scale)
        # Reading `module.weight` would run its parametrisation, and spectral normalisation changes state when it runs.
        modules = (module for module in self._model.modules() if isinstance(module, WITH_UNITS))
        with_units = {id(module._parameters.get("weight")) for module in modules}
        norms, layers = [], []
        for name, weight in self._model.named_parameters():
            if weight.grad is None or not weight.numel():
                continue
            gradient = weight.grad.detach()
            gradient = gradient.coalesce().values() if gradient.is_sparse else gradient
            norms.append(float(torch.linalg.vector_norm(_real(gradient))) / scale)
            if name in before:
                dead = float((~gradient.flatten(1).any(1)).float().mean()) if id(weight) in with_units else None
                layers.append(Layer(name, norms[-1], dead, _sample(gradient) / scale, before[name], before[name]))
        return float(np.linalg.norm(norms)), layers


def _real(tensor: Any) -> Any:
    return (tensor.abs() if tensor.is_complex() else tensor).float()


def _sample(tensor: Any) -> NDArray[np.float64]:
    sample = tensor.detach().reshape(-1)[:: sample_stride(tensor.numel())]
    return np.array(_real(sample).cpu().numpy(), np.float64)
