"""Finds the runs of one log folder and brings them up to date."""

import os
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import NamedTuple

from stepsight.runs.formats.tfevents.event_file import EventFile
from stepsight.runs.loading.catalog import Catalog
from stepsight.runs.points import Notice
from stepsight.runs.run import MOST_NOTICES, Run
from stepsight.storage.store import Entry, Listing, Mount

PROJECTOR_CONFIG = "projector_config.pbtxt"
# Copies in flight by rclone, gsutil and browsers, and archives. (rsync's start with a dot.)
NOT_EVENT_FILES = (".partial", ".part", ".tmp", ".gstmp", ".gz", ".zip", ".zst", ".bz2", ".xz", ".tar")
PUBLISH_EVERY_S = 0.15
PARALLEL_REQUESTS = 8


def is_wanted(name: str) -> bool:
    if name == PROJECTOR_CONFIG:
        return True
    return "tfevents" in name and not name.startswith(".") and not name.endswith(NOT_EVENT_FILES)


class Pass(NamedTuple):
    """How a refresh went, for whoever decides when to do the next."""

    changed: bool
    requests: int
    listing_s: float
    listing_cpu_s: float
    seems_outdated: Callable[[], bool] | None = None


class LogFolder:
    """For one thread at a time."""

    def __init__(self, mount: Mount, catalog: Catalog, *, chosen: Callable[[str], bool] | None = None) -> None:
        """Only runs whose name is `chosen` are read."""
        self.mount, self._catalog, self._chosen = mount, catalog, chosen
        self._files: dict[str, dict[str, EventFile]] = {}
        self._with_embeddings: set[str] = set()
        self._workers = PARALLEL_REQUESTS if mount.store.remote else _core_count()
        self._cancelled = False

    def cancel(self) -> None:
        """From any thread: make a refresh in progress skip the files that it has not begun."""
        self._cancelled = True

    def refresh(self, folders: Iterable[str] | None = None) -> Pass:
        """Look at the given run folders, or search everywhere. Raises StoreError if nothing could be listed."""
        started, started_cpu = time.monotonic(), time.thread_time()
        scope = set(self._files if folders is None else folders)
        listing = self.mount.store.list(is_wanted) if folders is None else self._list_each(scope)
        found: dict[str, list[Entry]] = defaultdict(list)
        with_embeddings = self._with_embeddings - scope
        for entry in listing.entries:
            if entry.path.rpartition("/")[2] == PROJECTOR_CONFIG:
                with_embeddings.add(entry.folder)
            elif self._chosen is None or self._chosen(self.mount.run_name(entry.folder)):
                found[entry.folder].append(entry)
        reshaped = {folder for folder in scope | found.keys() if self._match_files(folder, found.get(folder, []))}
        reshaped |= (with_embeddings ^ self._with_embeddings) & self._files.keys()
        self._with_embeddings = with_embeddings
        stale = [
            (file, entry)
            for folder, entries in found.items()
            for entry in entries
            if (file := self._files[folder][entry.path]).is_stale(entry)
        ]
        cost = (time.monotonic() - started, time.thread_time() - started_cpu)

        changed = self._read(stale, reshaped)
        if folders is None:
            problems = listing.problems[:MOST_NOTICES]
            self._catalog.report(self.mount.name, tuple(Notice("warning", text) for text in problems))
        return Pass(changed, listing.requests, *cost, listing.seems_outdated)

    def recently_written(self, within_s: float) -> list[str]:
        """Run folders, the latest first."""
        since = time.time() - within_s
        recent = [
            (file.entry.modified, folder)
            for folder, files in self._files.items()
            for file in files.values()
            if file.entry and file.entry.modified > since
        ]
        return list(dict.fromkeys(folder for _, folder in sorted(recent, reverse=True)))

    def _list_each(self, folders: set[str]) -> Listing:
        listings = [self.mount.store.list(is_wanted, folder=folder, deep=False) for folder in folders]
        entries = [entry for listing in listings for entry in listing.entries]
        return Listing(entries, requests=sum(listing.requests for listing in listings))

    def _match_files(self, folder: str, entries: list[Entry]) -> bool:
        """Start and stop following files as they come and go; returns whether any did."""
        known = self._files.get(folder, {})
        if len(known) == len(entries) and all(entry.path in known for entry in entries):
            return False
        store, reserve = self.mount.store, self._catalog.reserve
        files = {entry.path: known.get(entry.path) or EventFile(store, entry.path, reserve) for entry in entries}
        for gone in known.keys() - files.keys():
            known[gone].release()
        if files:
            self._files[folder] = files
        else:
            del self._files[folder]
        return True

    def _read(self, stale: list[tuple[EventFile, Entry]], reshaped: set[str]) -> bool:
        """Publish runs as they become complete, so that a page fills in while a large folder loads."""
        changed = set(reshaped)
        unread = Counter(entry.folder for _, entry in stale)
        ready = {folder for folder in changed if not unread[folder]}
        published = time.monotonic()
        try:
            for folder, file_changed in self._update_all(stale):
                unread[folder] -= 1
                if file_changed:
                    changed.add(folder)
                if not unread[folder] and folder in changed:
                    ready.add(folder)
                if ready and time.monotonic() - published > PUBLISH_EVERY_S:
                    self._publish(ready)
                    ready, published = set(), time.monotonic()
        except Exception:
            # The files that were read will not be stale next time.
            ready = changed | unread.keys()
            raise
        finally:
            if ready:
                self._publish(ready)
        return bool(changed)

    def _update_all(self, stale: list[tuple[EventFile, Entry]]) -> Iterable[tuple[str, bool]]:
        def update(file: EventFile, entry: Entry) -> tuple[str, bool]:
            return entry.folder, not self._cancelled and file.update(entry)

        unread_bytes = sum(entry.size - (file.entry.size if file.entry else 0) for file, entry in stale)
        if len(stale) < 2 or (unread_bytes < 1 << 20 and not self.mount.store.remote):
            yield from (update(*job) for job in stale)
            return
        pool = ThreadPoolExecutor(self._workers, thread_name_prefix="stepsight-read")
        try:
            yield from (done.result() for done in as_completed([pool.submit(update, *job) for job in stale]))
        finally:
            pool.shutdown(cancel_futures=True)

    def _publish(self, folders: set[str]) -> None:
        name, store = self.mount.run_name, self.mount.store
        runs = [
            Run(
                name(folder),
                store,
                [file.content for file in self._files[folder].values()],
                has_embeddings=folder in self._with_embeddings,
            )
            for folder in folders & self._files.keys()
        ]
        self._catalog.publish(runs, removed=map(name, folders - self._files.keys()))


def _core_count() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, 32)
