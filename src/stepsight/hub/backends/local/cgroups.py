"""CPU and memory limits, as children of the hub's own control group.

https://docs.kernel.org/admin-guide/cgroup-v2.html, and cgroup-v1/memory.html beside it.
"""

import contextlib
import os
import re
import time
from pathlib import Path
from typing import NamedTuple

from stepsight.hub.types import Size

CONTROLLERS = ("cpu", "memory")
PERIOD_US = 100_000
HUB_LEAF = "stepsight-hub"
REMOVE_TIMEOUT_S = 2


class ParentGroup(NamedTuple):
    folder: Path
    version: int


class Cgroups:
    def __init__(self, prefix: str, parents: dict[str, ParentGroup]) -> None:
        """`prefix` distinguishes this hub's groups from those of other hubs."""
        self._prefix, self.parents = prefix, dict(parents)

    def probe(self) -> dict[str, str]:
        """Try each controller, and keep those that work. Returns why each of the others does not."""
        problems = dict.fromkeys(CONTROLLERS, "the kernel offers the hub no such controller")
        for name, parent in list(self.parents.items()):
            try:
                if parent.version == 2:
                    _delegate(parent.folder, name)
                self._limit(name, "probe", Size.of(1, 1))
                del problems[name]
            except OSError as error:
                problems[name] = f"the hub cannot make a cgroup in {parent.folder} ({error.strerror})"
            self.remove("probe")
            if name in problems:
                del self.parents[name]
        return problems

    def create(self, label: str, size: Size) -> list[str]:
        """Create the groups, and return the folders that a process must join."""
        return sorted({str(self._limit(name, label, size)) for name in self.parents})

    def ran_out_of_memory(self, label: str) -> bool:
        if not (parent := self.parents.get("memory")):
            return False
        try:
            name = "memory.events" if parent.version == 2 else "memory.oom_control"
            return bool(re.search(r"^oom_kill [1-9]", (self._folder(parent, label) / name).read_text(), re.M))
        except OSError:
            return False

    def remove(self, label: str) -> None:
        """`label` may be a glob. Retries briefly, because a group cannot be removed until its processes have exited."""
        deadline = time.monotonic() + REMOVE_TIMEOUT_S
        for parent in set(self.parents.values()):
            for folder in list(parent.folder.glob(f"{self._prefix}-{label}")):
                while folder.exists() and time.monotonic() < deadline:
                    try:
                        folder.rmdir()
                    except OSError:
                        time.sleep(0.005)

    def _folder(self, parent: ParentGroup, label: str) -> Path:
        return parent.folder / f"{self._prefix}-{label}"

    def _limit(self, controller: str, label: str, size: Size) -> Path:
        parent = self.parents[controller]
        (folder := self._folder(parent, label)).mkdir(exist_ok=True)
        quota, memory = size.millicpus * PERIOD_US // 1000, str(size.memory_mib << 20)
        if controller == "memory":
            (folder / ("memory.max" if parent.version == 2 else "memory.limit_in_bytes")).write_text(memory)
            swap = folder / ("memory.swap.max" if parent.version == 2 else "memory.memsw.limit_in_bytes")
            if swap.exists():
                swap.write_text("0" if parent.version == 2 else memory)
        elif parent.version == 2:
            (folder / "cpu.max").write_text(f"{quota} {PERIOD_US}")
        else:
            (folder / "cpu.cfs_period_us").write_text(str(PERIOD_US))
            (folder / "cpu.cfs_quota_us").write_text(str(min(quota, _largest_quota(parent.folder))))
        return folder


def _largest_quota(folder: Path) -> int:
    """Version 1 rejects a quota that is larger than any ancestor's."""
    largest = 2**40
    for ancestor in (folder, *folder.parents):
        with contextlib.suppress(OSError):
            quota, period = (int((ancestor / f"cpu.cfs_{name}_us").read_text()) for name in ("quota", "period"))
            largest = min(largest, quota * PERIOD_US // period) if quota > 0 else largest
    return largest


def _delegate(folder: Path, controller: str) -> None:
    """In version 2, only a group without processes can limit its children, so the hub first moves into a leaf."""
    control = folder / "cgroup.subtree_control"
    if controller in control.read_text().split():
        return
    if (folder / "cgroup.procs").read_text().split() == [str(os.getpid())]:
        (folder / HUB_LEAF).mkdir(exist_ok=True)
        (folder / HUB_LEAF / "cgroup.procs").write_text(str(os.getpid()))
    control.write_text(f"+{controller}")


def own_groups(process: Path = Path("/proc/self")) -> dict[str, ParentGroup]:
    """For each controller, the folder of the group that this process is in."""
    try:
        lines = [line.split(":", 2) for line in (process / "cgroup").read_text().splitlines()]
        mounts = [line.split() for line in (process / "mountinfo").read_text(errors="replace").splitlines()]
    except OSError:
        return {}
    paths = {controller: Path(path) for _, controllers, path in lines for controller in controllers.split(",")}
    parents = {}
    for _, _, _, root, mount_point, *_, kind, _, options in mounts:
        for name in CONTROLLERS if kind in ("cgroup", "cgroup2") else ():
            path = paths.get(name if kind == "cgroup" else "")
            if path is None or not path.is_relative_to(root):
                continue
            folder = Path(mount_point) / path.relative_to(root)
            with contextlib.suppress(OSError):
                offered = (
                    options.split(",") if kind == "cgroup" else (folder / "cgroup.controllers").read_text().split()
                )
                if name in offered:
                    parents[name] = ParentGroup(folder, 1 if kind == "cgroup" else 2)
    return parents
