"""The hub's sockets, and the HTTP server on them."""

import asyncio
import contextlib
import resource
import socket
from collections.abc import Callable, Iterator

import uvicorn
from fastapi import FastAPI

from stepsight.hub.config.schema import Config
from stepsight.model.errors import StepsightError

MAX_OPEN_FILES = 65_536
PROXY_DRAIN_S, SHUTDOWN_TIMEOUT_S = 2, 5


class HttpServer(uvicorn.Server):
    def __init__(self, app: FastAPI, config: Config, step_down: Callable[[], None]) -> None:
        settings = uvicorn.Config(
            app,
            log_config=None,
            log_level="error",
            access_log=False,
            ws="none",
            proxy_headers=bool(config.trusted_proxies),
            forwarded_allow_ips=[str(network) for network in config.trusted_proxies],
            server_header=False,
            timeout_keep_alive=65,
            timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_S,
        )
        super().__init__(settings)
        self._proxy, self._step_down = app.state.proxy, step_down

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._step_down()
        closing_proxy = asyncio.create_task(self._close_proxy_soon())
        await super().shutdown(sockets)
        closing_proxy.cancel()

    async def _close_proxy_soon(self) -> None:
        """Ends the long polls of open pages. They get a 503, and retry on another replica."""
        await asyncio.sleep(PROXY_DRAIN_S)
        await self._proxy.close()


@contextlib.contextmanager
def listen(host: str, port: int) -> Iterator[list[socket.socket]]:
    """`::` is every address, of IPv4 and, where the machine has it, of IPv6.

    Each family gets its own socket. On a dual-stack socket, IPv4 clients would appear as ::ffff:10.0.0.1, which
    `trusted_proxies` does not match.
    """
    hosts = [host.strip("[]")]
    if hosts == ["::"]:
        hosts = ["0.0.0.0", "::"] if socket.has_dualstack_ipv6() else ["0.0.0.0"]
    with contextlib.ExitStack() as stack:
        listeners: list[socket.socket] = []
        try:
            for one in hosts:
                listeners.append(stack.enter_context(_bind(one, listeners[0].getsockname()[1] if listeners else port)))
        except (OSError, UnicodeError) as error:
            cause = str(getattr(error, "strerror", error)).partition(" (while")[0]
            raise StepsightError(f"Cannot listen on {host}, port {port}: {cause}.") from None
        yield listeners


def _bind(host: str, port: int) -> socket.socket:
    family, _, _, _, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
    listener = socket.create_server(address, family=family, backlog=1024)
    # Connections inherit it. Without it, a small reply waits 40 ms for the acknowledgement of its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def allow_more_open_files() -> None:
    """Each dashboard needs a few descriptors and each open page two, and the usual limit is only 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        wanted = MAX_OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, MAX_OPEN_FILES)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
