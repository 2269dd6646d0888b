"""What this machine lets the hub enforce, found by trying, and the command that applies it."""

import json
import math
import os
import random
import sys
from collections.abc import Mapping
from pathlib import Path

from stepsight.hub.backends.base import Limit
from stepsight.hub.backends.local.cgroups import CONTROLLERS, Cgroups, own_groups
from stepsight.hub.backends.local.sandbox import Sandbox
from stepsight.hub.config.schema import Local
from stepsight.hub.types import Size
from stepsight.model.errors import StepsightError

ENTER = (sys.executable, "-I", "-S", str(Path(__file__).with_name("launcher.py")))
IS_LINUX = sys.platform == "linux"
SWITCHED_OFF = "the config switches it off"


class Confinement:
    def __init__(self, settings: Local, tag: str, data_dir: Path, run_dir: Path) -> None:
        self.cgroups = Cgroups(tag, {} if settings.cgroups == "off" else own_groups())
        unlimited = dict.fromkeys(CONTROLLERS, SWITCHED_OFF) if settings.cgroups == "off" else self.cgroups.probe()
        sandbox = Sandbox([data_dir, run_dir])
        unboxed = SWITCHED_OFF if settings.sandbox == "off" else sandbox.probe(run_dir)
        for key, obstacle in (("sandbox", unboxed), ("cgroups", next(iter(unlimited.values()), None))):
            if obstacle and getattr(settings, key) == "required":
                raise StepsightError(f"local.{key} is required, but {obstacle}.")
        self._sandbox = None if unboxed else sandbox
        self.limits = [*_sandbox_limits(unboxed), *(_resource_limit(name, unlimited.get(name)) for name in CONTROLLERS)]

    def prefix(self, label: str, size: Size, folders: Mapping[Path, int], private: Path, writable: Path) -> list[str]:
        """Makes the cgroups; the caller removes them."""
        limits = {"parent": os.getpid(), "cgroups": self.cgroups.create(label, size), "heap": 0, "cpus": []}
        if IS_LINUX and "memory" not in self.cgroups.parents:
            limits["heap"] = size.memory_mib << 20
        if IS_LINUX and "cpu" not in self.cgroups.parents:
            cores = sorted(os.sched_getaffinity(0))
            limits["cpus"] = random.sample(cores, min(math.ceil(size.vcpus), len(cores)))
        boxed = self._sandbox.prefix(folders, private, writable) if self._sandbox else []
        return [*ENTER, json.dumps(limits), *boxed]


def _sandbox_limits(obstacle: str | None) -> list[Limit]:
    if obstacle:
        return [
            Limit("files", "partial", f"Only the board's own checks keep it inside its mounts: {obstacle}."),
            Limit("network", "none", f"A board gets no keys, but could open connections: {obstacle}."),
        ]
    return [
        Limit("files", "enforced", "A board sees only Python and its mounts, read-only (bubblewrap)."),
        Limit("network", "enforced", "A board has no network; the hub reads its buckets for it (bubblewrap)."),
    ]


def _resource_limit(name: str, obstacle: str | None) -> Limit:
    if obstacle is None:
        effect = "A board is slowed to its vCPUs" if name == "cpu" else "A board that outgrows its memory is killed"
        return Limit(name, "enforced", f"{effect} (cgroup).")
    if not IS_LINUX:
        return Limit(name, "none", "Limits need Linux.")
    effect = "A board is pinned to whole cores, which it could undo" if name == "cpu" else "Only its heap is capped"
    return Limit(name, "partial", f"{effect}: {obstacle}.")
