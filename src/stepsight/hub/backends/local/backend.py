"""Runs dashboards as processes on the hub's machine. They exit with the hub, even if it is killed."""

import contextlib
import hashlib
import os
import shutil
import signal
import stat
import subprocess
import threading
from collections.abc import Callable
from importlib.util import cache_from_source, find_spec
from pathlib import Path

import stepsight
from stepsight.hub.backends.base import DashboardKey, LaunchSpec, Observation, Site
from stepsight.hub.backends.local.confinement import Confinement
from stepsight.hub.backends.local.process import DashboardProcess
from stepsight.hub.backends.local.sandbox import PYTHON, environment
from stepsight.hub.backends.protocol import DASHBOARD_MODULE
from stepsight.hub.config.schema import LocalConfig
from stepsight.model.errors import StepsightError

# A unix socket's path can have 103 bytes, and a dashboard adds up to 35 to this folder's.
MAX_RUN_DIR_LENGTH = 64
EXIT_TIMEOUT_S = 5
IMPORT_DASHBOARD = (
    "import importlib, uvicorn.loops.auto, uvicorn.protocols.http.auto, anyio._backends._asyncio; "
    "import stepsight.board.server, stepsight.board.app as app; "
    "[importlib.import_module(f'stepsight.board.{name}') for name in app.ROUTE_GROUPS]"
)


class LocalBackend:
    """Create this only while holding the data folder's lock, because it kills what a previous hub left running."""

    def __init__(self, settings: LocalConfig, data_dir: Path, wake: Callable[[], None]) -> None:
        self._run_dir = _run_dir_of(data_dir)
        kill_dashboards_of(data_dir)
        _make_private(self._run_dir)
        self._confinement = Confinement(settings, _tag(data_dir), data_dir, self._run_dir)
        self._confinement.cgroups.remove("*")
        self.limits = self._confinement.limits
        self._wake = wake
        self._dashboards: dict[DashboardKey, DashboardProcess] = {}
        # Starting is CPU-bound. With one start per core, the first dashboards are ready sooner and the last no later.
        self._start_slots = threading.Semaphore(os.cpu_count() or 2)
        _compile_dashboard(self._run_dir)

    def start(self, launch: LaunchSpec) -> None:
        if launch.key not in self._dashboards:
            dashboard = DashboardProcess(launch, self._run_dir, self._confinement, self._start_slots, self._wake)
            dashboard.thread.start()
            self._dashboards[launch.key] = dashboard

    def stop(self, key: DashboardKey) -> None:
        if dashboard := self._dashboards.get(key):
            dashboard.stop()
            if dashboard.observation.phase == "ended":
                del self._dashboards[key]

    def observe(self) -> dict[DashboardKey, Observation]:
        return {key: dashboard.observation for key, dashboard in self._dashboards.copy().items()}

    def read_log(self, key: DashboardKey, site: Site) -> str | None:
        if (dashboard := self._dashboards.get(key)) is None:
            return None
        return "" if dashboard.observation.phase == "ended" else dashboard.observation.log

    def close(self) -> None:
        for dashboard in self._dashboards.values():
            dashboard.stop()
        for dashboard in self._dashboards.values():
            dashboard.thread.join(EXIT_TIMEOUT_S)
        shutil.rmtree(self._run_dir, ignore_errors=True)


def _tag(data_dir: Path) -> str:
    return f"stepsight-{hashlib.sha256(bytes(data_dir)).hexdigest()[:12]}"


def _run_dir_of(data_dir: Path) -> Path:
    usual = data_dir / "run"
    return usual if len(bytes(usual)) <= MAX_RUN_DIR_LENGTH else Path("/tmp").resolve() / _tag(data_dir)


def _make_private(folder: Path) -> None:
    """Creates an empty private folder. In /tmp, another user may have taken the name first."""
    try:
        with contextlib.suppress(FileNotFoundError):
            status = folder.lstat()
            if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.getuid():
                raise StepsightError(f"{folder} is in the way, and is not the hub's own folder. Remove it.")
            shutil.rmtree(folder)
        folder.mkdir(mode=0o700)
    except OSError as error:
        raise StepsightError(f"Cannot make {folder}: {error.strerror}.") from None


def kill_dashboards_of(data_dir: Path) -> None:
    """Kills leftover dashboards: those of a paused hub, and those stuck because a hub died as bubblewrap forked."""
    run_dir = _run_dir_of(data_dir)
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError, ValueError):
            *_, module, launch_file, _ = os.fsdecode((process / "cmdline").read_bytes()).split("\0")
            if module == DASHBOARD_MODULE and Path(launch_file).parent.parent == run_dir:
                os.kill(int(process.name), signal.SIGKILL)


def _compile_dashboard(home: Path) -> None:
    """Some installers write no bytecode, and a sandboxed dashboard cannot save any, so compile it once here."""
    sources = [Path(stepsight.__file__).parent / "board/server.py"]
    sources += (Path(spec.origin) for spec in map(find_spec, ("numpy", "uvicorn")) if spec and spec.origin)
    if any(not Path(cache_from_source(str(one))).exists() and os.access(one.parent, os.W_OK) for one in sources):
        subprocess.run([*PYTHON, "-c", IMPORT_DASHBOARD], env=environment(home), capture_output=True)
