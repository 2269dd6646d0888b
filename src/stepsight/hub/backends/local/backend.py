"""Boards as processes on the hub's own machine. They end with the hub, however it ends."""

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
from stepsight.hub.backends.base import Key, Launch, Observation, Site
from stepsight.hub.backends.local.confinement import Confinement
from stepsight.hub.backends.local.process import BoardProcess
from stepsight.hub.backends.local.sandbox import PYTHON, environment
from stepsight.hub.backends.protocol import BOARD_MODULE
from stepsight.hub.config.schema import Local
from stepsight.model.errors import StepsightError

# A socket's path may have 103 bytes, and a board's own part of it takes up to 35.
LONGEST_RUN_DIR = 64
ENDS_WITHIN_S = 5
IMPORT_BOARD = (
    "import importlib, uvicorn.loops.auto, uvicorn.protocols.http.auto, anyio._backends._asyncio; "
    "import stepsight.board.server, stepsight.board.app as app; "
    "[importlib.import_module(f'stepsight.board.{name}') for name in app.ROUTE_GROUPS]"
)


class LocalBackend:
    """Make one only while holding the data folder's lock: it clears away what it takes for a dead hub's."""

    def __init__(self, settings: Local, data_dir: Path, wake: Callable[[], None]) -> None:
        self._run_dir = _run_dir_of(data_dir)
        end_boards_of(data_dir)
        _make_private(self._run_dir)
        self._confinement = Confinement(settings, _tag(data_dir), data_dir, self._run_dir)
        self._confinement.cgroups.remove("*")
        self.limits = self._confinement.limits
        self._wake = wake
        self._boards: dict[Key, BoardProcess] = {}
        # Starting is all CPU. In turn, the first are ready sooner and the last no later.
        self._turns = threading.Semaphore(os.cpu_count() or 2)
        _compile_board(self._run_dir)

    def start(self, launch: Launch) -> None:
        if launch.key not in self._boards:
            board = BoardProcess(launch, self._run_dir, self._confinement, self._turns, self._wake)
            board.thread.start()
            self._boards[launch.key] = board

    def stop(self, key: Key) -> None:
        if board := self._boards.get(key):
            board.stop()
            if board.seen.phase == "ended":
                del self._boards[key]

    def observe(self) -> dict[Key, Observation]:
        return {key: board.seen for key, board in self._boards.copy().items()}

    def read_log(self, key: Key, site: Site) -> str | None:
        if (board := self._boards.get(key)) is None:
            return None
        return "" if board.seen.phase == "ended" else board.seen.log

    def close(self) -> None:
        for board in self._boards.values():
            board.stop()
        for board in self._boards.values():
            board.thread.join(ENDS_WITHIN_S)
        shutil.rmtree(self._run_dir, ignore_errors=True)


def _tag(data_dir: Path) -> str:
    return f"stepsight-{hashlib.sha256(bytes(data_dir)).hexdigest()[:12]}"


def _run_dir_of(data_dir: Path) -> Path:
    usual = data_dir / "run"
    return usual if len(bytes(usual)) <= LONGEST_RUN_DIR else Path("/tmp").resolve() / _tag(data_dir)


def _make_private(folder: Path) -> None:
    """In /tmp someone else may have got there first."""
    try:
        with contextlib.suppress(FileNotFoundError):
            status = folder.lstat()
            if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.getuid():
                raise StepsightError(f"{folder} is in the way, and is not the hub's own folder. Remove it.")
            shutil.rmtree(folder)
        folder.mkdir(mode=0o700)
    except OSError as error:
        raise StepsightError(f"Cannot make {folder}: {error.strerror}.") from None


def end_boards_of(data_dir: Path) -> None:
    """A paused hub keeps its boards, and one killed just as bubblewrap forks can leave that child waiting for ever."""
    run_dir = _run_dir_of(data_dir)
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError, ValueError):
            *_, module, launch_file, _ = os.fsdecode((process / "cmdline").read_bytes()).split("\0")
            if module == BOARD_MODULE and Path(launch_file).parent.parent == run_dir:
                os.kill(int(process.name), signal.SIGKILL)


def _compile_board(home: Path) -> None:
    """Some installers leave compiling to the first import, and a sandboxed board could never save the result."""
    sources = [Path(stepsight.__file__).parent / "board/server.py"]
    sources += (Path(spec.origin) for spec in map(find_spec, ("numpy", "uvicorn")) if spec and spec.origin)
    if any(not Path(cache_from_source(str(one))).exists() and os.access(one.parent, os.W_OK) for one in sources):
        subprocess.run([*PYTHON, "-c", IMPORT_BOARD], env=environment(home), capture_output=True)
