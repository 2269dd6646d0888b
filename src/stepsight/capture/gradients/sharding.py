"""The weights that a PyTorch optimiser trains, and the part of each that this rank holds.

Only local tensors leave this module, since arithmetic on a DTensor may start a collective. DTensors and FSDP are known
by their attributes: their modules have moved between releases, and are slow to import.
"""

import gc
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from stepsight.capture.gradients.ranks import WRITER, current_rank

# The first axis of these layers' weights counts their output units.
WITH_UNITS = (torch.nn.Linear, torch.nn.Conv1d, torch.nn.Conv2d, torch.nn.Conv3d)
# What DeepSpeed, Megatron and FairScale set on a parameter that they have split.
_OTHER_SHARDING_ATTRIBUTES = ("ds_shape", "tensor_model_parallel", "_is_sharded")
# Not UninitializedParameter, of which PyTorch 2.3 takes every DTensor parameter to be an instance.
_LAZY = torch.nn.parameter.UninitializedTensorMixin
_GATHERED = "FSDP holds it unsharded during the optimiser's step"


class UnmeasurableError(Exception):
    """Says why a weight's true gradient cannot be measured."""


@dataclass(frozen=True)
class Shard:
    values: Any
    """A local tensor."""
    ranks: frozenset[int] = frozenset({WRITER})
    """The ranks that together hold one whole copy of the weight, the copy that includes the writer's shard."""
    block: tuple[int, ...] = ()
    """See `Piece.block`."""
    start: int | None = None
    """For a slice of the flattened weight, where it starts."""
    share: float | None = None
    """For a term of a sum over ranks, its factor."""


@dataclass(frozen=True)
class Weight:
    """A weight that each rank holds whole, or a DTensor."""

    name: str
    shape: tuple[int, ...]
    has_units: bool
    parameter: Any
    """What the optimiser holds."""

    def values(self) -> Shard:
        return self._shard(self.parameter)

    def gradient(self) -> Shard | None:
        return None if self.parameter.grad is None else self._shard(self.parameter.grad)

    def _shard(self, tensor: Any) -> Shard:
        if _is_flattened(self.parameter):
            raise UnmeasurableError("FSDP shards it, so `model` must be the outermost FullyShardedDataParallel")
        if hasattr(tensor, "local_shards") or any(
            getattr(self.parameter, mark, False) for mark in _OTHER_SHARDING_ATTRIBUTES
        ):
            raise UnmeasurableError("it is sharded in a way that Stepsight does not know")
        return _shard_of_dtensor(tensor) if _is_dtensor(tensor) else Shard(tensor.detach())


@dataclass(frozen=True)
class FlattenedWeight(Weight):
    """A weight that FullyShardedDataParallel has joined into a flat parameter, of which each rank has a slice."""

    handle: Any
    index: int

    def _shard(self, tensor: Any) -> Shard:
        flat = self.handle.flat_param
        if flat._param_extensions[self.index] is not None:
            raise UnmeasurableError("it is both tensor-parallel and in a FullyShardedDataParallel")
        place, values = flat._shard_param_infos[self.index], tensor.detach().reshape(-1)
        size = place.numel_in_shard or 0
        if len(values) != (flat._sharded_size.numel() if self.parameter is flat else size):
            raise UnmeasurableError(_GATHERED)
        if self.parameter is flat:
            values = values[place.offset_in_shard or 0 :][:size]
        shard = Shard(values, start=place.intra_param_start_idx or 0)
        if not self.handle.uses_sharded_strategy:
            return shard
        return replace(shard, ranks=frozenset(torch.distributed.get_process_group_ranks(self.handle.process_group)))


class Weights:
    def __init__(self, model: Any) -> None:
        self._model = model
        # From a forward pass to the end of its backward pass, `fully_shard` puts whole copies in the model, in place of
        # the DTensors that the optimiser holds. So those are remembered.
        self._dtensors: dict[str, Any] = {}
        self._outer_wrappers: list[Any] | None = None

    def remember(self) -> None:
        self._dtensors |= {name: value for name, value in self._model.named_parameters() if _is_dtensor(value)}

    def trained_by(self, optimizer: Any) -> list[Weight]:
        """In the model's order."""
        self.remember()
        held = {id(parameter): parameter for group in optimizer.param_groups for parameter in group["params"]}
        if self._outer_wrappers is None and any(map(_is_flattened, held.values())):
            self._outer_wrappers = _wrappers_around(self._model)
        weights = [weight for weight in self._all() if id(weight.parameter) in held]
        unmatched = held.keys() - {id(weight.parameter) for weight in weights}
        if any(_is_dtensor(held[key]) for key in unmatched) and self._has_gathered_weights(held):
            raise UnmeasurableError(_GATHERED)
        return [weight for weight in weights if weight.parameter.requires_grad and all(weight.shape)]

    def _has_gathered_weights(self, held: dict[int, Any]) -> bool:
        return any(hasattr(module, "reshard") for module in self._model.modules()) and any(
            parameter.requires_grad and id(parameter) not in held and name not in self._dtensors
            for name, parameter in self._model.named_parameters()
        )

    def _all(self) -> Iterator[Weight]:
        modules = dict(self._model.named_modules())
        flattened: dict[int, list[tuple[str, Any, int]]] = {}
        seen: set[int] = set()
        for module in (*modules.values(), *(self._outer_wrappers or ())):
            if (flat := getattr(handle := vars(module).get("_handle"), "flat_param", None)) is not None:
                seen.update(map(id, (flat, *(flat._params or ()))))
                for index, info in enumerate(flat._param_infos):
                    flattened.setdefault(id(info.module), []).append((info.param_name, handle, index))
        for path, module in modules.items():
            prefix = f"{path}." if path else ""
            has_units = isinstance(module, WITH_UNITS)
            for name, handle, index in flattened.get(id(module), ()):
                flat = handle.flat_param
                parameter = flat if flat._params is None else flat._params[index]
                title, shape = (prefix + name).replace("_fsdp_wrapped_module.", ""), tuple(flat._shapes[index])
                yield FlattenedWeight(title, shape, has_units and name == "weight", parameter, handle, index)
            # Reading `module.weight` would run its parametrisation, and spectral normalisation changes state then.
            for name, own in module._parameters.items():
                parameter = self._dtensors.get(prefix + name, own)
                if own is not None and not seen & {id(own), id(parameter)} and not isinstance(own, _LAZY):
                    seen.update((id(own), id(parameter)))
                    yield Weight(prefix + name, tuple(parameter.shape), has_units and name == "weight", parameter)


def _wrappers_around(model: Any) -> list[Any]:
    """A LightningModule knows only itself, and nothing leads from a module to the FSDP that wraps it."""
    wrapper = sys.modules["torch.distributed.fsdp"].FullyShardedDataParallel
    if isinstance(model, wrapper) and model._is_root:
        return []
    wrappers = [thing for thing in gc.get_objects() if issubclass(type(thing), wrapper) and thing is not model]
    return [found for found in wrappers if any(module is model for module in found.modules())]


def _is_flattened(parameter: Any) -> bool:
    return bool(getattr(parameter, "_fsdp_flattened", False))


def _is_dtensor(tensor: Any) -> bool:
    return hasattr(tensor, "placements") and hasattr(tensor, "device_mesh")


def _shard_of_dtensor(tensor: Any) -> Shard:
    mesh, local = tensor.device_mesh.mesh.numpy(), tensor._local_tensor.detach()
    writer, here = np.argwhere(mesh == WRITER), np.argwhere(mesh == current_rank())
    if not len(writer) or not len(here):
        return Shard(local, ranks=frozenset())
    copy: list[Any] = []
    share, split_axes = None, {}
    for axis, placement in enumerate(tensor.placements):
        copy.append(writer[0][axis] if placement.is_replicate() else slice(None))
        if hasattr(placement, "dim"):
            split_axes[axis] = placement.dim % tensor.ndim
        elif not placement.is_replicate():
            reduction = str(getattr(placement, "reduce_op", "")).lower().rpartition(".")[2]
            if type(placement).__name__.strip("_") != "Partial" or reduction not in ("sum", "avg"):
                raise UnmeasurableError(f"Stepsight does not know its placement, {placement!r}")
            share = (share or 1) / (mesh.shape[axis] if reduction == "avg" else 1)
    block = tuple(int(here[0][axis]) for axis, dim in split_axes.items() if dim == 0 or share)
    return Shard(local, frozenset(np.ravel(mesh[tuple(copy)]).tolist()), block, share=share)
