"""Reads a bucket for a local board, which has neither network nor keys."""

import contextlib
import socket
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from stepsight.hub.backends.protocol import without_variables
from stepsight.hub.backends.sources import Bucket
from stepsight.hub.errors import HubError
from stepsight.storage.bucket import BucketStore
from stepsight.storage.relay import answer_call
from stepsight.storage.store import Listing, NameFilter, Store, StoreError, StoreRefusedError

MOST_CALLS_AT_ONCE = 32
# A name may come to stand for other addresses.
RULES_HOLD_FOR_S = 10.0


class RuledBucket(Store):
    """A bucket prefix, reached only while the instance's network rules allow."""

    remote = True

    def __init__(self, source: Bucket) -> None:
        self.location, self._source = source.url, source
        self._store = BucketStore(source.url, source.settings)
        self._allowed_until = 0.0

    def list(self, wanted: NameFilter, *, folder: str = "", deep: bool = True) -> Listing:
        with self._ruled():
            return self._store.list(wanted, folder=folder, deep=deep)

    def read(self, path: str, start: int, length: int) -> memoryview:
        with self._ruled():
            return self._store.read(path, start, length)

    @contextlib.contextmanager
    def _ruled(self) -> Iterator[None]:
        try:
            if time.monotonic() >= self._allowed_until:
                self._source.check()
                self._allowed_until = time.monotonic() + RULES_HOLD_FOR_S
            yield
        except HubError as error:
            raise StoreRefusedError(str(error)) from None
        except StoreError as error:
            raise type(error)(without_variables(str(error))) from None


@contextlib.contextmanager
def relaying(store: Store, path: Path) -> Iterator[None]:
    slots, closing = threading.Semaphore(MOST_CALLS_AT_ONCE), threading.Event()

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
        # Closing a socket does not wake a thread that is accepting on it. A caller does.
        with socket.socket(socket.AF_UNIX) as last, contextlib.suppress(OSError):
            last.settimeout(1)
            last.connect(str(path))
