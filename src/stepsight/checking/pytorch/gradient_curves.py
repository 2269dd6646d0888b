"""Samples the gradient norms, update ratios and dead units of an update, and reads them back as one small tensor."""

import math
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from stepsight.capture.gradients.log import sample_stride
from stepsight.checking import curves
from stepsight.checking.pytorch.models import Models, gradient_of, parameters_of
from stepsight.checking.pytorch.readings import Readings, is_real

SAMPLED_WEIGHTS = 1024


class GradientSampler:
    """That of one optimiser."""

    def __init__(self, models: Models, readings: Readings, optimizer: Any) -> None:
        self._readings = readings
        parameters = parameters_of(optimizer)
        names = models.names(parameters)
        # A shard's norm is not the layer's, and adding shards up would take a collective call.
        self.is_usable = all(is_real(one) and not hasattr(one, "_fsdp_flattened") for one in parameters)
        matrices = [one for one in parameters if self.is_usable and one.dim() > 1 and one.requires_grad]
        self._layers = [
            (weakref.ref(one), names.of_parameter(one), _has_units(names.owners.get(id(one))))
            for one in (matrices[index] for index in curves.spread(len(matrices)))
            if names.knows(one)
        ]
        self._before: dict[str, Any] = {}
        self._measured: dict[str, Any] = {}

    def before_update(self) -> None:
        self._measured = {}
        self._before = {name: _sample(weight).clone() for weight, name, _ in self._live_layers()}

    def gradients_ready(self, optimizer: Any) -> None:
        owners = [one for one in parameters_of(optimizer) if is_real(gradient_of(one))]
        if not owners:
            return
        device = owners[0].device
        layers = [layer for layer in self._live_layers() if is_real(gradient_of(layer[0]))]
        # One pass over a layer's gradient gives both its norm and its dead units.
        units = {
            id(weight): _norm(weight.grad, tuple(range(1, weight.dim())))
            for weight, _, has_units in layers
            if has_units
        }
        norms = [_norm(units.get(id(one), one.grad)).float().to(device) for one in owners]
        # Under mixed precision, a fused optimiser is handed gradients that are still scaled.
        scale = getattr(optimizer, "grad_scale", None)
        scaled = torch.stack(norms) if scale is None else torch.stack(norms) / scale.to(device)
        self._measured[curves.TOTAL_NORM] = torch.linalg.vector_norm(scaled)
        places = {id(one): place for place, one in enumerate(owners)}
        for weight, name, has_units in layers:
            if id(weight) in places:
                self._measured[curves.LAYER_NORM + name] = scaled[places[id(weight)]]
                if has_units:
                    self._measured[curves.DEAD_UNITS + name] = (units[id(weight)] == 0).float().mean().to(device)

    def after_update(self, use: Callable[[dict[str, float]], None]) -> None:
        measured, before, self._measured, self._before = self._measured, self._before, {}, {}
        if not measured:
            return
        device = measured[curves.TOTAL_NORM].device
        for weight, name, _ in self._live_layers():
            if curves.LAYER_NORM + name in measured and name in before:
                ratio = torch.dist(_sample(weight), before[name]) / torch.linalg.vector_norm(before[name])
                measured[curves.UPDATE_RATIO + name] = ratio.to(device)
        tags = list(measured)

        def read(values: list[float]) -> None:
            # Weights that start at zero, as LoRA's do, have no ratio yet.
            use({tag: one for tag, one in zip(tags, values, strict=True) if tag == tags[0] or math.isfinite(one)})

        self._readings.read(torch.stack(list(measured.values())), read)

    def _live_layers(self) -> list[tuple[Any, str, bool]]:
        return [(weight, name, has_units) for ref, name, has_units in self._layers if is_real(weight := ref())]


def _has_units(module: Any) -> bool:
    return isinstance(module, nn.Linear | nn.Conv1d | nn.Conv2d | nn.Conv3d)


def _norm(values: Any, axes: tuple[int, ...] | None = None) -> Any:
    """The squares of half-precision values would overflow."""
    precision = torch.float64 if values.dtype == torch.float64 else torch.float32
    return torch.linalg.vector_norm(values.detach(), dim=axes, dtype=precision)


def _sample(weight: Any) -> Any:
    return weight.detach().reshape(-1)[:: sample_stride(weight.numel(), limit=SAMPLED_WEIGHTS)].float()
