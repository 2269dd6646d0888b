"""What PyTorch's profiler needs on NVIDIA GPUs, so that it leaves them as it found them."""

import gc
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from stepsight.model.versions import release

TEARDOWN = "TEARDOWN_CUPTI"
# Before this release, attaching CUPTI again after a teardown crashes a program that has CUDA graphs.
MIN_CUDA_FOR_GRAPHS = (12, 6)
TEARDOWN_POLLS, TEARDOWN_POLL_S = 10, 0.02


def devices_in_use(torch: Any) -> list[int]:
    """Touching any other GPU would open a context on it, and take memory from the process that uses it."""
    if not torch.cuda.is_initialized():
        return []
    return [device for device in range(torch.cuda.device_count()) if torch._C._cuda_hasPrimaryContext(device)]


@contextmanager
def on_a_device_in_use(torch: Any) -> Iterator[None]:
    """The profiler synchronises the current device, which stays GPU 0 in a script that only says `.to("cuda:1")`."""
    devices = devices_in_use(torch)
    if not devices or torch.cuda.current_device() in devices:
        yield
    else:
        with torch.cuda.device(devices[0]):
            yield


def finish_queued_work(torch: Any) -> None:
    for device in devices_in_use(torch):
        torch.cuda.synchronize(device)


@contextmanager
def detaching_cupti(torch: Any) -> Iterator[None]:
    """Stop the profiler inside this. CUPTI otherwise stays attached, and slows the rest of the run."""
    if not _may_detach(torch):
        yield
        return
    os.environ[TEARDOWN] = "1"
    try:
        yield
        # Kineto prepares the teardown on a thread, and does it within the next CUDA call. Left to the script's calls,
        # it could fall into another profiler's session, or never come and keep that thread waiting at exit.
        for _ in range(TEARDOWN_POLLS):
            finish_queued_work(torch)
            time.sleep(TEARDOWN_POLL_S)
    finally:
        # With it set, sessions of the script's own that follow each other closely would crash.
        del os.environ[TEARDOWN]


def _may_detach(torch: Any) -> bool:
    # The user may have set it, and PyTorch sets it to 0 where its compiler makes graphs that would crash.
    if TEARDOWN in os.environ or not torch.version.cuda or not devices_in_use(torch):
        return False
    if release(torch.version.cuda) >= MIN_CUDA_FOR_GRAPHS:
        return True
    return not any(issubclass(type(thing), torch.cuda.CUDAGraph) for thing in gc.get_objects())
