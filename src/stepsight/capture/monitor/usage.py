"""CPU, memory, disk and GPU use of a training process and its workers."""

import functools
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from stepsight.model.run_record import ResourceUse

# Where a container's own memory limit and use are, under cgroup v2 and v1.
CGROUP_FILES = (
    ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory.stat", "anon"),
    ("/sys/fs/cgroup/memory/memory.limit_in_bytes", "/sys/fs/cgroup/memory/memory.stat", "total_rss"),
)


class ProcessCounters:
    """One process's totals. They stay readable after it has exited, so that a worker's time is not lost."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.cpu_s = self.read_bytes = self.written_bytes = self.memory_bytes = 0.0
        self._process: psutil.Process | None = None
        with suppress(psutil.Error):
            self._process = psutil.Process(pid)

    def is_running(self) -> bool:
        with suppress(psutil.Error):
            return self._process is not None and self._process.status() != psutil.STATUS_ZOMBIE
        return False

    def peak_memory_bytes(self) -> float:
        """Linux keeps the peak, which may have come and gone between two readings."""
        with suppress(OSError, ValueError, IndexError):
            return int(Path(f"/proc/{self.pid}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024
        return self.memory_bytes

    def update(self) -> tuple[float, float, float]:
        """Returns the CPU seconds, and the bytes read and written, since the last call."""
        before = self.cpu_s, self.read_bytes, self.written_bytes
        if self._process:
            # macOS has no counters of a process's disk use.
            with suppress(psutil.Error, AttributeError, OSError, ValueError):
                self.cpu_s = sum(self._process.cpu_times()[:2])
                self.memory_bytes = self._process.memory_info().rss or self.memory_bytes
                self.read_bytes, self.written_bytes = self._process.io_counters()[2:4]
        return self.cpu_s - before[0], self.read_bytes - before[1], self.written_bytes - before[2]


class MachineMeter:
    """Shared by the job's ranks on this machine, so that none takes another for a foreign program."""

    def __init__(self) -> None:
        self.allowed_cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None
        self.cores = len(self.allowed_cores) if self.allowed_cores else psutil.cpu_count() or 1
        self.other_cores = self.available_bytes = 0.0
        self._last = time.monotonic(), self._busy_s(), time.process_time()

    def update(self, job_cpu_s: float) -> None:
        now = time.monotonic(), self._busy_s(), time.process_time()
        seconds, busy_s, own_s = (new - old for new, old in zip(now, self._last, strict=True))
        self._last = now
        self.other_cores = min(max(busy_s - job_cpu_s - own_s, 0) / max(seconds, 1e-3), self.cores)
        self.available_bytes = min([psutil.virtual_memory().available, *_container_room()])

    def _busy_s(self) -> float:
        cores = psutil.cpu_times(percpu=True)
        allowed = [cores[core] for core in self.allowed_cores or range(len(cores)) if core < len(cores)]
        # Programs that were made `nice` give way to the job, and are left out.
        return float(sum(core.user + core.system + getattr(core, "steal", 0) for core in allowed))


class RunQueueMeter:
    """How long a thread was ready to run and had no core, by Linux's scheduler statistics."""

    def __init__(self, pid: int) -> None:
        self._pid, self._thread, self._waited_s = pid, 0, 0.0

    def update(self, thread: int) -> float:
        try:
            waited_s = int(Path(f"/proc/{self._pid}/task/{thread}/schedstat").read_text().split()[1]) / 1e9
        except (OSError, ValueError, IndexError):
            return 0.0
        change = waited_s - self._waited_s if thread == self._thread else 0.0
        self._thread, self._waited_s = thread, waited_s
        return max(change, 0.0)


def add_gpu_usage(usage: ResourceUse, pid: int) -> None:
    """Of the NVIDIA GPUs that the process uses. A container's ids are not the driver's, so there it is all of them."""
    nvml = _nvml()
    if nvml is None:
        return
    with suppress(nvml.NVMLError):
        devices = [nvml.nvmlDeviceGetHandleByIndex(index) for index in range(nvml.nvmlDeviceGetCount())]
        own = [one for one in devices if pid in (user.pid for user in nvml.nvmlDeviceGetComputeRunningProcesses(one))]
        if devices := own or devices:
            usage.gpu_memory_bytes = sum(nvml.nvmlDeviceGetMemoryInfo(one).used for one in devices)
            usage.gpu_percent = sum(nvml.nvmlDeviceGetUtilizationRates(one).gpu for one in devices) / len(devices)


@functools.cache
def _nvml() -> Any:
    if not Path("/dev/nvidiactl").exists() and not Path("/dev/dxg").exists():
        return None
    import pynvml

    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return None
    return pynvml


def _container_room() -> list[float]:
    for limit_file, statistics_file, field in CGROUP_FILES:
        with suppress(OSError, ValueError, KeyError):
            limit = int(Path(limit_file).read_text())
            used = dict(line.split() for line in Path(statistics_file).read_text().splitlines())[field]
            return [max(limit - int(used), 0)]
    return []
