"""A store's two calls over a unix socket, so that a process with no network and no keys can read a bucket.

One connection carries one call and its answer, each as MessagePack up to the end of the stream.
"""

import socket
from collections.abc import Callable
from typing import Annotated, Literal

import msgspec

from stepsight.model.errors import StepsightError
from stepsight.storage.store import Entry, Listing, PathFilter, Store, StoreError, StoreRefusedError

MAX_CALL_BYTES = 16 << 10
MAX_READ_BYTES = 16 << 20
CALL_TIMEOUT_S = 10
REPLY_TIMEOUT_S = 660


class _List(msgspec.Struct, tag="list"):
    path: str
    deep: bool


class _Read(msgspec.Struct, tag="read"):
    path: str
    start: Annotated[int, msgspec.Meta(ge=0)]
    length: Annotated[int, msgspec.Meta(ge=0, le=MAX_READ_BYTES)]


class _Reply(msgspec.Struct):
    data: bytes = b""
    entries: list[Entry] = []
    problems: list[str] = []
    requests: int = 0
    failure: Literal["missing", "refused", "unavailable"] | None = None
    message: str = ""


FAILURES = {"missing": FileNotFoundError, "refused": StoreRefusedError, "unavailable": StoreError}


class RelayedStore(Store):
    remote = True

    def __init__(self, location: str, socket_path: str) -> None:
        self.location, self._socket_path = location, socket_path

    def list(self, wanted: PathFilter, *, folder: str = "", deep: bool = True) -> Listing:
        reply = self._call(_List(folder, deep))
        entries = [entry for entry in reply.entries if wanted(entry.path)]
        return Listing(entries, reply.problems, requests=reply.requests)

    def read(self, path: str, start: int, length: int) -> memoryview:
        pieces = []
        for offset in range(0, length, MAX_READ_BYTES):
            pieces.append(self._call(_Read(path, start + offset, min(length - offset, MAX_READ_BYTES))).data)
            if len(pieces[-1]) < MAX_READ_BYTES:
                break
        return memoryview(b"".join(pieces))

    def _call(self, call: _List | _Read) -> _Reply:
        try:
            with socket.socket(socket.AF_UNIX) as connection:
                # Connect before setting the timeout. With one set, a full backlog fails at once instead of waiting.
                connection.connect(self._socket_path)
                connection.settimeout(REPLY_TIMEOUT_S)
                connection.sendall(msgspec.msgpack.encode(call))
                connection.shutdown(socket.SHUT_WR)
                with connection.makefile("rb") as stream:
                    reply = msgspec.msgpack.decode(stream.read(), type=_Reply)
        except (OSError, msgspec.DecodeError):
            raise StoreError(f"Cannot reach {self.location}: the hub does not answer.") from None
        if reply.failure:
            raise FAILURES[reply.failure](reply.message)
        return reply


def answer_call(connection: socket.socket, store: Store) -> None:
    """The server side. It validates every call, since the caller is sandboxed and untrusted."""
    connection.settimeout(CALL_TIMEOUT_S)
    with connection.makefile("rb") as stream:
        call = stream.read(MAX_CALL_BYTES)
    connection.settimeout(REPLY_TIMEOUT_S)
    connection.sendall(msgspec.msgpack.encode(_with_errors_as_reply(lambda: _perform(call, store))))


def _perform(encoded: bytes, store: Store) -> _Reply:
    call: _List | _Read = msgspec.msgpack.decode(encoded, type=_List | _Read)
    if call.path and {"", ".", ".."} & set(call.path.split("/")):
        raise StoreRefusedError(f"{call.path!r} is not a path inside {store.location}.")
    if isinstance(call, _Read):
        if not call.path:
            raise FileNotFoundError
        return _Reply(data=bytes(store.read(call.path, call.start, call.length)))
    listing = store.list(_any_path, folder=call.path, deep=call.deep)
    return _Reply(entries=listing.entries, problems=listing.problems, requests=listing.requests)


def _with_errors_as_reply(perform: Callable[[], _Reply]) -> _Reply:
    try:
        return perform()
    except FileNotFoundError:
        return _Reply(failure="missing", message="The file is gone.")
    except StoreRefusedError as error:
        return _Reply(failure="refused", message=str(error))
    except (StepsightError, msgspec.DecodeError, OverflowError) as error:
        return _Reply(failure="unavailable", message=str(error))


def _any_path(path: str) -> bool:
    return True
