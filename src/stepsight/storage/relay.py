"""A store's two calls over a unix socket, so that a process with no network and no keys can read a bucket.

One connection carries one call and its answer, each as MessagePack up to the end of the stream.
"""

import socket
from collections.abc import Callable
from typing import Annotated, Literal

import msgspec

from stepsight.model.errors import StepsightError
from stepsight.storage.store import Entry, Listing, PathFilter, Store, StoreError, StoreRefusedError

LONGEST_CALL = 16 << 10
LONGEST_READ = 16 << 20
CALL_WITHIN_S = 10
ANSWER_WITHIN_S = 660


class _List(msgspec.Struct, tag="list"):
    path: str
    deep: bool


class _Read(msgspec.Struct, tag="read"):
    path: str
    start: Annotated[int, msgspec.Meta(ge=0)]
    length: Annotated[int, msgspec.Meta(ge=0, le=LONGEST_READ)]


class _Answer(msgspec.Struct):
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
        answer = self._ask(_List(folder, deep))
        entries = [entry for entry in answer.entries if wanted(entry.path)]
        return Listing(entries, answer.problems, requests=answer.requests)

    def read(self, path: str, start: int, length: int) -> memoryview:
        pieces = []
        for offset in range(0, length, LONGEST_READ):
            pieces.append(self._ask(_Read(path, start + offset, min(length - offset, LONGEST_READ))).data)
            if len(pieces[-1]) < LONGEST_READ:
                break
        return memoryview(b"".join(pieces))

    def _ask(self, call: _List | _Read) -> _Answer:
        try:
            with socket.socket(socket.AF_UNIX) as connection:
                # Connecting with a timeout set would fail at once, and not wait, while the backlog is full.
                connection.connect(self._socket_path)
                connection.settimeout(ANSWER_WITHIN_S)
                connection.sendall(msgspec.msgpack.encode(call))
                connection.shutdown(socket.SHUT_WR)
                with connection.makefile("rb") as stream:
                    answer = msgspec.msgpack.decode(stream.read(), type=_Answer)
        except (OSError, msgspec.DecodeError):
            raise StoreError(f"Cannot reach {self.location}: the hub does not answer.") from None
        if answer.failure:
            raise FAILURES[answer.failure](answer.message)
        return answer


def answer_call(connection: socket.socket, store: Store) -> None:
    """The other end. It trusts nothing that it is sent."""
    connection.settimeout(CALL_WITHIN_S)
    with connection.makefile("rb") as stream:
        call = stream.read(LONGEST_CALL)
    connection.settimeout(ANSWER_WITHIN_S)
    connection.sendall(msgspec.msgpack.encode(_explained(lambda: _perform(call, store))))


def _perform(encoded: bytes, store: Store) -> _Answer:
    call: _List | _Read = msgspec.msgpack.decode(encoded, type=_List | _Read)
    if call.path and {"", ".", ".."} & set(call.path.split("/")):
        raise StoreRefusedError(f"{call.path!r} is not a path inside {store.location}.")
    if isinstance(call, _Read):
        if not call.path:
            raise FileNotFoundError
        return _Answer(data=bytes(store.read(call.path, call.start, call.length)))
    listing = store.list(_any_path, folder=call.path, deep=call.deep)
    return _Answer(entries=listing.entries, problems=listing.problems, requests=listing.requests)


def _explained(perform: Callable[[], _Answer]) -> _Answer:
    try:
        return perform()
    except FileNotFoundError:
        return _Answer(failure="missing", message="The file is gone.")
    except StoreRefusedError as error:
        return _Answer(failure="refused", message=str(error))
    except (StepsightError, msgspec.DecodeError, OverflowError) as error:
        return _Answer(failure="unavailable", message=str(error))


def _any_path(path: str) -> bool:
    return True
