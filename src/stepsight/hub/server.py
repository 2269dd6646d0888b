"""Runs a hub until it is told to end."""

import contextlib
import ipaddress
import logging
import os
import resource
import signal
import socket
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import uvicorn
from prometheus_client import start_http_server

from stepsight.hub import accounts, audit, data_folder, logs, metrics, monitoring, replicas, roles
from stepsight.hub.api.offer import VERSION
from stepsight.hub.app import build_app
from stepsight.hub.backends.local import LocalBackend, end_boards_of
from stepsight.hub.config import Config, load_config
from stepsight.hub.database import Database
from stepsight.hub.environment import take_secrets
from stepsight.hub.errors import DatabaseDownError
from stepsight.hub.lease import Lease
from stepsight.hub.mounts import take_ambient_keys
from stepsight.hub.reconciler import Reconciler
from stepsight.hub.state import Hub
from stepsight.hub.vault import Vault
from stepsight.model.errors import StepsightError, import_extra

if TYPE_CHECKING:
    from stepsight.hub.backends.kubernetes.backend import KubernetesBackend

MOST_OPEN_FILES = 65_536

logger = logging.getLogger("stepsight")


@dataclass(frozen=True)
class Flags:
    data_dir: Path
    host: str
    port: int
    config: Path | None
    mount_roots: Sequence[Path]
    endpoints: Sequence[str]
    log_format: str
    metrics_port: int | None

    def load_config(self) -> Config:
        usual = self.data_dir / data_folder.CONFIG
        path = self.config or (usual if os.path.lexists(usual) else None)
        return load_config(path, mount_roots=self.mount_roots, endpoints=self.endpoints)


def serve(flags: Flags) -> None:
    logs.set_up(flags.log_format)
    config, secrets = flags.load_config(), take_secrets()
    if config.kubernetes:
        import_extra("lightkube", extra="kubernetes", needed_for="Running dashboards on Kubernetes")
    data_dir, changed = flags.data_dir.resolve(), threading.Event()
    _allow_more_open_files()
    # SIGTERM, too, should run the clean-up.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt), contextlib.ExitStack() as cleanup:
        database, vault = cleanup.enter_context(data_folder.opened(data_dir, secrets))
        listener = cleanup.enter_context(_listen(flags.host, flags.port))
        # The folder's lock admits one hub to an SQLite file, so each may take over its predecessor's lease at once.
        lease = Lease(database, replicas.name_of(data_dir) if secrets.database_url else "local")
        if secrets.database_url and not config.kubernetes:
            replicas.refuse_if_boards_are_elsewhere(database)
        backend = (
            _on_kubernetes(config, database, vault, lease, changed)
            if config.kubernetes
            else LocalBackend(config.local, data_dir, changed.set)
        )
        # Run early by a shutdown, and in reverse: stop reconciling, end local boards, let the next replica in.
        stepping_down = cleanup.enter_context(contextlib.ExitStack())
        stepping_down.callback(_release, lease)
        stepping_down.callback(backend.close)
        hub = Hub(config, data_dir, database, vault, backend, take_ambient_keys(), changed, secrets)
        accounts.ensure_admin(database, secrets.admin_token, secrets.admin_password, _announce_secret)
        _apply_groups(hub)
        reconciler = (
            Reconciler(hub, lease, on_gain=lambda: _end_rivals_boards(lease), on_loss=lambda: _end_boards(hub))
            if isinstance(backend, LocalBackend)
            else Reconciler(hub, lease, overseer=backend, on_loss=backend.resign)
        )
        app = build_app(hub, monitoring.Probes(hub, reconciler))
        _offer_metrics(hub, lease, flags)
        signal.signal(signal.SIGHUP, lambda *_: threading.Thread(target=_reload, args=(hub, flags)).start())
        reconciler.start()
        stepping_down.callback(reconciler.stop)
        server = _Server(_settings(app, config), stepping_down.close)
        # Until uvicorn has its own handlers, a signal must not interrupt the making of its event loop.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: setattr(server, "should_exit", True))
        _announce(hub, listener)
        server.run([listener])


def _on_kubernetes(
    config: Config, database: Database, vault: Vault, lease: Lease, changed: threading.Event
) -> "KubernetesBackend":
    from stepsight.hub.backends.kubernetes.backend import KubernetesBackend

    return KubernetesBackend(config, database, vault, changed.set, lambda: lease.held)


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, step_down: Callable[[], None]) -> None:
        super().__init__(config)
        self._step_down = step_down

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._step_down()  # Which also ends the requests in which open pages wait for news.
        await super().shutdown(sockets)


def _settings(app: Callable[..., object], config: Config) -> uvicorn.Config:
    return uvicorn.Config(
        app,
        log_config=None,
        log_level="error",
        access_log=False,
        ws="none",
        proxy_headers=bool(config.trusted_proxies),
        forwarded_allow_ips=[str(network) for network in config.trusted_proxies],
        server_header=False,
        timeout_keep_alive=65,
        timeout_graceful_shutdown=5,
    )


def _listen(host: str, port: int) -> socket.socket:
    try:
        family, _, _, _, address = min(socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM))
        listener = socket.create_server(address, family=family, backlog=1024)
    except (OSError, UnicodeError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise StepsightError(f"Cannot listen on {host}, port {port}: {cause}.") from None
    # Connections inherit it. Without it, a small reply waits 40 ms for the acknowledgement of its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _allow_more_open_files() -> None:
    """Each board takes a few and each open page two, and the usual limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        wanted = MOST_OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, MOST_OPEN_FILES)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


def _reload(hub: Hub, flags: Flags) -> None:
    try:
        config = flags.load_config()
        if _clusters(config) != _clusters(hub.config):
            raise StepsightError("A change to kubernetes, or to its regions, needs a restart.")
        with hub.database.write() as session:
            audit.record(session, "reload_config", "")
            roles.apply_groups_of_all(session, config.oidc)
    except StepsightError as error:
        return logger.error("%s The earlier settings stay in force.", error)
    before, hub.config = hub.config, config
    hub.changed.set()
    late = [key for key in ("local", "trusted_proxies") if getattr(config, key) != getattr(before, key)]
    return logger.info("Read the config again.%s", "".join(f" The change to {key} needs a restart." for key in late))


def _clusters(config: Config) -> object:
    return config.kubernetes and (config.kubernetes, {region.name for region in config.regions})


def _apply_groups(hub: Hub) -> None:
    with hub.database.write() as session:
        roles.apply_groups_of_all(session, hub.config.oidc)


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


def _offer_metrics(hub: Hub, lease: Lease, flags: Flags) -> None:
    metrics.leader.set_function(lambda: lease.held)
    metrics.registry.register(monitoring.StateMetrics(hub))
    if flags.metrics_port is not None:
        with _listen(flags.host, flags.metrics_port) as probe:
            host, port = probe.getsockname()[:2]
        start_http_server(port, host, metrics.registry)
        logger.info("Metrics are on port %d.", port)


def _announce_secret(kind: str, secret: str) -> None:
    print(f"The {kind} of the user {accounts.FIRST_ADMIN}, shown only this once: {secret}", flush=True)


def _announce(hub: Hub, listener: socket.socket) -> None:
    for limit in hub.backend.limits:
        logger.info("%s: %s. %s", *limit)
    host, port = listener.getsockname()[:2]
    address = ipaddress.ip_address(host)
    if not address.is_loopback and not (hub.config.public_url or "").startswith("https:"):
        logger.warning("Other machines can connect, and passwords travel unencrypted. Put an HTTPS proxy in front.")
    if not (hub.config.mount_roots or hub.config.endpoints or hub.config.kubernetes):
        logger.warning("Nothing can be mounted yet. Add --mount-root DIR or --allow-endpoint URL.")
    name = socket.gethostname() if address.is_unspecified else f"[{host}]" if address.version == 6 else host
    print(f"Stepsight hub {VERSION} at http://{name}:{port}/ (Press CTRL+C to quit)", flush=True)
