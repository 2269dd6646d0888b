"""Validates and normalises the URI of a folder, a volume claim or a bucket."""

import re
from urllib.parse import unquote

from stepsight.hub.backends.paths import absolute_path, joined, relative_path
from stepsight.hub.config.kubernetes import OBJECT_NAME
from stepsight.hub.errors import HubError

LOCATIONS = "file:///folder, pvc://claim/folder, s3://bucket/prefix or oss://bucket/prefix"


def clean_uri(uri: str) -> str:
    scheme, separator, rest = uri.partition("://")
    if uri.startswith("/"):
        return "file://" + absolute_path(uri, "The folder")
    if separator and scheme == "file":
        # Accept the path both percent-encoded, as Path.as_uri() writes it, and as typed.
        return "file://" + absolute_path(_unquoted(rest.removeprefix("localhost")), "The folder")
    if not separator or scheme not in ("pvc", "s3", "oss"):
        raise HubError(f"A location must look like {LOCATIONS}.")
    bucket, _, prefix = rest.partition("/")
    if scheme == "pvc":
        if not re.fullmatch(OBJECT_NAME, bucket):
            raise HubError("That is not a volume claim's name, which has lower-case letters, digits, dashes and dots.")
        return joined(f"pvc://{bucket}", relative_path(prefix.lstrip("/"), "The sub-path"))
    # OSS puts the bucket into the host name.
    if not re.fullmatch(r"[a-z0-9][a-z0-9-]{1,62}" if scheme == "oss" else r"[A-Za-z0-9][\w.-]{1,254}", bucket, re.A):
        raise HubError(f"That is not a bucket's name. Expected {scheme}://bucket/prefix, with no keys in it.")
    return joined(f"{scheme}://{bucket}", relative_path(prefix.lstrip("/"), "The prefix"))


def _unquoted(path: str) -> str:
    plain = unquote(path)
    if re.search(r"[\x00-\x1f\x7f]", plain):
        raise HubError("A folder's name must not contain control characters.")
    return plain


def is_volume(uri: str | None) -> bool:
    """A folder or a volume claim, as opposed to a bucket."""
    return (uri or "").startswith(("file://", "pvc://"))
