"""A thread that keeps one mount's runs up to date. Each mount has its own, so a bucket's outage delays no other."""

import logging
import threading
import time

from stepsight.runs.loading.catalog import Catalog
from stepsight.runs.loading.folder import LogFolder, Refresh
from stepsight.runs.loading.polling import NEVER, PEEK_SHARE, Pace, choose_pace, retry_pause
from stepsight.runs.points import Notice
from stepsight.storage.store import Mount, StoreError

WATCHED_FOR_S = 45.0
GLANCE_WITHIN_S = 3600.0

logger = logging.getLogger("stepsight")


class Follower:
    def __init__(self, mount: Mount, catalog: Catalog, *, reload_interval: float | None = None) -> None:
        """`reload_interval` is the shortest pause between looks; 0 reads once."""
        self._folder = LogFolder(mount, catalog)
        self._catalog, self._reload_interval = catalog, reload_interval
        self._wake = threading.Event()
        self._stopped = False
        self._watched_at = self._changed_at = time.monotonic()
        self._searched_at = float("-inf")
        self._search = Refresh(False, 1, 0, 0)
        self._failures = 0
        self._next_peek_at = 0.0
        self._grew = False
        self._lately_written: list[str] = []
        self._thread = threading.Thread(target=self._follow, name="stepsight-follow", daemon=True)
        self._current_at: float | None = None
        self._needed_at = self._watched_at

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopped = True
        self._folder.cancel()
        self._wake.set()

    def watch(self) -> None:
        """Someone is looking. If nobody was, search at once."""
        now = time.monotonic()
        was_watched = now - self._watched_at < WATCHED_FOR_S
        self._watched_at = now
        if not was_watched and self._reload_interval != 0:
            self._needed_at = self._changed_at = now
            self._wake.set()

    def behind_s(self) -> float | None:
        """For how long a search has been owed, at start or after a doze; None if none is."""
        if self._current_at is not None and self._current_at >= self._needed_at:
            return None
        return time.monotonic() - self._needed_at

    def _follow(self) -> None:
        while not self._stopped:
            self._wake.clear()
            self._look()
            if self._reload_interval == 0 and not self._failures:
                return
            pause = self._pace().glance_s
            if self._failures:
                # Even where nobody watches: a hub shows the failure until a look has succeeded.
                pause = max((self._reload_interval or 0) if pause == NEVER else pause, retry_pause(self._failures))
            self._wake.wait(min(pause, threading.TIMEOUT_MAX))

    def _look(self) -> None:
        started, pace = time.monotonic(), self._pace()
        since_search = started - self._searched_at
        searching = self._failures > 0 or self.behind_s() is not None or since_search >= pace.search_s
        searching = searching or (since_search >= pace.early_search_s and self._peek())
        glanced = self._lately_written[: pace.most_glanced]
        if not searching and not glanced:
            return
        try:
            result = self._folder.refresh(None if searching else glanced)
        except StoreError as error:
            self._fail(f"{error} Trying again.")
        except MemoryError:
            self._fail("There is not enough memory for these logs, at 24 bytes a point. Open fewer runs at once.")
        except Exception as error:
            if self._stopped:
                return
            logger.exception("Reading %s failed", self._folder.mount.store.location)
            self._fail(f"Reading failed with {error!r}. This is a bug in Stepsight; the terminal has the details.")
        else:
            self._failures = 0
            if searching:
                self._search, self._searched_at = result, time.monotonic()
            if result.changed:
                self._grew = self._current_at is not None
                self._changed_at = time.monotonic()
                self._lately_written = self._folder.recently_written(GLANCE_WITHIN_S)
        if searching:
            self._current_at = started

    def _peek(self) -> bool:
        started, started_cpu = time.monotonic(), time.thread_time()
        if started < self._next_peek_at or self._search.seems_outdated is None:
            return False
        outdated = self._search.seems_outdated()
        cpu_s, wall_s = time.thread_time() - started_cpu, time.monotonic() - started
        self._next_peek_at = started + max(cpu_s / PEEK_SHARE, 5 * wall_s)
        return outdated

    def _fail(self, text: str) -> None:
        self._failures += 1
        self._catalog.report(self._folder.mount.name, (Notice("error", text),))

    def _pace(self) -> Pace:
        now = time.monotonic()
        return choose_pace(
            remote=self._folder.mount.store.remote,
            watched=now - self._watched_at < WATCHED_FOR_S,
            quiet_s=now - self._changed_at,
            grew=self._grew,
            search=self._search,
            at_least_s=self._reload_interval or 0,
        )
