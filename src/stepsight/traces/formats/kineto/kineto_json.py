"""Splits and decodes the JSON of a PyTorch trace. `kineto_roles.py` interprets the events."""

import json
import re
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np

from stepsight.model.trace import Times
from stepsight.traces import limits
from stepsight.traces.limits import UnreadableError
from stepsight.wire.json_items import separators

# Decoded events take ten times their text, so only this much is decoded at once.
CHUNK_BYTES = 2**20
KEY = re.compile(rb'\s*"(\w+)"\s*:\s*')
# Matches a valid escape, or else a stray backslash. Half a surrogate pair counts as stray, since it cannot be printed.
ESCAPE = re.compile(
    rb'(?i:(\\ud[89ab][\da-f]{2}\\ud[c-f][\da-f]{2}))|(\\["\\/bfnrt]|\\u(?![dD][89a-fA-F])[\da-fA-F]{4})|\\'
)


class Arguments(msgspec.Struct, gc=False):
    correlation: Any = None
    name: Any = None
    change: Any = msgspec.field(default=None, name="Bytes")
    total: Any = msgspec.field(default=None, name="Total Allocated")
    device_type: Any = msgspec.field(default=None, name="Device Type")
    device_id: Any = msgspec.field(default=None, name="Device Id")


class Event(msgspec.Struct, gc=False):
    ph: str = ""
    cat: str = ""
    name: str = ""
    pid: int | str = 0
    tid: int | str = 0
    ts: float = 0.0
    dur: float = 0.0
    args: Arguments | None = None


_DECODER = msgspec.json.Decoder(list[Event], strict=False)


def scan_structure(data: memoryview) -> tuple[dict[str, Any], Times]:
    """Returns the small top-level members, and the offsets of the commas between the events."""
    opening = re.match(rb"(?:\xef\xbb\xbf)?\s*([\[{])", bytes(data[:4096]))
    if not opening:
        raise UnreadableError("is not a PyTorch trace: it is not JSON.")
    members = _separators(data, opening.start(1))
    if opening[1] == b"[":
        return {}, members
    header, commas = {}, None
    for key, start, end in _members(data, members):
        if key == "traceEvents" and data[start] == ord("["):
            commas = _separators(data, start)
        elif key in ("distributedInfo", "baseTimeNanoseconds") and end - start <= limits.MAX_EVENT_BYTES:
            header[key] = _decode_leniently(bytes(data[start:end]), start)
    if commas is None:
        raise UnreadableError("is not a PyTorch trace: it has no traceEvents.")
    return header, commas


def chunks(data: memoryview, commas: Times) -> Iterator[tuple[int, list[Event]]]:
    """Yields the events in chunks, each with the index of its first event."""
    first = 0
    while first < len(commas) - 1:
        last = min(int(np.searchsorted(commas, commas[first] + CHUNK_BYTES)), len(commas) - 1)
        limits.check_count(int(commas[last] - commas[last - 1]), limits.MAX_EVENT_BYTES, "bytes in one event")
        yield first, _decode(data, int(commas[first]) + 1, int(commas[last]))
        first = last


def details(data: memoryview, commas: Times, index: int) -> dict[str, str]:
    start, end = int(commas[index]) + 1, int(commas[index + 1])
    event = _decode_leniently(bytes(data[start:end]), start)
    arguments = {"category": event.get("cat", "")} | (given if isinstance(given := event.get("args"), dict) else {})
    return {key: value if isinstance(value, str) else json.dumps(value) for key, value in arguments.items()}


def _separators(data: memoryview, opening: int) -> Times:
    most = limits.most_records(len(data))
    found = separators(data, opening, most)
    if found is None:
        raise UnreadableError("is cut off: its JSON never closes.")
    if len(found) > most:
        raise limits.empty_records()
    return found


def _members(data: memoryview, commas: Times) -> Iterator[tuple[str, int, int]]:
    for low, high in zip(commas[:1000].tolist(), commas[1:1001].tolist(), strict=False):
        if key := KEY.match(data, low + 1, high):
            yield key[1].decode(), key.end(), high


def _decode(data: memoryview, start: int, end: int) -> list[Event]:
    text = b"".join((b"[", data[start:end], b"]"))
    try:
        return _DECODER.decode(text)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        pass
    try:
        return msgspec.convert(_decode_leniently(text, start), list[Event], strict=False)
    except msgspec.ValidationError as error:
        cause = str(error).partition(" - at ")[0]
        raise UnreadableError(f"is damaged or not a PyTorch trace: an event after byte {start}: {cause}.") from None


def _decode_leniently(text: bytes, at: int) -> Any:
    """Kineto copies names and paths unescaped, so real traces hold control characters and stray backslashes."""
    repaired = ESCAPE.sub(lambda match: match[0] if match.lastindex else b"/", text)
    try:
        return json.loads(re.sub(r",\s*\]$", "]", repaired.decode(errors="replace")), strict=False)
    except (ValueError, RecursionError) as error:
        raise UnreadableError(f"is damaged: its JSON breaks near byte {at + getattr(error, 'pos', 0)}.") from None
