"""Converts a bucket's keys to paths.

A key can be any text, and `f"{logdir}/{run}"` easily produces one with `//`. We call a key *irregular* if it has `//`,
a `.` or `..` segment, or a control character. obstore can neither list nor read such keys.
"""

import re
from collections.abc import Iterable, Sequence

from stepsight.model.text import printable
from stepsight.storage.clouds.access import StoredObject
from stepsight.storage.store import Entry, Listing, PathFilter

_IRREGULAR = re.compile(r"(^|/)\.{0,2}/|(^|/)\.\.?$|[\x00-\x1f\x7f]")


def is_irregular(key: str) -> bool:
    return _IRREGULAR.search(key) is not None


def normalise(key: str) -> str:
    """Normalises a key as a file system would: `a//b` and `a/./b` become `a/b`."""
    return "/".join(part for part in key.split("/") if part not in ("", "."))


def as_listing(
    objects: Iterable[StoredObject], prefixes: Sequence[str], wanted: PathFilter
) -> tuple[Listing, dict[str, str]]:
    """The files among `objects` that lie under one of `prefixes`, and the key of each path."""
    listing = Listing()
    keys: dict[str, str] = {}

    def path_of(key: str) -> str:
        return normalise(next((key.removeprefix(one) for one in prefixes if key.startswith(one)), ""))

    files = ((found, path) for found in objects if not found.key.endswith("/") and wanted(path := path_of(found.key)))
    for found, path in sorted(files, key=lambda file: is_irregular(file[0].key)):
        if ".." in path.split("/"):
            # A server or a proxy may resolve it, and answer with an object from outside the log folder.
            listing.problems.append(f"{printable(found.key)} is left out: its key has `..` in it.")
        elif path and keys.setdefault(path, found.key) == found.key:
            listing.entries.append(Entry(path, found.size, found.modified, found.etag))
        elif path:
            listing.problems.append(f"{printable(found.key)} is left out: {printable(keys[path])} has the same path.")
    return listing, keys
