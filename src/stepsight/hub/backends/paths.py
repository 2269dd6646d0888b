"""Validates and normalises the paths in a mount."""

import re

from stepsight.hub.errors import HubError


def relative_path(path: str, what: str = "The path") -> str:
    if path.startswith("/") or re.match(r"\w+://", path):
        raise HubError(f"{what} {path!r} must be relative, such as exp1/logs.")
    parts = [part for part in path.split("/") if part not in ("", ".")]
    if ".." in parts:
        raise HubError(f"{what} must not contain '..': a mount cannot leave its folder.")
    if any(len(part.encode()) > 255 for part in parts):
        raise HubError(f"{what} has a part longer than 255 bytes.")
    return "/".join(parts)


def absolute_path(path: str, what: str) -> str:
    if not path.startswith("/"):
        raise HubError(f"{what} {path!r} must be a full path, starting with /.")
    return "/" + relative_path(path.lstrip("/"), what)


def joined(*parts: str) -> str:
    return "/".join(part for part in parts if part)
