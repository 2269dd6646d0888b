"""Reads the tensors of TensorFlow, JAX and PyTorch alike, without importing any of them."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Shape = tuple[int | None, ...]


def _is_instance(value: object, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def is_eager_tf(value: object) -> bool:
    return type(value).__name__ == "EagerTensor"


def is_symbolic_tf(value: object) -> bool:
    return not is_eager_tf(value) and _is_instance(value, "tensorflow", "Tensor")


def is_jax_array(value: object) -> bool:
    """False for a tracer."""
    return type(value).__name__ == "ArrayImpl"


def is_torch_tensor(value: Any) -> bool:
    """False for subclasses, such as sharded and fake tensors, which hold no plain values."""
    kind = type(value)
    return kind.__module__.startswith("torch") and kind.__name__ in ("Tensor", "Parameter") and not value.is_meta


def is_tensor(value: object) -> bool:
    return is_eager_tf(value) or is_jax_array(value) or is_torch_tensor(value)


def is_on_host(value: Any) -> bool:
    if is_eager_tf(value):
        return "CPU" in value.backing_device
    if is_jax_array(value):
        return not value.is_deleted() and all(device.platform == "cpu" for device in value.devices())
    return bool(value.is_cpu) if is_torch_tensor(value) else isinstance(value, np.ndarray)


def is_at_hand(value: Any) -> bool:
    """Whether it can be read without waiting for work that is queued."""
    if is_jax_array(value):
        return bool(value.is_deleted() or value.is_ready())
    return is_on_host(value) and not (is_eager_tf(value) and _runs_asynchronously())


def _runs_asynchronously() -> bool:
    """After `set_synchronous_execution(False)`, even asking for a tensor's shape waits for its op."""
    # `Context.is_async` makes a wrapper of the executor, which waits for all its ops when it is dropped.
    api, context = sys.modules["tensorflow.python.pywrap_tfe"], sys.modules["tensorflow.python.eager.context"]
    executor = api.TFE_ContextGetExecutorForThread(context.context()._handle)
    is_asynchronous = api.TFE_ExecutorIsAsync(executor)
    api.TFE_DeleteExecutor(executor)
    return bool(is_asynchronous)


def tf_floats_at_hand(values: Sequence[Any]) -> list[float] | None:
    """Reads TensorFlow's scalars in a third of the time that one after another would take. None for anything else."""
    if not is_eager_tf(values[0]) or len(set(map(type, values))) > 1 or _runs_asynchronously():
        return None
    if not all("CPU" in one.backing_device and one._shape_tuple() == () for one in values):
        return None
    return [float(one._numpy()) for one in values]


def may_be_scalar(tensor: Any) -> bool:
    if is_eager_tf(tensor):
        return _runs_asynchronously() or tensor._shape_tuple() in ((), (1,))
    return is_tensor(tensor) and shape_of(tensor) in ((), (1,))


def is_plain_cuda(value: Any) -> bool:
    """A copy that is made while a CUDA graph is captured would become part of the graph."""
    if not is_torch_tensor(value) or not value.is_cuda:
        return False
    torch = sys.modules["torch"]
    return value.layout is torch.strided and not value.is_nested and not torch.cuda.is_current_stream_capturing()


def leaves(structure: object) -> list[Any]:
    """What is inside lists, tuples, dictionaries and a strategy's values for each replica."""
    if type(structure).__name__ == "PerReplica":
        structure = structure.values  # type: ignore[attr-defined]
    if isinstance(structure, dict | tuple | list):
        parts = structure.values() if isinstance(structure, Mapping) else structure
        return [leaf for part in parts for leaf in leaves(part)]
    return [] if structure is None else [structure]


def shape_of(value: object) -> Shape | None:
    shape = getattr(value, "shape", None)
    if shape is None or getattr(shape, "rank", 0) is None:
        return None
    return tuple(size if isinstance(size, int) else None for size in shape)


def local_copy(array: Any) -> Any:
    """A JAX array's values on one device: a part of them, if it is sharded. Using it involves no other host."""
    return array if len(array.sharding.device_set) == 1 else array.addressable_data(0)


def to_numpy(value: Any) -> NDArray[Any] | None:
    """It waits unless the value is at hand, and may share its memory. None for a tracer, or for no dense array."""
    if is_eager_tf(value):
        if value.dtype.name in ("variant", "resource"):
            return None
        # `numpy` would copy it.
        return np.asarray(value._numpy())
    if is_jax_array(value):
        with sys.modules["jax"].transfer_guard_device_to_host("allow"):
            return None if value.is_deleted() else np.asarray(local_copy(value))
    if is_torch_tensor(value):
        if value.layout != sys.modules["torch"].strided:
            return None
        value = value.detach().cpu()
        return np.asarray((value.float() if value.is_floating_point() and value.itemsize < 4 else value).numpy())
    if _is_instance(value, "pandas", "DataFrame") or _is_instance(value, "pandas", "Series"):
        return np.asarray(value)
    # Reading a mapped file could take minutes.
    return value if type(value) is np.ndarray else None


def is_float(values: NDArray[Any]) -> bool:
    return values.dtype.kind == "f" or values.dtype.name == "bfloat16"


def numbers(values: NDArray[Any] | None, limit: int) -> NDArray[np.float64] | None:
    """Evenly spaced rows of it, with about `limit` values in all. None unless it holds real numbers."""
    if values is None or not values.size or not (is_float(values) or values.dtype.kind in "iu"):
        return None
    values = np.atleast_1d(values)
    return values[:: -(-values.size // limit)].astype(np.float64)
