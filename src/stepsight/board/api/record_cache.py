"""Lists a dashboard's whole runs, and reads the record of a process again only when its file has changed."""

import threading
import time
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import msgspec
from cachetools import LRUCache

from stepsight.board.api.trace_cache import BUCKET_SEARCH_S, DISK_SEARCH_S, SEARCH_SHARE
from stepsight.board.state import Dashboard, NoSuchDataError
from stepsight.model.run_record import Interval, ResourceUse, RunRecord
from stepsight.report.captures import problem_with
from stepsight.report.run_records import DamagedRecordError, group_into_jobs, is_record, read_record
from stepsight.storage.store import PARALLEL_REQUESTS, Entry, Mount, StoreError, readable
from stepsight.whole_run.account import Account
from stepsight.whole_run.job import RecordedJob

# In bytes of JSON, which take several times as much memory once decoded.
DEFAULT_BUDGET, BUDGET_SHARE = 32 << 20, 1 / 50
# A job writes its record every 5 s at most. The rest allows for a slow file system.
SILENT_AFTER_S = 45.0
LIVE_BUCKET_SEARCH_S = 5.0


class JobQuery(msgspec.Struct, kw_only=True, frozen=True):
    run: str
    job: str


@dataclass(frozen=True)
class _Known:
    entry: Entry
    header: RunRecord | None
    """The record without its contents, which is all that a list of runs needs. None if the file is damaged."""
    written: float
    damage: str = ""


@dataclass(frozen=True)
class FoundJob:
    mount: Mount
    run: str
    headers: RecordedJob
    entries: tuple[Entry, ...]
    """In the order of the job's accounts."""
    silent_s: dict[str, int]
    """How long ago each process last wrote, for those that are marked as running and seem not to be."""

    @property
    def version(self) -> int:
        return zlib.crc32(ascii(self.entries).encode())


class RecordCache:
    def __init__(self, board: Dashboard) -> None:
        self._mounts = board.mounts
        self._reload_interval = board.settings.reload_interval
        self.search_every_s = DISK_SEARCH_S
        self._searched_at: float | None = None
        self._listed_time = 0.0
        self._entries: dict[Mount, list[Entry]] = {}
        self._outages: list[str] = []
        self._known: dict[tuple[Mount, str], _Known] = {}
        limit = board.settings.memory_budget
        budget = int(limit * BUDGET_SHARE) + 1 if limit else DEFAULT_BUDGET
        self._records: LRUCache[tuple[Mount, str], tuple[Entry, RunRecord]] = LRUCache(
            budget, getsizeof=lambda held: min(held[0].size, budget)
        )
        # Held apart, since a job of many ranks may not fit the budget, and a page asks for it several times over.
        self._latest: tuple[tuple[Mount, tuple[Entry, ...]], RecordedJob] | None = None
        self._lock = threading.RLock()

    def has_records(self) -> bool:
        """Reads no file."""
        with self._lock:
            self._search()
            return any(self._entries.values())

    def jobs(self, wanted: Callable[[Mount, Entry], bool] = lambda *_: True) -> tuple[list[FoundJob], list[str]]:
        """The jobs in the wanted records, and what could not be read."""
        with self._lock:
            self._search()
            found, problems = [], list(self._outages)
            for mount, listed in self._entries.items():
                entries = [entry for entry in listed if wanted(mount, entry)]
                problems += self._refresh(mount, entries)
                known = [self._known[mount, one.path] for one in entries if (mount, one.path) in self._known]
                problems += [one.damage for one in known if one.damage]
                found += self._grouped(mount, known)
            return found, problems

    def jobs_in(self, run: str) -> tuple[list[FoundJob], list[str]]:
        """Those of one log folder, without reading the records of the others."""
        return self.jobs(lambda mount, entry: run in _folders_above(mount, entry))

    def find(self, query: JobQuery) -> FoundJob:
        # Ranks with a launcher each have an id each, and the first of them may change as they start.
        for found in self.jobs_in(query.run)[0]:
            if found.run == query.run and any(one.record.job == query.job for one in found.headers.accounts):
                return found
        raise NoSuchDataError(f"The folder {query.run!r} has no run {query.job!r}.")

    def open(self, found: FoundJob) -> RecordedJob:
        with self._lock:
            key = found.mount, found.entries
            if self._latest is None or self._latest[0] != key:
                accounts = [Account(self._record(found.mount, entry)) for entry in found.entries]
                self._latest = key, RecordedJob(found.headers.folder, accounts)
            return self._latest[1]

    def _search(self) -> None:
        began = time.monotonic()
        if self._searched_at is not None and (
            self._reload_interval == 0 or began < self._searched_at + self.search_every_s
        ):
            return
        self._outages = []
        for mount in self._mounts:
            try:
                self._entries[mount] = mount.store.list(is_record).entries
            except StoreError as error:
                self._outages.append(str(error))
        listed = {(mount, entry.path): entry for mount, entries in self._entries.items() for entry in entries}
        self._known = {key: known for key, known in self._known.items() if key in listed}
        self._searched_at = time.monotonic()
        # An outage of the store says nothing about the job.
        self._listed_time = self._listed_time if self._outages else time.time()
        least = DISK_SEARCH_S
        if any(mount.store.remote for mount in self._mounts):
            is_live = any(time.time() - entry.modified < SILENT_AFTER_S for entry in listed.values())
            least = LIVE_BUCKET_SEARCH_S if is_live else BUCKET_SEARCH_S
        cost = min((self._searched_at - began) / SEARCH_SHARE, BUCKET_SEARCH_S)
        self.search_every_s = max(least, cost, min(self._reload_interval or 0, 3600))

    def _refresh(self, mount: Mount, entries: list[Entry]) -> list[str]:
        """Reads the files that changed. One that cannot be reached just now keeps its older contents."""

        def read(entry: Entry) -> RunRecord | Exception:
            try:
                return read_record(mount.store, entry)
            except (DamagedRecordError, StoreError, FileNotFoundError) as error:
                return error

        changed = [one for one in entries if (old := self._known.get((mount, one.path))) is None or old.entry != one]
        problems = []
        with ThreadPoolExecutor(PARALLEL_REQUESTS) as pool:
            for entry, result in zip(changed, (pool.map if mount.store.remote else map)(read, changed), strict=True):
                key = mount, entry.path
                if isinstance(result, RunRecord):
                    # The file's time may come from a clock that is behind, so seeing it change counts too.
                    written = max(entry.modified, self._listed_time if key in self._known else 0)
                    self._known[key], self._records[key] = _Known(entry, _header(result), written), (entry, result)
                elif isinstance(result, DamagedRecordError):
                    self._known[key] = _Known(entry, None, 0, f"{readable(entry.path)} {result}")
                elif isinstance(result, StoreError):
                    problems.append(str(result))
        return problems

    def _grouped(self, mount: Mount, known: list[_Known]) -> list[FoundJob]:
        by_header = {id(one.header): one for one in known}
        found = []
        for job in group_into_jobs([(one.entry, one.header) for one in known if one.header]):
            files = [by_header[id(account.record)] for account in job.accounts]
            silent_s = {
                job.name_of(account): round(self._listed_time - file.written)
                for account, file in zip(job.accounts, files, strict=True)
                if account.record.state == "running" and self._listed_time - file.written > SILENT_AFTER_S
            }
            found.append(FoundJob(mount, mount.run_name(job.folder), job, tuple(one.entry for one in files), silent_s))
        return found

    def _record(self, mount: Mount, entry: Entry) -> RunRecord:
        held = self._records.get((mount, entry.path))
        if held is None or held[0] != entry:
            try:
                held = self._records[mount, entry.path] = entry, read_record(mount.store, entry)
            except DamagedRecordError as error:
                raise NoSuchDataError(f"{readable(entry.path)} {error}") from None
            except FileNotFoundError as error:
                raise NoSuchDataError(problem_with(entry.path, error).message) from None
        return held[1]


def _header(record: RunRecord) -> RunRecord:
    whole = Interval(0, record.seconds, 0, {}, ResourceUse())
    return msgspec.structs.replace(record, intervals=[whole], frames=[], nodes=[], lines=[], stages=[], settings={})


def _folders_above(mount: Mount, entry: Entry) -> tuple[str, str]:
    """The two names that a record's run can have. The dashboard may have been started inside a log folder."""
    return mount.run_name("/".join(entry.path.split("/")[:-3])), mount.run_name("")
