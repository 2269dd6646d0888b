"""Checks a dashboard's mounts from inside its Kubernetes pod, where the hub cannot see them."""

import errno
import os
import threading
import time
from collections.abc import Sequence
from pathlib import Path

from stepsight.board.settings import MountSettings
from stepsight.model.errors import StepsightError
from stepsight.storage.bucket import BucketStore

FOLDER_REPLACED = 3
CHECK_EVERY_S = 2


def check_and_watch_mounts(mounts: Sequence[MountSettings]) -> None:
    """Wrong keys or permissions should fail the start-up, instead of giving an empty dashboard."""
    for mount in mounts:
        if mount.within is None:
            BucketStore(mount.location, mount.store_settings).list(lambda name: False, deep=False)
        elif not os.access(mount.within, os.R_OK | os.X_OK):
            raise StepsightError(
                f"The pod's user, {os.getuid()}, may not read {mount.within}. "
                "Open the folder to others, or have an admin set kubernetes.run_as_user or kubernetes.groups."
            )
    folders = [Path(mount.within) for mount in mounts if mount.within]
    # Some file systems always report zero links, so deletion cannot be detected there.
    watched = [folder for folder in folders if not _is_deleted(folder)]
    threading.Thread(target=_exit_when_deleted, args=(watched,), daemon=True).start()


def _exit_when_deleted(folders: Sequence[Path]) -> None:
    """Exits so that the pod is replaced. After `rm -r logs`, a subPath mount would keep showing the deleted folder."""
    while not any(map(_is_deleted, folders)):
        time.sleep(CHECK_EVERY_S)
    os._exit(FOLDER_REPLACED)


def _is_deleted(folder: Path) -> bool:
    try:
        return folder.stat().st_nlink == 0
    except OSError as error:
        return error.errno == errno.ESTALE
