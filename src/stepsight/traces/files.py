"""One profile file, from its bytes to a Trace."""

import re
import zlib
from collections.abc import Callable

import msgspec

from stepsight.model import notes
from stepsight.model.notes import XPLANE
from stepsight.model.trace import Trace
from stepsight.storage.store import Entry, Store
from stepsight.traces import limits
from stepsight.traces.limits import UnreadableError

GZIP_MAGIC = b"\x1f\x8b"
PIECE = 2**16

Progress = Callable[[float], None]


def base_name(path: str) -> str:
    return path.rpartition("/")[2]


def bare_name(path: str) -> str:
    """Without the endings that say what kind of trace it is."""
    return re.sub(r"\.xplane\.pb$|(\.pt)?(\.trace)?\.json(\.gz)?$", "", base_name(path))


def worker_of(path: str) -> str:
    """The host in a file's name: `worker0.xplane.pb`, or `worker0.1623143089861.pt.trace.json`."""
    bare = bare_name(path) if path.endswith(XPLANE) else re.sub(r"\.\d{10,}$", "", bare_name(path))
    return bare.encode(errors="replace").decode() or "host"


def read_trace(
    store: Store,
    entry: Entry,
    progress: Progress = lambda _: None,
    *,
    whole: bool = True,
    admit: Callable[[int], None] = lambda _size: None,
) -> Trace:
    """Raises UnreadableError, StoreError or FileNotFoundError. Analysis alone does not need it `whole`.

    `admit` is told the trace's size before it is held, again as decompression adds to it, and may refuse it.
    """
    if entry.size == 0:
        raise UnreadableError("is empty.")
    if entry.size > limits.MAX_BYTES:
        raise limits.too_large()
    admit(entry.size)
    try:
        data = store.read(entry.path, 0, entry.size)
        # Cut between two planes, it would pass for a whole profile.
        if len(data) < entry.size:
            raise UnreadableError("shrank while it was being read.")
        if data[:2] == GZIP_MAGIC:
            data = _inflate(data, lambda done: progress(0.3 * done), admit)
        # A file that was named directly may have any name, so its content decides.
        is_json = re.match(rb'(\xef\xbb\xbf)?\s*(\{\s*"|\[\s*\{)', bytes(data[:4096]))
        if entry.path.endswith(XPLANE) or not (is_json or ".json" in base_name(entry.path)):
            from stepsight.traces.formats.xplane.reader import read_xplane

            return read_xplane(data, worker_of(entry.path), progress, whole=whole)
        from stepsight.traces.formats.kineto.reader import read_kineto

        return read_kineto(data, worker_of(entry.path), lambda done: progress(0.3 + 0.7 * done))
    except MemoryError:
        raise limits.out_of_memory() from None


def _inflate(data: memoryview, progress: Progress, admit: Callable[[int], None]) -> memoryview:
    result = bytearray()
    stream = zlib.decompressobj(wbits=31)
    for at in range(0, len(data), PIECE):
        pending = bytes(data[at : at + PIECE])
        while pending and not (stream.eof and pending[0] != GZIP_MAGIC[0]):
            if stream.eof:
                stream = zlib.decompressobj(wbits=31)
            try:
                result += stream.decompress(pending, 128 * PIECE)
            except zlib.error as error:
                raise UnreadableError(f"is damaged: gzip says {str(error).rpartition(': ')[2]}.") from None
            pending = stream.unused_data if stream.eof else stream.unconsumed_tail
            limits.check_expansion(len(result), at + PIECE, len(data))
            admit(len(result))
        progress(at / len(data))
    result += stream.flush()
    if not stream.eof:
        raise UnreadableError("is cut off: its gzip stream ends early.")
    return memoryview(result)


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
    counts = [found.steps, found.batches_per_epoch, found.plain_body_ms, *found.warmup_fetch_ms]
    if any(abs(size or 0) > 2**63 for size in sizes) or not all(0 <= (count or 0) <= 2**63 for count in counts):
        raise UnreadableError("is damaged: it holds an impossible number.")
    # Each stage feeds one other: a dataset that is used twice is listed twice.
    used = [(place, consumer) for consumer, stage in enumerate(found.stages) for place in stage.inputs]
    if len({place for place, _ in used}) < len(used) or any(not 0 <= place < consumer for place, consumer in used):
        raise UnreadableError("is damaged: its stages do not form a pipeline.")
    return found
