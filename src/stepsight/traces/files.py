"""Reads one trace file, or the capture notes beside it."""

from collections.abc import Callable

import msgspec

from stepsight.model import notes
from stepsight.model.trace import Trace
from stepsight.storage.store import Entry, Store
from stepsight.traces import limits
from stepsight.traces.compression import GZIP_MAGIC, decompress
from stepsight.traces.detection import HEAD_BYTES, format_of, host_of
from stepsight.traces.limits import UnreadableError
from stepsight.traces.trace_format import Progress

# The part of the progress bar that decompression gets.
GZIP_SHARE = 0.3


def read_trace(
    store: Store,
    entry: Entry,
    progress: Progress = lambda _: None,
    *,
    whole: bool = True,
    admit: Callable[[int], None] = lambda _size: None,
) -> Trace:
    """Raises UnreadableError, StoreError or FileNotFoundError. Only the timeline needs the `whole` trace.

    `admit` receives the size before the file is read, and again as decompression adds to it. It raises to refuse it.
    """
    if entry.size == 0:
        raise UnreadableError("is empty.")
    if entry.size > limits.MAX_BYTES:
        raise limits.too_large()
    admit(entry.size)
    try:
        data = store.read(entry.path, 0, entry.size)
        # A protobuf file that is cut between two messages would look complete.
        if len(data) < entry.size:
            raise UnreadableError("shrank while it was being read.")
        begun = GZIP_SHARE if data[:2] == GZIP_MAGIC else 0.0
        if begun:
            data = decompress(data, lambda done: progress(begun * done), admit)
        chosen = format_of(entry.path, lambda: bytes(data[:HEAD_BYTES]))
        return chosen.read(data, host_of(entry.path), lambda done: progress(begun + (1 - begun) * done), whole=whole)
    except MemoryError:
        raise limits.out_of_memory() from None


def read_notes(store: Store, entry: Entry) -> notes.CaptureNotes:
    if entry.size > limits.MAX_NOTES_BYTES:
        raise UnreadableError(f"is over {limits.MAX_NOTES_BYTES // 2**20} MiB, the limit for a capture's notes.")
    try:
        found = msgspec.json.decode(store.read(entry.path, 0, entry.size), type=notes.CaptureNotes)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise UnreadableError(f"is damaged: {error}.") from None
    if found.format > notes.FORMAT:
        raise UnreadableError(f"has format {found.format}, from a newer Stepsight.")
    if len(found.stages) > notes.MAX_STAGES:
        raise UnreadableError(f"lists more than {notes.MAX_STAGES} stages.")
    sizes = [size for stage in found.stages for size in (stage.parallelism, stage.buffer_size, stage.elements)]
    counts = [found.steps, found.batches_per_epoch, found.plain_body_ms, found.loader_pace_ms, *found.warmup_fetch_ms]
    if any(abs(size or 0) > 2**63 for size in sizes) or not all(0 <= (count or 0) <= 2**63 for count in counts):
        raise UnreadableError("is damaged: it holds an impossible number.")
    # Each stage feeds one other: a dataset that is used twice is listed twice.
    used = [(index, consumer) for consumer, stage in enumerate(found.stages) for index in stage.inputs]
    if len({index for index, _ in used}) < len(used) or any(not 0 <= index < consumer for index, consumer in used):
        raise UnreadableError("is damaged: its stages do not form a pipeline.")
    return found
