"""What the step clock tells the monitor: who this process is, and from which lines it trains."""

import hashlib
import linecache
import os
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from types import FrameType
from typing import Any, Literal

import msgspec

from stepsight.capture.steps import connection, messages
from stepsight.capture.steps.shared_state import SharedState, share

# Walking the stack costs about 10 µs, so after the first steps it is only checked now and then.
PATH_CHECK_S = 0.25
EARLY_CHECKS = 50
# Past this many, a program is making code as it runs, and more would only fill the memory.
MAX_PATHS = 2000


class MonitorLink:
    def __init__(self, address: str) -> None:
        self.address = address
        self._is_shared = False
        self._sent: set[object] = set()
        self._checks_left = EARLY_CHECKS
        self._checked_at: dict[str, float] = {}
        self.step_path_due_at = 0.0

    def send(self, message: messages.Message, descriptor: int | None = None) -> None:
        connection.send(self.address, msgspec.json.encode(message), descriptor)

    def announce(self, state: SharedState, framework: str | None) -> SharedState:
        """Returns the state to use from now on, which the monitor can see."""
        main = sys.modules.get("__main__")
        package = getattr(getattr(main, "__spec__", None), "parent", None)
        rank, world_size = rank_and_world_size()
        message = messages.TrainingStarted(
            script=Path(getattr(main, "__file__", None) or "").name,
            user_package=package.partition(".")[0] if package else None,
            framework=framework,
            rank=rank,
            world_size=world_size,
            rendezvous=rendezvous() if world_size > 1 else None,
        )
        self._checks_left, self.step_path_due_at = EARLY_CHECKS, 0.0
        if self._is_shared:
            self.send(message)
            return state
        state, descriptor = share(state)
        self._is_shared = True
        try:
            self.send(message, descriptor)
        finally:
            os.close(descriptor)
        return state

    def _is_path_due(self, role: str) -> bool:
        return self._checks_left > 0 or time.monotonic() >= self._checked_at.get(role, 0) + PATH_CHECK_S

    def note_path(self, role: Literal["step", "gradient", "evaluation"], *, always: bool = False) -> None:
        if not always and not self._is_path_due(role):
            return
        self._checks_left -= 1
        self._checked_at[role] = time.monotonic()
        positions: list[messages.Position] = []
        frame: FrameType | None = sys._getframe(1)
        while frame:
            positions.append((frame.f_code.co_filename, frame.f_lineno or 0, frame.f_code.co_qualname))
            frame = frame.f_back
        if self._is_new((role, hash(tuple(positions)))):
            self._send_cells(file for file, _, _ in positions)
            positions = [(_encodable(file), line, function) for file, line, function in positions]
            self._checks_left = EARLY_CHECKS
            self.send(messages.CallPath(role, positions[::-1]))
        self.step_path_due_at = 0.0 if self._checks_left > 0 else self._checked_at.get("step", 0) + PATH_CHECK_S

    def note_compiled_call(self, caller: FrameType) -> None:
        if self._is_new((caller.f_code.co_filename, caller.f_lineno)):
            self.send(messages.CompiledCall(_encodable(caller.f_code.co_filename), caller.f_lineno or 0))

    def _send_cells(self, files: Iterable[str]) -> None:
        for file in files:
            # IPython keeps each cell in this cache, with no time of modification.
            entry: tuple[Any, ...] = linecache.cache.get(file, ())
            if len(entry) == 4 and entry[1] is None and self._is_new(file):
                self.send(messages.CellSource(_encodable(file), _encodable("".join(entry[2]))))

    def _is_new(self, key: object) -> bool:
        if key in self._sent or len(self._sent) >= MAX_PATHS:
            return False
        self._sent.add(key)
        return True


def rank_and_world_size() -> tuple[int | None, int]:
    """The rank is None for a process that trains alone."""
    distributed = sys.modules.get("torch.distributed")
    cluster = getattr(sys.modules.get("jax._src.distributed"), "global_state", None)
    if distributed and distributed.is_available() and distributed.is_initialized():
        rank, size = distributed.get_rank(), distributed.get_world_size()
    elif cluster and cluster.client:
        rank, size = cluster.process_id, cluster.num_processes
    elif tasks := _tensorflow_tasks():
        rank, size = tasks
    else:
        texts = os.environ.get("RANK", ""), os.environ.get("WORLD_SIZE", "")
        rank, size = map(int, texts) if all(text.isdecimal() for text in texts) else (0, 1)
    return (int(rank), int(size)) if size > 1 else (None, 1)


def _tensorflow_tasks() -> tuple[int, int] | None:
    try:
        config = msgspec.json.decode(os.environ["TF_CONFIG"])
        tasks = [(job, index) for job in sorted(config["cluster"]) for index in range(len(config["cluster"][job]))]
        return tasks.index((config["task"]["type"], config["task"]["index"])), len(tasks)
    except (ValueError, LookupError, TypeError):
        return None


def rendezvous() -> str:
    """The same for all ranks of a job, and different for jobs that run at once."""
    cluster = getattr(sys.modules.get("jax._src.distributed"), "global_state", None)
    parts = [os.environ.get(name) for name in ("MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RUN_ID", "SLURM_JOB_ID")]
    parts.append(getattr(cluster, "coordinator_address", None))
    if _tensorflow_tasks():
        parts.append(msgspec.json.decode(os.environ["TF_CONFIG"])["cluster"])
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


def _encodable(file: str) -> str:
    return file.encode(errors="replace").decode()
