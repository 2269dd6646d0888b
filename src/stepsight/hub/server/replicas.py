"""Replica names, and the check that replicas with local dashboards share a machine.

A local dashboard listens on a unix socket and exits with the replica that started it. So all replicas must be on one
machine, and each change of leader restarts the dashboards.
"""

import contextlib
import hashlib
import socket
import time
from pathlib import Path

from stepsight.hub.db import clock, lease
from stepsight.hub.db.data_folder import LOCK
from stepsight.hub.db.database import Database, key_value_row
from stepsight.model.errors import StepsightError

BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


def name_of(data_dir: Path) -> str:
    """Names the replica after its data folder. The folder is locked, so a restarted hub can safely keep the lease."""
    status, boot = (data_dir / LOCK).stat(), ""
    with contextlib.suppress(OSError):
        boot = BOOT_ID.read_text()
    tag = hashlib.sha256(f"{boot} {status.st_uid} {status.st_dev} {status.st_ino}".encode()).hexdigest()[:12]
    return f"{socket.gethostname()}:{data_dir}#{tag}"


def folder_here(name: str) -> Path | None:
    """That replica's data folder, if it is on this machine and open to this user."""
    folder = Path(name.partition(":")[2].rpartition("#")[0])
    try:
        return folder if name_of(folder) == name else None
    except OSError:
        return None


def check_dashboards_are_reachable(database: Database) -> None:
    """If another machine holds the lease, waits: fails if the lease is renewed, and returns if it expires."""
    first_seen = None
    while True:
        with database.write() as session:
            row = key_value_row(session, lease.NAME)
        if (row.until or 0) <= clock.now() or folder_here(row.value):
            return
        if row.until != (first_seen := first_seen or row.until):
            raise StepsightError(
                f"The hub at {row.value.rpartition('#')[0]} runs the dashboards of {database.name} as processes, "
                "which this replica cannot reach. Run all replicas on one machine as one user, or use Kubernetes."
            )
        time.sleep(0.25)
