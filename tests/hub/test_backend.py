"""The local backend by itself: what confines a dashboard, and what becomes of one that misbehaves."""

import json
import os
import socket
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import psutil
import pytest
from board.launching import eventually
from hub.hubs import dashboards_of, processes_of
from runs.events import scalars, write

from stepsight.hub.backends.base import DashboardKey, LaunchSpec
from stepsight.hub.backends.local import process
from stepsight.hub.backends.local.backend import LocalBackend
from stepsight.hub.backends.local.cgroups import Cgroups, ParentGroup, own_groups
from stepsight.hub.backends.sources import BucketSource, FolderSource
from stepsight.hub.config.schema import LocalConfig
from stepsight.hub.types import Size
from stepsight.model.errors import StepsightError


class LocalHarness:
    def __init__(self, folder, monkeypatch, **settings):
        self.logs, self.data, self._monkeypatch = folder / "logs", folder / "logs/hub", monkeypatch
        write(self.logs, scalars(range(3)))
        self.data.mkdir(exist_ok=True)
        self.backend = LocalBackend(LocalConfig(**settings), self.data, lambda: None)
        self.key = DashboardKey(f"board-{os.urandom(6).hex()}", 1)
        source = FolderSource("", str(self.logs), "", (str(folder),), self.data)
        self.launch = LaunchSpec(self.key, "space", "board", "local", Size.of(0.25, 0.25), [source], "secret")

    def needs(self, limit):
        (found,) = (one for one in self.backend.limits if one.name == limit)
        if found.enforcement != "enforced":
            pytest.skip(found.detail)

    @property
    def observation(self):
        return self.backend.observe()[self.key]

    def run_instead(self, code):
        """Runs `code` exactly where a dashboard would run, until it ends."""
        self._monkeypatch.setattr(process, "PYTHON", (sys.executable, "-S", "-c", code))
        self.backend.start(self.launch)
        eventually(lambda: self.observation.phase, "ended")
        return self.observation


@pytest.fixture
def new_harness(tmp_path, monkeypatch):
    made = []
    yield lambda **settings: made.append(LocalHarness(tmp_path, monkeypatch, **settings)) or made[-1]
    for one in made:
        one.backend.close()


def test_start_and_stop_are_idempotent_and_a_hung_dashboard_is_killed(new_harness, monkeypatch):
    local = new_harness()
    instance = {"id": local.key.instance_id}
    for _ in range(2):
        local.backend.start(replace(local.launch, size=Size.of(1, 1)))
    eventually(lambda: local.observation.phase, "running")
    (dashboard,) = dashboards_of(instance)
    assert "secret" not in str([one.cmdline() for one in processes_of(instance)]) + str(dashboard.environ())
    monkeypatch.setattr(process, "UNRESPONSIVE_AFTER_S", 1)
    monkeypatch.setattr(process, "STATUS_TIMEOUT_S", 0.2)
    dashboard.suspend()
    eventually(lambda: (local.observation.reason, local.observation.fatal), ("It stopped answering.", False))
    eventually(lambda: processes_of(instance), [])
    for _ in range(2):
        local.backend.stop(local.key)
    assert local.backend.observe() == {}
    assert not [path for parent in own_groups().values() for path in parent.folder.glob(f"*{instance['id']}*")]


def test_a_sandboxed_dashboard_reads_its_mounts_and_nothing_else(new_harness, tmp_path, monkeypatch):
    monkeypatch.setenv("SOME_KEY", "of the hub's")
    local = new_harness()
    local.needs("files")
    for secret in (tmp_path / "neighbour", local.data / "secret.key"):
        secret.write_text("secret")
    with socket.create_server(("127.0.0.1", 0)) as ours:
        ended = local.run_instead(f"""
import json, os, socket
def works(attempt):
    try:
        return bool(attempt())
    except OSError:
        return False
print(json.dumps(dict(
    read=works(lambda: os.listdir({str(local.logs)!r})),
    write=works(lambda: open({str(local.logs / "new")!r}, "w")),
    neighbour=works(lambda: open({str(tmp_path / "neighbour")!r})),
    key=works(lambda: open({str(local.data / "secret.key")!r})),
    network=works(lambda: socket.create_connection({ours.getsockname()!r}, 2)),
    folders=any(os.path.isdir(f"/proc/self/fd/{{n}}") for n in range(3, 256)),
    environment="SOME_KEY" in os.environ,
)))""")
    assert [name for name, worked in json.loads(ended.log.splitlines()[0]).items() if worked] == ["read"]


@pytest.mark.parametrize("cgroups", ["auto", "off"])
def test_a_dashboard_that_outgrows_its_memory_is_reported_as_such(new_harness, cgroups):
    local = new_harness(cgroups=cgroups)
    if cgroups == "auto":
        local.needs("memory")
    local.launch = replace(local.launch, size=Size.of(1, 0.25))
    assert local.run_instead("b'x' * (400 << 20)").reason == "It ran out of its 0.25 GiB of memory."


def test_a_dashboard_is_slowed_to_its_vcpus(new_harness):
    local = new_harness()
    local.needs("cpu")
    spin = "import time\nend, used = time.time() + 1.5, time.process_time()\nwhile time.time() < end: pass\n"
    share = float(local.run_instead(spin + "print((time.process_time() - used) / 1.5)").log.split()[0])
    assert share < 0.3


def test_a_dashboard_that_never_answers_fails_with_its_output_as_text(new_harness, monkeypatch):
    monkeypatch.setattr(process, "START_TIMEOUT_S", 2)
    ended = new_harness().run_instead("import time; print('\\x1b[2Jwaiting'); time.sleep(60)")
    assert (ended.reason, ended.fatal) == ("It did not start answering within 2 s.", True)
    assert ended.log.startswith("\\x1b[2Jwaiting\n")


def test_a_store_that_hangs_does_not_hold_up_a_stop(new_harness):
    local = new_harness()
    with socket.create_server(("127.0.0.1", 0)) as silent:
        settings = {
            "endpoint": f"http://127.0.0.1:{silent.getsockname()[1]}",
            "access_key_id": "a",
            "secret_access_key": "b",
        }
        local.backend.start(replace(local.launch, sources=[BucketSource("", "s3://logs", settings, None)]))
        with silent.accept()[0]:
            local.backend.stop(local.key)
            assert local.backend.observe() == {}


def test_a_limit_that_cannot_be_enforced_is_reported_or_fatal_if_required(new_harness, monkeypatch):
    monkeypatch.setenv("PATH", "")
    limits = new_harness(cgroups="off").backend.limits
    assert [limit.enforcement for limit in limits] == ["partial", "none", "partial", "partial"]
    assert "bubblewrap (bwrap) is not installed" in limits[0].detail
    with pytest.raises(StepsightError, match=r"local\.sandbox is required, but bubblewrap"):
        new_harness(sandbox="required")


def test_a_new_backend_kills_only_its_predecessors_dashboards(new_harness):
    run_dir = new_harness().backend._run_dir
    ours, others = (
        subprocess.Popen(
            [sys.executable, "-c", "import time; time.sleep(60)", "stepsight.board", f"{folder}/b/launch.json"]
        )
        for folder in (run_dir, f"{run_dir}-other")
    )
    try:
        eventually(lambda: psutil.Process(ours.pid).cmdline()[-2], "stepsight.board")
        new_harness()
        assert (ours.wait(10), others.poll()) == (-9, None)
    finally:
        for left in (ours, others):
            left.kill()
            left.wait()


def test_version_2_groups_get_the_kernels_file_names(tmp_path):
    """Uses plain files, so it shows what is written, not that a kernel accepts it."""
    (own := tmp_path / "cgroup/hub.service").mkdir(parents=True)
    (tmp_path / "self").mkdir()
    (tmp_path / "self/cgroup").write_text("0::/hub.service\n")
    (tmp_path / "self/mountinfo").write_text(f"35 24 0:30 / {own.parent} rw shared:9 - cgroup2 cgroup2 rw\n")
    (own / "cgroup.controllers").write_text("cpu memory pids\n")
    parents = own_groups(tmp_path / "self")
    assert parents == {"cpu": ParentGroup(own, 2), "memory": ParentGroup(own, 2)}
    (folder,) = Cgroups("hub", parents).create("board", Size.of(1.5, 2))
    assert {path.name: path.read_text() for path in Path(folder).iterdir()} == {
        "cpu.max": "150000 100000",
        "memory.max": str(2 << 30),
    }
