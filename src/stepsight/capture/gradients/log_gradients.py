"""`stepsight.log_gradients`."""

import os
import sys
from typing import Any, Protocol

from stepsight.capture.gradients.log import DEFAULT_EVERY, GradientLog
from stepsight.model.errors import StepsightError


class GradientLogger(Protocol):
    def close(self) -> None:
        """Stop logging."""


def log_gradients(
    model: Any, optimizer: Any, logdir: str | os.PathLike[str], *, every: int = DEFAULT_EVERY
) -> GradientLogger:
    """From now on, log each layer's gradient norm, histogram, update ratio and dead units `every` optimiser steps.

    Call it once, before the loop, and on every rank of a sharded model. `optimizer` is PyTorch's or Keras 3's. For
    `model.fit`, use `stepsight.keras.Gradients`.
    """
    log = GradientLog(logdir, every)
    torch, keras = sys.modules.get("torch"), sys.modules.get("keras")
    if torch and isinstance(optimizer, torch.optim.Optimizer):
        from stepsight.capture.gradients.torch_optimizer import TorchGradientLogger

        if not isinstance(model, torch.nn.Module):
            raise StepsightError(f"`model` must be a torch.nn.Module, not {type(model).__name__}.")
        return TorchGradientLogger(model, optimizer, log)
    if keras and isinstance(optimizer, keras.optimizers.Optimizer) and hasattr(optimizer, "apply"):
        from stepsight.capture.gradients.keras_optimizer import KerasGradientLogger

        return KerasGradientLogger(optimizer, log)
    raise StepsightError(f"`optimizer` must be a PyTorch or Keras 3 optimiser, not {type(optimizer).__name__}.")
