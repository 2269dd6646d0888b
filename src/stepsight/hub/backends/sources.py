"""A source is a mount resolved to the location of its files. Only its `check` method does any I/O."""

import ipaddress
import os
import socket
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from stepsight.hub.backends.paths import joined
from stepsight.hub.config.schema import SecurityGroup
from stepsight.hub.errors import HubError, format_names
from stepsight.hub.types import DEFAULT_PORTS

MAX_PATH_LENGTH = 4095
# An upper estimate of the length of the path at which a node or a pod mounts a volume.
MAX_MOUNT_POINT_LENGTH = 400


@dataclass(frozen=True)
class FolderSource:
    name: str
    root: str
    """The dataset's folder. Nothing outside it may be read."""
    path: str
    mount_roots: tuple[str, ...]
    data_dir: Path

    def check(self) -> Path:
        """Returns the real path of `root`. `path` need not exist yet, because training may not have begun."""
        real = _real(self.root)
        if not self.mount_roots:
            raise HubError("This hub has no mount roots, so it reads no folders. An admin adds one with --mount-root.")
        # Check this first, so that errors do not reveal what exists outside the mount roots.
        if not any(real.is_relative_to(_real(root)) for root in self.mount_roots):
            raise HubError(f"{self.root} lies outside the admin's mount roots: {format_names(self.mount_roots)}.")
        if real == self.data_dir or real.is_relative_to(self.data_dir / "run"):
            raise HubError(f"{self.root} is the hub's own data folder.")
        _check_length(str(real), self.path)
        if not _real(f"{real}/{self.path}").is_relative_to(real):
            raise HubError(f"The path {self.path!r} leads out of {self.root} by a symbolic link.")
        try:
            os.scandir(real).close()
        except OSError as error:
            raise HubError(f"The hub cannot read the folder {self.root}: {error.strerror}.") from None
        return real


@dataclass(frozen=True)
class BucketSource:
    name: str
    url: str
    settings: dict[str, str] = field(repr=False)
    """obstore's options, with the keys."""
    security_group: SecurityGroup | None

    def check(self) -> None:
        """Every address of the endpoint must pass a rule, since the client may pick any of them."""
        if self.security_group is None:
            return
        endpoint = urlsplit(self.settings["endpoint"])
        port = endpoint.port or DEFAULT_PORTS[endpoint.scheme]
        try:
            found = socket.getaddrinfo(endpoint.hostname, port, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError) as error:
            raise HubError(f"Cannot find the address of {endpoint.hostname}: {error}.") from None
        for address in sorted({str(entry[4][0]) for entry in found}):
            if not any(
                ipaddress.ip_address(address) in rule.cidr and (rule.ports is None or port in rule.ports)
                for rule in self.security_group.allow
            ):
                raise HubError(
                    f"The security group {self.security_group.name!r} has no rule that allows {address}, "
                    f"port {port}, where {self.url} lies."
                )


@dataclass(frozen=True)
class ClaimSource:
    """A folder on a persistent volume claim, in the workspace's namespace."""

    name: str
    claim: str
    sub_path: str
    """The dataset's folder. A pod can see only this part of the volume."""
    path: str

    def check(self) -> None:
        """Checks only the length, because the hub cannot look inside a volume."""
        _check_length(" " * MAX_MOUNT_POINT_LENGTH, self.sub_path, self.path)


Source = FolderSource | BucketSource | ClaimSource


def _check_length(*parts: str) -> None:
    if len(os.fsencode(joined(*parts))) > MAX_PATH_LENGTH:
        raise HubError(f"The folder and the path together are too long: the system takes {MAX_PATH_LENGTH:,} bytes.")


def _real(path: str) -> Path:
    return Path(os.path.realpath(path))
