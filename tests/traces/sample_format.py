"""A made-up trace format: a header line with the rank and start time, then a role, name, start and end per line."""

import numpy as np

from stepsight.model.trace import PS_PER_MS, Role, Trace, Track
from stepsight.traces import columns
from stepsight.traces.compression import read_head
from stepsight.traces.limits import UnreadableError
from stepsight.traces.trace_format import Match, Peek, TraceFormat


class Spans(TraceFormat):
    # PyTorch's traces end in .json too, so there the content has to decide.
    suffixes = (".spans", ".spans.gz", ".json")

    def recognise(self, name, head):
        return Match.CERTAIN if head.startswith(b"SPANS ") else Match.NO

    def peek(self, store, entry, host):
        _, rank, began, *_ = read_head(store, entry, 100).split()
        return Peek(host, rank=int(rank), began=float(began))

    def read(self, data, host, progress, *, whole):
        lines = [line.split() for line in str(data, "ascii").splitlines()[1:]]
        if not lines:
            raise UnreadableError("has no spans.")
        roles, names, *times = zip(*lines, strict=True)
        (start, end), offsets, numbers = (
            np.array(times, np.int64) * PS_PER_MS,
            np.array([0, len(lines)]),
            columns.StringTable(),
        )
        return Trace(
            host=host,
            framework="pytorch",
            epoch_ns=None,
            duration=int(end.max()),
            tracks=[Track("main", "host")],
            track_offsets=offsets,
            name=np.array([numbers.number(name) for name in names], np.int32),
            names=numbers.texts,
            start=start,
            end=end,
            role=np.array([Role[role] for role in roles], np.uint8),
            parent=columns.parents(start, end, offsets),
            details=lambda _event: {},
            step_numbers={event: event // 3 for event, role in enumerate(roles) if role == "STEP"},
        )


FORMAT = Spans()
