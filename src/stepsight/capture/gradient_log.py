"""What is logged of one optimiser step, whichever framework measured it."""

import math
import os
import warnings
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stepsight.capture.event_writer import EventWriter
from stepsight.capture.saving import checked_folder
from stepsight.model.errors import StepsightError

DEFAULT_EVERY = 100
# Norms are exact. Histograms and update ratios come from a sample, so that little leaves the accelerator.
SAMPLE_SIZE = 4096


class Layer(NamedTuple):
    name: str
    norm: float
    dead_share: float | None
    """Of its output units, those whose gradient is exactly zero. None where that is normal, as in an embedding."""
    gradient: NDArray[np.float64]
    before: NDArray[np.float64]
    after: NDArray[np.float64]
    """The last three are samples: of the gradient, and of the weights before and after the step."""


def sample_stride(size: int) -> int:
    """Shares no factor with the size, or the sample would hold only a few of the columns."""
    stride = max(1, math.ceil(size / SAMPLE_SIZE))
    while size and math.gcd(stride, size) > 1:
        stride += 1
    return stride


class GradientLog:
    def __init__(self, logdir: str | os.PathLike[str], every: int, *, run: str = "") -> None:
        if isinstance(every, bool) or not isinstance(every, int) or every < 1:
            raise StepsightError(f"`every` must be a whole number of steps, at least 1, not {every!r}.")
        self.every = every
        self._writer = EventWriter(checked_folder(logdir) / run)
        # The ranks of a data-parallel job hold the same gradients.
        self._writing = os.environ.get("RANK", "0") == "0"

    def write(self, step: int, total_norm: float, layers: Iterable[Layer]) -> None:
        scalars, samples = {"grad_norm/total": total_norm}, {}
        with np.errstate(all="ignore"):
            for layer in layers:
                scalars[f"grad_norm/{layer.name}"] = layer.norm
                samples[f"gradients/{layer.name}"] = layer.gradient
                if size := np.linalg.norm(layer.before):
                    scalars[f"update_ratio/{layer.name}"] = float(np.linalg.norm(layer.after - layer.before) / size)
                if layer.dead_share is not None:
                    scalars[f"dead_units/{layer.name}"] = layer.dead_share
            try:
                if self._writing:
                    self._writer.write(step, scalars, samples)
            except OSError as error:
                # A full disk is no reason to end the training.
                warnings.warn(f"Stepsight could not log gradients: {error}", stacklevel=2)
