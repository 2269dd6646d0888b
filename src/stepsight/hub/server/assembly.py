"""Builds a replica's lease, its backend and its reconciler."""

import contextlib
import threading
from pathlib import Path

from stepsight.hub.backends.local.backend import LocalBackend, kill_dashboards_of
from stepsight.hub.config.environment import Secrets, take_ambient_keys
from stepsight.hub.config.schema import Config
from stepsight.hub.db.database import Database
from stepsight.hub.db.lease import Lease
from stepsight.hub.db.vault import Vault
from stepsight.hub.errors import DatabaseDownError
from stepsight.hub.instances.reconciler import Reconciler
from stepsight.hub.server import replicas
from stepsight.hub.state import Hub


def assemble(
    config: Config, data_dir: Path, database: Database, vault: Vault, secrets: Secrets, cleanup: contextlib.ExitStack
) -> tuple[Hub, Lease, Reconciler]:
    """Closing `cleanup` closes the backend and then releases the lease."""
    # The folder's lock allows only one hub per SQLite file, so a new hub can take over the lease at once.
    lease = Lease(database, replicas.name_of(data_dir) if secrets.database_url else "local")
    cleanup.callback(_release, lease)
    changed, keys = threading.Event(), take_ambient_keys()
    if config.kubernetes:
        from stepsight.hub.backends.kubernetes.backend import KubernetesBackend

        cluster = KubernetesBackend(config, database, vault, changed.set, lambda: lease.held)
        cleanup.callback(cluster.close)
        hub = Hub(config, data_dir, database, vault, cluster, keys, changed, secrets)
        return hub, lease, Reconciler(hub, lease, persistent=cluster, on_loss=cluster.stop_watching)
    local = LocalBackend(config.local, data_dir, changed.set)
    cleanup.callback(local.close)
    hub = Hub(config, data_dir, database, vault, local, keys, changed, secrets)
    return (
        hub,
        lease,
        Reconciler(
            hub, lease, on_gain=lambda: _kill_previous_leaders_dashboards(lease), on_loss=lambda: _stop_dashboards(hub)
        ),
    )


def _kill_previous_leaders_dashboards(lease: Lease) -> None:
    """The previous leader may only be paused, with its dashboards still running."""
    if lease.other_holder and (folder := replicas.folder_here(lease.other_holder)):
        kill_dashboards_of(folder)


def _stop_dashboards(hub: Hub) -> None:
    for key in hub.backend.observe():
        hub.backend.stop(key)


def _release(lease: Lease) -> None:
    if lease.held:
        with contextlib.suppress(DatabaseDownError):
            lease.release()
