"""Probes which limits this machine can enforce, and builds the command prefix that applies them."""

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
from stepsight.hub.config.schema import LocalConfig
from stepsight.hub.types import Size
from stepsight.model.errors import StepsightError

LAUNCHER = (sys.executable, "-I", "-S", str(Path(__file__).with_name("launcher.py")))
IS_LINUX = sys.platform == "linux"
SWITCHED_OFF = "the config switches it off"


class Confinement:
    def __init__(self, settings: LocalConfig, tag: str, data_dir: Path, run_dir: Path) -> None:
        self.cgroups = Cgroups(tag, {} if settings.cgroups == "off" else own_groups())
        cgroup_problems = (
            dict.fromkeys(CONTROLLERS, SWITCHED_OFF) if settings.cgroups == "off" else self.cgroups.probe()
        )
        sandbox = Sandbox([data_dir, run_dir])
        sandbox_problem = SWITCHED_OFF if settings.sandbox == "off" else sandbox.probe(run_dir)
        for key, problem in (("sandbox", sandbox_problem), ("cgroups", next(iter(cgroup_problems.values()), None))):
            if problem and getattr(settings, key) == "required":
                raise StepsightError(f"local.{key} is required, but {problem}.")
        self._sandbox = None if sandbox_problem else sandbox
        self.limits = [
            *_sandbox_limits(sandbox_problem),
            *(_resource_limit(name, cgroup_problems.get(name)) for name in CONTROLLERS),
        ]

    def prefix(self, label: str, size: Size, folders: Mapping[Path, int], private: Path, writable: Path) -> list[str]:
        """Also creates the cgroups. The caller must remove them."""
        limits = {"parent": os.getpid(), "cgroups": self.cgroups.create(label, size), "heap": 0, "cpus": []}
        if IS_LINUX and "memory" not in self.cgroups.parents:
            limits["heap"] = size.memory_mib << 20
        if IS_LINUX and "cpu" not in self.cgroups.parents:
            cores = sorted(os.sched_getaffinity(0))
            limits["cpus"] = random.sample(cores, min(math.ceil(size.vcpus), len(cores)))
        sandbox_prefix = self._sandbox.prefix(folders, private, writable) if self._sandbox else []
        return [*LAUNCHER, json.dumps(limits), *sandbox_prefix]


def _sandbox_limits(problem: str | None) -> list[Limit]:
    if problem:
        return [
            Limit("files", "partial", f"Only the dashboard's own checks keep it inside its mounts: {problem}."),
            Limit("network", "none", f"A dashboard gets no keys, but could open connections: {problem}."),
        ]
    return [
        Limit("files", "enforced", "A dashboard sees only Python and its mounts, read-only (bubblewrap)."),
        Limit("network", "enforced", "A dashboard has no network; the hub reads its buckets for it (bubblewrap)."),
    ]


def _resource_limit(name: str, problem: str | None) -> Limit:
    if problem is None:
        effect = (
            "A dashboard is slowed to its vCPUs" if name == "cpu" else "A dashboard that outgrows its memory is killed"
        )
        return Limit(name, "enforced", f"{effect} (cgroup).")
    if not IS_LINUX:
        return Limit(name, "none", "Limits need Linux.")
    effect = "A dashboard is pinned to whole cores, which it could undo" if name == "cpu" else "Only its heap is capped"
    return Limit(name, "partial", f"{effect}: {problem}.")
