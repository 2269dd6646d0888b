"""From a bucket's keys to paths.

A key is any text, and `f"{logdir}/{run}"` easily makes one with `//`. obstore can neither list nor read such a key,
or one with a `.` or `..` segment or a control character: we call those odd.
"""

import re
from collections.abc import Iterable, Sequence

from stepsight.model.text import printable
from stepsight.storage.clouds.access import StoredObject
from stepsight.storage.store import Entry, Listing, PathFilter

_ODD = re.compile(r"(^|/)\.{0,2}/|(^|/)\.\.?$|[\x00-\x1f\x7f]")


def is_odd(key: str) -> bool:
    return _ODD.search(key) is not None


def tidy(key: str) -> str:
    """As a file system would read it: `a//b` and `a/./b` are `a/b`."""
    return "/".join(part for part in key.split("/") if part not in ("", "."))


def as_listing(
    objects: Iterable[StoredObject], prefixes: Sequence[str], wanted: PathFilter
) -> tuple[Listing, dict[str, str]]:
    """The files among `objects` that lie under one of `prefixes`, and the key of each path."""
    listing = Listing()
    keys: dict[str, str] = {}

    def path_of(key: str) -> str:
        return tidy(next((key.removeprefix(one) for one in prefixes if key.startswith(one)), ""))

    files = ((found, path) for found in objects if not found.key.endswith("/") and wanted(path := path_of(found.key)))
    for found, path in sorted(files, key=lambda file: is_odd(file[0].key)):
        if ".." in path.split("/"):
            # A server or a proxy may resolve it, and answer with an object from outside the log folder.
            listing.problems.append(f"{printable(found.key)} is left out: its key has `..` in it.")
        elif path and keys.setdefault(path, found.key) == found.key:
            listing.entries.append(Entry(path, found.size, found.modified, found.etag))
        elif path:
            listing.problems.append(f"{printable(found.key)} is left out: {printable(keys[path])} has the same path.")
    return listing, keys
