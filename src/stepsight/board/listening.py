"""Opens the sockets that a dashboard listens on."""

import errno
import ipaddress
import os
import socket
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from stepsight.board.settings import Settings
from stepsight.model.errors import StepsightError

USUAL_PORTS = range(6006, 6106)
# A name such as localhost may also stand for an IPv6 address on a machine that has IPv6 switched off.
UNUSABLE_ADDRESS = (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT)


class ListeningSockets(NamedTuple):
    sockets: list[socket.socket]
    url: str
    on_loopback: bool
    exposed: bool
    """Whether other machines can connect."""


def listen(settings: Settings) -> ListeningSockets:
    if settings.unix_socket:
        return ListeningSockets([_bind_unix(Path(settings.unix_socket))], f"unix:{settings.unix_socket}", False, False)
    sockets = _bind_first_free(settings.host, settings.port)
    addresses = [ipaddress.ip_address(bound.getsockname()[0]) for bound in sockets]
    name = socket.gethostname() if addresses[0].is_unspecified else str(settings.host).strip("[]")
    url = f"http://{f'[{name}]' if ':' in name else name}:{sockets[0].getsockname()[1]}{quote(settings.prefix)}/"
    on_loopback = all(address.is_loopback for address in addresses)
    return ListeningSockets(sockets, url, on_loopback, not on_loopback)


def _bind_first_free(host: str | None, port: int | None) -> list[socket.socket]:
    try:
        found = socket.getaddrinfo(host and host.strip("[]"), 0, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
    except (OSError, UnicodeError) as error:
        raise StepsightError(f"Cannot find the address of the host {host!r}: {error}.") from None
    addresses = sorted({(family, address) for family, _, _, _, address in found})
    for candidate in USUAL_PORTS if port is None else [port]:
        try:
            return _bind_all(addresses, candidate)
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                cause = os.strerror(error.errno or errno.EINVAL)
                raise StepsightError(
                    f"Cannot listen on {host or 'any interface'}, port {candidate}: {cause}."
                ) from None
    taken = f"Ports {USUAL_PORTS[0]} to {USUAL_PORTS[-1]} are" if port is None else f"Port {port} is"
    raise StepsightError(f"{taken} in use. Choose another with --port, or any free one with --port 0.")


def _bind_all(addresses: Sequence[tuple[socket.AddressFamily, Any]], port: int) -> list[socket.socket]:
    sockets: list[socket.socket] = []
    for number, (family, address) in enumerate(addresses, 1):
        try:
            sockets.append(socket.create_server((address[0], port, *address[2:]), family=family, backlog=1024))
        except OSError as error:
            if error.errno in UNUSABLE_ADDRESS and (sockets or number < len(addresses)):
                continue
            for opened in sockets:
                opened.close()
            raise
        # Connections inherit this option. Without it, a small reply waits 40 ms for its headers to be acknowledged.
        sockets[-1].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        port = sockets[-1].getsockname()[1]
    return sockets


def _bind_unix(path: Path) -> socket.socket:
    try:
        if path.is_socket():
            path.unlink()  # Left by a dashboard that was killed.
        return socket.create_server(str(path), family=socket.AF_UNIX, backlog=1024)
    except OSError as error:
        raise StepsightError(f"Cannot listen on {path}: {error.strerror or error}.") from None
