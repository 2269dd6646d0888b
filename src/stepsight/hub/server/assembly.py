"""Puts a replica together: its lease, the backend that the config names, and the reconciler between them."""

import contextlib
import threading
from pathlib import Path

from stepsight.hub.backends.local.backend import LocalBackend, end_boards_of
from stepsight.hub.config.environment import Secrets
from stepsight.hub.config.schema import Config
from stepsight.hub.db.database import Database
from stepsight.hub.db.lease import Lease
from stepsight.hub.db.vault import Vault
from stepsight.hub.errors import DatabaseDownError
from stepsight.hub.instances.mounts import take_ambient_keys
from stepsight.hub.instances.reconciler import Reconciler
from stepsight.hub.server import replicas
from stepsight.hub.state import Hub


def assemble(
    config: Config, data_dir: Path, database: Database, vault: Vault, secrets: Secrets, ending: contextlib.ExitStack
) -> tuple[Hub, Lease, Reconciler]:
    """Closing `ending` closes the backend, and then lets the next replica in."""
    # The folder's lock admits one hub to an SQLite file, so each may take over its predecessor's lease at once.
    lease = Lease(database, replicas.name_of(data_dir) if secrets.database_url else "local")
    ending.callback(_release, lease)
    changed, keys = threading.Event(), take_ambient_keys()
    if config.kubernetes:
        from stepsight.hub.backends.kubernetes.backend import KubernetesBackend

        cluster = KubernetesBackend(config, database, vault, changed.set, lambda: lease.held)
        ending.callback(cluster.close)
        hub = Hub(config, data_dir, database, vault, cluster, keys, changed, secrets)
        return hub, lease, Reconciler(hub, lease, overseer=cluster, on_loss=cluster.resign)
    local = LocalBackend(config.local, data_dir, changed.set)
    ending.callback(local.close)
    hub = Hub(config, data_dir, database, vault, local, keys, changed, secrets)
    return (
        hub,
        lease,
        Reconciler(hub, lease, on_gain=lambda: _end_rivals_boards(lease), on_loss=lambda: _end_boards(hub)),
    )


def _end_rivals_boards(lease: Lease) -> None:
    """One that is only paused still has them."""
    if lease.rival and (folder := replicas.folder_here(lease.rival)):
        end_boards_of(folder)


def _end_boards(hub: Hub) -> None:
    for key in hub.backend.observe():
        hub.backend.stop(key)


def _release(lease: Lease) -> None:
    if lease.held:
        with contextlib.suppress(DatabaseDownError):
            lease.release()
