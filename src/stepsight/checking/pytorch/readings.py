"""Reads small tensors back without waiting for their device."""

from collections.abc import Callable
from typing import Any

import torch

from stepsight.checking.devices.cuda_copy import CudaCopy
from stepsight.checking.devices.read_queue import ReadQueue


def is_plain(tensor: Any) -> bool:
    """Whether our own arithmetic on it is harmless. That of a sharded tensor would be a collective call.

    Under a dispatch mode, such as `make_fx` or a counter of operations, it would be taken for the script's.
    """
    return (
        (type(tensor) is torch.Tensor or type(tensor) is torch.nn.Parameter)
        and (tensor.is_cpu or (tensor.is_cuda and not torch.cuda.is_current_stream_capturing()))
        and tensor.layout is torch.strided
        and not tensor.is_nested
        and not torch._C._len_torch_dispatch_stack()
        and not torch._C._functorch.is_functorch_wrapped_tensor(tensor)
    )


def is_real(tensor: Any) -> bool:
    """FSDP frees a tensor's storage and keeps its shape. Reading it then would crash the process."""
    return is_plain(tensor) and tensor.is_floating_point() and bool(tensor.numel() and tensor.untyped_storage().size())


class Readings(ReadQueue):
    """Each value is handed over as a number or a list, in the order in which they were asked for."""

    def is_at_hand(self, tensor: Any) -> bool:
        return tensor.is_cpu and not self.pending

    def read(self, tensor: Any, use: Callable[[Any], None]) -> None:
        if tensor.is_cpu:
            values = tensor.tolist()
            self.then(lambda: use(values))
        elif not self.is_full:
            copy = CudaCopy([tensor])
            self.then(lambda: use(copy.values[0].tolist()), after=copy)
