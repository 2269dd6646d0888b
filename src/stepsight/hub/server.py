"""Runs a hub until it is told to end."""

import contextlib
import ipaddress
import os
import resource
import signal
import socket
import sys
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import uvicorn

from stepsight.hub import accounts, audit, data_folder
from stepsight.hub.api.offer import VERSION
from stepsight.hub.app import build_app
from stepsight.hub.backends.local import LocalBackend
from stepsight.hub.config import Config, load_config
from stepsight.hub.mounts import take_ambient_keys
from stepsight.hub.reconciler import Reconciler
from stepsight.hub.state import Hub
from stepsight.model.errors import StepsightError
from stepsight.model.text import printable

# The data folder's lock admits one hub at a time, so each may take over its predecessor's lease at once.
LEASE_HOLDER = "local"
MOST_OPEN_FILES = 65_536


@dataclass(frozen=True)
class Flags:
    data_dir: Path
    host: str
    port: int
    config: Path | None
    mount_roots: Sequence[Path]
    endpoints: Sequence[str]

    def load_config(self) -> Config:
        usual = self.data_dir / data_folder.CONFIG
        path = self.config or (usual if os.path.lexists(usual) else None)
        return load_config(path, mount_roots=self.mount_roots, endpoints=self.endpoints)


def serve(flags: Flags) -> None:
    config, data_dir, changed = flags.load_config(), flags.data_dir.resolve(), threading.Event()
    _allow_more_open_files()
    # SIGTERM, too, should run the clean-up.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt), contextlib.ExitStack() as cleanup:
        database, vault = cleanup.enter_context(data_folder.opened(data_dir))
        listener = cleanup.enter_context(_listen(flags.host, flags.port))
        backend = LocalBackend(config.local, data_dir, changed.set)
        cleanup.callback(backend.close)
        hub = Hub(config, data_dir, database, vault, backend, take_ambient_keys(), changed)
        given = (os.environ.pop(f"STEPSIGHT_HUB_ADMIN_{name}", "").strip() for name in ("TOKEN", "PASSWORD"))
        accounts.ensure_admin(database, next(given), next(given), _announce_secret)
        reconciler = Reconciler(hub, LEASE_HOLDER)
        app = build_app(hub, lambda: reconciler.healthy)
        signal.signal(signal.SIGHUP, lambda *_: threading.Thread(target=_reload, args=(hub, flags)).start())
        reconciler.start()
        cleanup.callback(reconciler.stop)

        def end_boards() -> None:
            reconciler.stop()
            backend.close()

        server = _Server(_settings(app, config), end_boards)
        # Until uvicorn has its own handlers, a signal must not interrupt the making of its event loop.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: setattr(server, "should_exit", True))
        _announce(hub, listener)
        server.run([listener])


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, end_boards: Callable[[], None]) -> None:
        super().__init__(config)
        self._end_boards = end_boards

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._end_boards()  # Which also ends the requests in which open pages wait for news.
        await super().shutdown(sockets)


def _settings(app: Callable[..., object], config: Config) -> uvicorn.Config:
    return uvicorn.Config(
        app,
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
    except StepsightError as error:
        return _tell(f"{error} The earlier settings stay in force.")
    before, hub.config = hub.config, config
    with hub.database.write() as session:
        audit.record(session, "reload_config", "")
    hub.changed.set()
    late = [key for key in ("local", "trusted_proxies") if getattr(config, key) != getattr(before, key)]
    return _tell("Read the config again." + "".join(f" The change to {key} needs a restart." for key in late))


def _announce_secret(kind: str, secret: str) -> None:
    print(f"The {kind} of the user {accounts.FIRST_ADMIN}, shown only this once: {secret}", flush=True)


def _announce(hub: Hub, listener: socket.socket) -> None:
    for limit in hub.backend.limits:
        _tell(f"{limit.name}: {limit.enforcement}. {limit.detail}")
    host, port = listener.getsockname()[:2]
    address = ipaddress.ip_address(host)
    if not address.is_loopback and not (hub.config.public_url or "").startswith("https:"):
        _tell("Other machines can connect, and passwords travel unencrypted. Put an HTTPS proxy in front.")
    if not hub.config.mount_roots and not hub.config.endpoints:
        _tell("Nothing can be mounted yet. Add --mount-root DIR or --allow-endpoint URL.")
    name = socket.gethostname() if address.is_unspecified else f"[{host}]" if address.version == 6 else host
    print(f"Stepsight hub {VERSION} at http://{name}:{port}/ (Press CTRL+C to quit)", flush=True)


def _tell(text: str) -> None:
    with contextlib.suppress(OSError):  # The terminal may be gone while the hub lives on.
        print(f"stepsight: {printable(text)}", file=sys.stderr, flush=True)
