"""Places where `stepsight.profile`'s wrapper cannot stand in for the source that it wraps."""

import sys
from typing import Any

# These libraries split only real DataLoaders between processes. We unwrap the loader for Accelerate, unless it was
# imported after `profile` was called.
SPLITTERS = ("accelerate", "lightning", "lightning_fabric", "pytorch_lightning")
UNSPLIT_NOTE = (
    "This DataLoader has no DistributedSampler, and profile() may have kept one from being added, so that every "
    "process reads all of the data. Wrap the loader after it has been split, or use `stepsight run`."
)
GRAPH_LOOP_NOTE = (
    "profile() cannot see the steps of a loop inside a tf.function. Loop over the dataset itself there, "
    "and mark each call of the function with stepsight.Profiler."
)


def is_graph_loop(source: object) -> bool:
    """AutoGraph would unroll the loop in Python, and a symbolic iterator never ends."""
    tf = sys.modules.get("tensorflow")
    return bool(tf and hasattr(source, "element_spec") and tf.inside_function())


def is_left_unsplit(source: Any) -> bool:
    data, distributed = sys.modules.get("torch.utils.data"), sys.modules.get("torch.distributed")
    if not (data and distributed and type(source) is data.DataLoader and any(map(sys.modules.get, SPLITTERS))):
        return False
    if not (distributed.is_available() and distributed.is_initialized() and distributed.get_world_size() > 1):
        return False
    sampler = source.sampler if source.batch_sampler is None else source.batch_sampler
    if type(sampler) is data.BatchSampler:
        sampler = sampler.sampler
    # A sampler of the user's own may split the data itself.
    return type(sampler).__module__.startswith("torch.") and not isinstance(sampler, data.DistributedSampler)


def bypassed_note(method: str) -> str:
    return (
        f"Nothing was captured: no loop ran over profile()'s result, and its {method}() is the source's own. "
        f"Wrap last, as in profile(source.{method}(...), logdir)."
    )
