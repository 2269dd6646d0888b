"""Reads a bucket for a local dashboard, which has neither network nor keys."""

import contextlib
import socket
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from stepsight.hub.backends.protocol import strip_env_advice
from stepsight.hub.backends.sources import BucketSource
from stepsight.hub.errors import HubError
from stepsight.storage.bucket import BucketStore
from stepsight.storage.relay import answer_call
from stepsight.storage.store import Listing, PathFilter, Store, StoreError, StoreRefusedError

MAX_CALLS_AT_ONCE = 32
# Check the network rules again after this long, because a host name may resolve to new addresses.
RULE_CHECK_INTERVAL_S = 10.0


class RestrictedBucket(Store):
    """A bucket prefix that can be read only while the instance's network rules allow it."""

    remote = True

    def __init__(self, source: BucketSource) -> None:
        self.location, self._source = source.url, source
        self._store = BucketStore(source.url, source.settings)
        self._allowed_until = 0.0

    def list(self, wanted: PathFilter, *, folder: str = "", deep: bool = True) -> Listing:
        with self._checking_rules():
            return self._store.list(wanted, folder=folder, deep=deep)

    def read(self, path: str, start: int, length: int) -> memoryview:
        with self._checking_rules():
            return self._store.read(path, start, length)

    @contextlib.contextmanager
    def _checking_rules(self) -> Iterator[None]:
        try:
            if time.monotonic() >= self._allowed_until:
                self._source.check()
                self._allowed_until = time.monotonic() + RULE_CHECK_INTERVAL_S
            yield
        except HubError as error:
            raise StoreRefusedError(str(error)) from None
        except StoreError as error:
            raise type(error)(strip_env_advice(str(error))) from None


@contextlib.contextmanager
def relaying(store: Store, path: Path) -> Iterator[None]:
    slots, closing = threading.Semaphore(MAX_CALLS_AT_ONCE), threading.Event()

    def answer(connection: socket.socket) -> None:
        try:
            with connection, contextlib.suppress(OSError):
                answer_call(connection, store)
        finally:
            slots.release()

    def accept() -> None:
        with listener:
            while slots.acquire() and not closing.is_set():
                try:
                    threading.Thread(target=answer, args=(listener.accept()[0],), daemon=True).start()
                except OSError:
                    slots.release()
                    closing.wait(0.1)

    listener = socket.create_server(str(path), family=socket.AF_UNIX, backlog=128)
    threading.Thread(target=accept, name="stepsight-relay", daemon=True).start()
    try:
        yield
    finally:
        closing.set()
        # Closing a socket does not wake a thread that is blocked in accept(), but a connection does.
        with socket.socket(socket.AF_UNIX) as last, contextlib.suppress(OSError):
            last.settimeout(1)
            last.connect(str(path))
