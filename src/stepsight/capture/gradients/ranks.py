"""Which rank of a job this is, and how the others get their measurements to rank 0, which writes.

No collective is used: one that a single rank leaves out, or makes at another moment, hangs the job or mixes our
numbers into its gradients. Ranks leave messages in the key-value store of PyTorch's process group.
"""

import os
import sys
import time
from collections.abc import Callable, Collection
from typing import Any

import msgspec

WRITER = 0
# Ranks leave the backward pass together, so a message is normally milliseconds away. After a timeout we do not
# wait for that rank again until it has sent something.
JOIN_SECONDS = 2.0
MESSAGE_SECONDS = 10.0
# PyTorch's TCP store drops the connection, which the job shares with us, at a value of 8 MiB.
MAX_MESSAGE_BYTES = 4 << 20

_folders: list[str] = []
"""The log folder of each of this process's mailboxes, oldest first."""


def process_group() -> Any:
    """`torch.distributed`, if this process is in a group."""
    distributed = sys.modules.get("torch.distributed")
    return distributed if distributed and distributed.is_available() and distributed.is_initialized() else None


def current_rank() -> int:
    """Call it during training: Lightning, `srun` and `mp.spawn` set no RANK, and the group may be made late.

    SLURM_PROCID alone does not count, since tasks that form no group train models of their own.
    """
    if distributed := process_group():
        return int(distributed.get_rank())
    rank = os.environ.get("RANK", "")
    return int(rank) if rank.isdecimal() else WRITER


class Mailbox:
    """One for each call of `log_gradients`. It holds that rank's latest message.

    Keys are overwritten and never deleted, because `get` blocks on a key that is missing. We keep no reference to
    the store, which must be freed along with its group.
    """

    def __init__(self, folder: str) -> None:
        self._number = len(_folders)
        _folders.append(folder)
        self._joined_in: int | None = None
        self._numbers: dict[int, int] = {}
        """By rank, the number of its mailbox for the same model."""
        self._missed: dict[int, int] = {}
        """By rank, the last step at which it sent nothing."""

    @property
    def is_inherited(self) -> bool:
        """Whether this is a forked child of a rank. It shares the rank's connection, and must not use it."""
        return self._joined_in not in (None, os.getpid())

    def join(self) -> None:
        if self._joined_in is None and (store := _store()) is not None:
            # A job that was restarted may find its old messages.
            store.set(_key(current_rank(), self._number, "step"), "-1")
            store.set(_key(current_rank(), "folders"), msgspec.json.encode(_folders))
            self._joined_in = os.getpid()

    def writer_is_absent(self) -> bool:
        return (store := _store()) is not None and _read(store, _key(WRITER, "folders")) is None

    def post(self, step: int, message: bytes) -> None:
        if (store := _store()) is not None and len(message) <= MAX_MESSAGE_BYTES:
            store.set(_key(current_rank(), self._number, "message"), msgspec.msgpack.encode((step, message)))
            store.set(_key(current_rank(), self._number, "step"), str(step))

    def collect(self, step: int, ranks: Collection[int]) -> dict[int, bytes]:
        """The messages of those ranks that sent one for this step."""
        if not ranks or (store := _store()) is None:
            return {}
        began, messages = time.monotonic(), {}
        for rank in ranks:
            if (message := self._receive(store, step, rank, began)) is None:
                self._missed[rank] = step
            else:
                messages[rank] = message
                self._missed.pop(rank, None)
        return messages

    def _receive(self, store: Any, step: int, rank: int, began: float) -> bytes | None:
        if not _wait(lambda: self._find(store, rank), 0 if rank in self._missed else began + JOIN_SECONDS):
            return None

        def latest() -> int:
            return int(_read(store, _key(rank, self._numbers[rank], "step")) or -1)

        is_silent = rank in self._missed and latest() < self._missed[rank]
        if not _wait(lambda: latest() >= step, 0 if is_silent else began + MESSAGE_SECONDS):
            return None
        body = _read(store, _key(rank, self._numbers[rank], "message"))
        sent_at, message = msgspec.msgpack.decode(body, type=tuple[int, bytes]) if body else (None, None)
        return message if sent_at == step else None

    def _find(self, store: Any, rank: int) -> bool:
        """Rank 0 may log more models than the others, and each rank may name a folder of its own."""
        if rank not in self._numbers and (listed := _read(store, _key(rank, "folders"))):
            folders = msgspec.json.decode(listed, type=list[str])
            ours, theirs = (
                [number for number, folder in enumerate(among) if folder == _folders[self._number]]
                for among in (_folders, folders)
            )
            if len(ours) == len(theirs):
                self._numbers[rank] = theirs[ours.index(self._number)]
            elif len(folders) == len(_folders):
                self._numbers[rank] = self._number
        return rank in self._numbers


def _store() -> Any:
    distributed = process_group()
    # These two backends have only a placeholder for a store.
    if not distributed or distributed.get_world_size() == 1 or distributed.get_backend() in ("mpi", "fake"):
        return None
    return distributed.distributed_c10d._get_default_store()


def _key(*parts: object) -> str:
    return "/".join(map(str, ("stepsight", "gradients", *parts)))


def _read(store: Any, key: str) -> bytes | None:
    return bytes(store.get(key)) if store.check([key]) else None


def _wait(is_met: Callable[[], bool], deadline: float) -> bool:
    pause = 0.0005
    while not is_met():
        if time.monotonic() >= deadline:
            return False
        time.sleep(pause)
        pause = min(2 * pause, 0.02)
    return True
