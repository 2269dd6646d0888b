"""The `*.xplane.pb` traces of TensorFlow and JAX."""

from stepsight.model.notes import XPLANE
from stepsight.model.trace import Trace
from stepsight.storage.store import Entry, Store
from stepsight.traces.trace_format import Match, Peek, Progress, TraceFormat


class XPlane(TraceFormat):
    suffixes = (XPLANE,)
    has_session_folders = True

    def recognise(self, name: str, head: bytes) -> Match:
        return Match.POSSIBLE

    def read(self, data: memoryview, host: str, progress: Progress, *, whole: bool) -> Trace:
        from stepsight.traces.formats.xplane.reader import read_xplane

        return read_xplane(data, host, progress, whole=whole)

    def peek(self, store: Store, entry: Entry, host: str) -> Peek:
        from stepsight.traces.formats.xplane.peeking import peek_xplane

        return peek_xplane(store, entry, host)

    def host_in(self, stem: str) -> str:
        return stem

    def is_copy(self, name: str) -> bool:
        """JAX writes each capture a second time as JSON."""
        return name.endswith(".trace.json.gz") and not name.endswith(".pt.trace.json.gz")


FORMAT = XPlane()
