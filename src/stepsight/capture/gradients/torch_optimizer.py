"""Measures gradients through the hooks of a PyTorch optimiser. Each rank measures its shards, and rank 0 adds up."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from stepsight.capture.gradients import shard_statistics
from stepsight.capture.gradients.log import SAMPLE_SIZE, GradientLog, sample_stride
from stepsight.capture.gradients.ranks import WRITER, Mailbox, current_rank, process_group
from stepsight.capture.gradients.shard_statistics import Piece
from stepsight.capture.gradients.sharding import Shard, UnmeasurableError, Weight, Weights

# These bound what a layer sends through the job's store. The second has room for a normalisation layer's weights,
# whose gradients sequence parallelism leaves unsummed.
SHARDED_SAMPLE_SIZE = 1024
MAX_TERMS = 32_768


@dataclass
class Measurement:
    """What this rank measured in one step."""

    step: int
    weights: list[Weight]
    before: dict[str, NDArray[Any]] = field(default_factory=dict)
    pieces: dict[str, Piece] | None = None
    ranks: set[int] = field(default_factory=set)
    """The ranks that have pieces to send."""
    unmeasurable: dict[str, str] = field(default_factory=dict)
    """For each weight that cannot be measured, the reason."""


class TorchGradientLogger:
    def __init__(self, model: Any, optimizer: Any, log: GradientLog) -> None:
        self._weights, self._log = Weights(model), log
        self._mailbox = Mailbox(str(log.folder))
        self._rank: int | None = None
        self._step: int | None = None
        self._times_due = 0
        self._measurement: Measurement | None = None
        self._in_step = False
        with log.guard():
            self._weights.remember()
            self._mailbox.join()
        # Accelerate and Lightning hand out a wrapper, whose own step runs no hooks.
        while isinstance(getattr(optimizer, "optimizer", None), torch.optim.Optimizer):
            optimizer = optimizer.optimizer
        self._hooks = [
            optimizer.register_step_pre_hook(self._hook(self._begin)),
            optimizer.register_step_post_hook(self._hook(self._end)),
        ]

    def close(self) -> None:
        for hook in self._hooks:
            hook.remove()

    def _hook(self, method: Callable[..., None]) -> Any:
        def hook(*arguments: Any) -> None:
            with self._log.guard():
                method(*arguments)

        # Dynamo would recompile the hook for each step number.
        return torch.compiler.disable(hook)

    def _begin(self, optimizer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        # Where an optimiser's step calls its base class's, the hooks run for both.
        if self._in_step:
            return
        self._in_step = True
        # Reading a value back would spoil the capture.
        if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
            self._log.warn_once("Stepsight logs no gradients from an optimiser step in a CUDA graph.")
            return
        self._step = _steps_taken(optimizer) if self._step is None else self._step + 1
        if self._step % self._log.every or not self._takes_part():
            return
        # A fused optimiser is called even for a step that loss scaling skips, whose gradients have overflowed.
        if getattr(optimizer, "found_inf", None) is not None and _local(optimizer.found_inf).any():
            return
        try:
            measurement = Measurement(self._step, self._weights.trained_by(optimizer))
        except UnmeasurableError as error:
            self._warn_on_writer(f"Stepsight logs no gradients of this model: {error}.")
            return
        for weight in measurement.weights:
            try:
                if len(weight.shape) > 1 and self._rank in (shard := weight.values()).ranks:
                    measurement.before[weight.name] = _sample_of_weights(weight, shard)
            except UnmeasurableError as error:
                measurement.unmeasurable[weight.name] = str(error)
        # A closure, such as Lightning's, computes the gradients within the step. Other steps may overwrite them.
        if not any(map(callable, (*args[1:], *kwargs.values()))):
            self._measure(optimizer, measurement)
        self._measurement = measurement

    def _takes_part(self) -> bool:
        if self._mailbox.is_inherited:
            self._log.warn_once("Stepsight logs no gradients from a process that was forked from a rank.")
            return False
        # A rank that trains on after its group has ended is still not the writer.
        if self._rank is None or process_group():
            self._rank = current_rank()
        self._mailbox.join()
        self._times_due += 1
        # By the second time, rank 0 has had every chance to join.
        if self._times_due == 2 and self._rank != WRITER and self._mailbox.writer_is_absent():
            self._log.warn_once("Stepsight logs no gradients: rank 0 writes them, and has not called log_gradients.")
        return True

    def _end(self, optimizer: Any, *_: Any) -> None:
        self._in_step = False
        measurement, self._measurement = self._measurement, None
        if measurement is None:
            return
        pieces = self._measure(optimizer, measurement) if measurement.pieces is None else measurement.pieces
        for weight in measurement.weights:
            if weight.name in pieces and len(before := measurement.before.get(weight.name, ())):
                change = _sample_of_weights(weight, weight.values()) - before
                pieces[weight.name].weight_norm = float(np.linalg.norm(before))
                pieces[weight.name].change_norm = float(np.linalg.norm(change))
        if self._rank == WRITER:
            self._write(measurement, pieces)
        elif self._rank in measurement.ranks:
            self._mailbox.post(measurement.step, shard_statistics.encode(pieces))

    def _measure(self, optimizer: Any, measurement: Measurement) -> dict[str, Piece]:
        # Under mixed precision, a fused optimiser is handed gradients that are still scaled.
        scale = 1.0 if getattr(optimizer, "grad_scale", None) is None else float(_local(optimizer.grad_scale))
        measurement.pieces = {}
        for weight in measurement.weights:
            try:
                gradient = weight.gradient()
                shard = gradient or weight.values()
                # Under hybrid sharding, only the ranks that share a copy with the writer have anything to add.
                if WRITER in shard.ranks and self._rank in shard.ranks:
                    measurement.ranks |= shard.ranks
                    piece = _piece(weight, shard, scale) if gradient else Piece(shard.values.numel())
                    measurement.pieces[weight.name] = piece
            except UnmeasurableError as error:
                measurement.unmeasurable[weight.name] = str(error)
        return measurement.pieces

    def _write(self, measurement: Measurement, own: dict[str, Piece]) -> None:
        others = sorted(measurement.ranks - {WRITER})
        messages = self._mailbox.collect(measurement.step, others)
        reports = [own, *map(shard_statistics.decode, messages.values())]
        why_incomplete = next(
            (
                f"rank {r} holds a shard and sent nothing. Call log_gradients on every rank"
                for r in others
                if r not in messages
            ),
            "its shards do not add up to the whole",
        )
        layers, norms, left_out = [], [], {}
        for weight in measurement.weights:
            pieces = [report[weight.name] for report in reports if weight.name in report]
            layer = shard_statistics.combine(weight.name, weight.shape, pieces, has_units=weight.has_units)
            if layer is None or weight.name in measurement.unmeasurable:
                left_out[weight.name] = measurement.unmeasurable.get(weight.name, why_incomplete)
            elif any(piece.norm is not None for piece in pieces):
                norms.append(layer.norm)
                layers += [layer] if len(weight.shape) > 1 else []
        if left_out:
            name, why = next(iter(left_out.items()))
            more = f" and {len(left_out) - 1} more" if len(left_out) > 1 else ""
            self._warn_on_writer(f"Stepsight logs no total gradient norm, and nothing of `{name}`{more}: {why}.")
        elif not norms:
            self._warn_on_writer(
                "Stepsight logs no gradients of a step in which the optimiser has none for `model`'s parameters."
            )
        self._log.write(measurement.step, math.hypot(*norms) if norms and not left_out else None, layers)

    def _warn_on_writer(self, message: str) -> None:
        if self._rank == WRITER:
            self._log.warn_once(message, topic=message.partition("`")[0])


def _steps_taken(optimizer: Any) -> int:
    """Optimisers such as Adam count their steps, which tells us where a resumed run continues."""
    counts = (state.get("step") for state in optimizer.state.values() if isinstance(state, dict))
    return max((int(_local(count)) for count in counts if count is not None), default=0)


def _local(tensor: Any) -> Any:
    return getattr(tensor, "_local_tensor", tensor)


def _piece(weight: Weight, shard: Shard, scale: float) -> Piece:
    gradient, size = shard.values, shard.values.numel()
    is_dense = gradient.layout == torch.strided
    if shard.share is not None:
        if size > MAX_TERMS or gradient.is_complex() or not is_dense:
            raise UnmeasurableError("its gradient is not yet summed over the ranks, and is too large to send")
        terms = _to_numpy(gradient) * shard.share / scale
        return Piece(size, 0.0, block=shard.block, terms=terms.tobytes())
    if not is_dense:
        gradient = (gradient.coalesce() if gradient.is_sparse else gradient).values()
    piece = Piece(size, _norm(gradient) / scale, block=shard.block)
    if len(weight.shape) > 1 and size:
        limit = SHARDED_SAMPLE_SIZE if len(shard.ranks) > 1 else SAMPLE_SIZE
        sample = _sample(gradient, math.prod(weight.shape) if is_dense else None, limit)
        piece.sample = ((abs(sample) if gradient.is_complex() else sample) / scale).astype(np.float32).tobytes()
        if weight.has_units and is_dense:
            piece.first_unit, alive = _alive(gradient, shard.start, math.prod(weight.shape[1:]))
            piece.alive = np.packbits(alive.bool().cpu().numpy(), bitorder="little").tobytes()
    return piece


def _norm(tensor: Any) -> float:
    if not tensor.numel():
        return 0.0
    tensor = tensor.abs() if tensor.is_complex() else tensor
    precision = torch.float64 if tensor.dtype == torch.float64 else torch.float32
    norm = float(torch.linalg.vector_norm(tensor, dtype=precision))
    # Squares leave float32's range long before the values do.
    if not 1e-15 < norm < math.inf and 0 < (peak := float(torch.linalg.vector_norm(tensor, math.inf))) < math.inf:
        return peak * float(torch.linalg.vector_norm(tensor.to(precision) / peak))
    return norm


def _alive(gradient: Any, start: int | None, unit_size: int) -> tuple[int, Any]:
    """Returns the shard's first output unit, and for each of its units whether it has any gradient."""
    if start is None:
        return 0, gradient.flatten(1).any(1)
    # A slice of the flattened weight may begin and end within a unit.
    head, rest = gradient[: -start % unit_size], gradient[-start % unit_size :]
    whole = len(rest) - len(rest) % unit_size
    parts = (head[None], rest[:whole].reshape(-1, unit_size), rest[None, whole:])
    return start // unit_size, torch.cat([part.any(1) for part in parts if part.numel()])


def _sample_of_weights(weight: Weight, shard: Shard) -> NDArray[Any]:
    # A step may give a sparse weight other entries, so its samples could not be compared.
    return _sample(shard.values, math.prod(weight.shape)) if shard.values.layout == torch.strided else np.empty(0)


def _sample(tensor: Any, whole: int | None, limit: int = SAMPLE_SIZE) -> NDArray[Any]:
    return _to_numpy(tensor.reshape(-1)[:: sample_stride(tensor.numel(), whole=whole, limit=limit)])


def _to_numpy(tensor: Any) -> NDArray[Any]:
    precision = torch.complex128 if tensor.is_complex() else torch.float64
    return np.array(tensor.cpu().to(precision).numpy(force=True)).ravel()
