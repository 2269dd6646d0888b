"""Writes traces in the Trace Event Format, which Perfetto and chrome://tracing open.

It has every span, its links and the memory curves, but not each event's details.
"""

import json
from collections.abc import Iterable, Iterator
from itertools import islice, pairwise

from stepsight.model.trace import Trace
from stepsight.traces.labels import track_labels

PIECE_EVENTS = 20_000
# Hosts are read one at a time, so the first one sets time zero. This margin is for hosts that began earlier.
LEAD_NS = 60 * 10**9


def chrome_trace(traces: Iterable[Trace]) -> Iterator[str]:
    """Yields the JSON in pieces. Each host is a process, and all share one time axis."""
    yield '{"displayTimeUnit":"ns","traceEvents":['
    origin_ns, separator = None, "\n"
    for process, trace in enumerate(traces, 1):
        if origin_ns is None and trace.epoch_ns is not None:
            origin_ns = trace.epoch_ns - LEAD_NS
        offset_ns = trace.epoch_ns - origin_ns if trace.epoch_ns is not None and origin_ns is not None else LEAD_NS
        events = _events(trace, process, offset_ns)
        while piece := list(islice(events, PIECE_EVENTS)):
            yield separator + ",\n".join(piece)
            separator = ",\n"
    yield "\n]}\n"


def _events(trace: Trace, process: int, offset_ns: int) -> Iterator[str]:
    def at(time_ns: int, thread: int) -> str:
        return f'"pid":{process},"tid":{process * 100_000 + thread},"ts":{(time_ns + offset_ns) / 1000:.3f}'

    def naming(what: str, name: str, thread: int) -> str:
        return f'{{"ph":"M","name":"{what}_name",{at(0, thread)},"args":{{"name":{json.dumps(name)}}}}}'

    yield naming("process", trace.host, 0)
    names = [json.dumps(name) for name in trace.names]
    bounds = pairwise(trace.track_offsets.tolist())
    for thread, (label, (first, last)) in enumerate(zip(track_labels(trace), bounds, strict=True), 1):
        yield naming("thread", label, thread)
        open_ends: list[int] = []
        starts, ends = trace.start[first:last] // 1000, trace.end[first:last] // 1000
        for event, (start, end, name) in enumerate(
            zip(starts.data, ends.data, trace.name[first:last].data, strict=True), first
        ):
            while open_ends and open_ends[-1] <= start:
                open_ends.pop()
            if open_ends and open_ends[-1] < end:
                # A thread's spans must nest, so one that only overlaps another goes on a track of its own.
                common = f'"cat":"overlapping","name":{names[name]},"id2":{{"local":"{event:#x}"}}'
                yield f'{{"ph":"b",{common},{at(start, thread)}}},{{"ph":"e",{common},{at(end, thread)}}}'
                continue
            open_ends.append(end)
            step = f',"args":{{"step":{trace.step_numbers[event]}}}' if event in trace.step_numbers else ""
            yield f'{{"ph":"X","name":{names[name]},{at(start, thread)},"dur":{(end - start) / 1000:.3f}{step}}}'
    for phase, events in (('"s"', trace.link_from), ('"f","bp":"e"', trace.link_to)):
        positions = zip((trace.start[events] // 1000).tolist(), (trace.track_of(events) + 1).tolist(), strict=True)
        for link, (start, thread) in enumerate(positions, process << 32):
            yield f'{{"ph":{phase},"cat":"link","name":"link","id":{link},{at(start, thread)}}}'
    for curve in trace.memory:
        for time, size in zip((curve.times // 1000).tolist(), curve.bytes_in_use.tolist(), strict=True):
            yield f'{{"ph":"C","name":{json.dumps(curve.name)},{at(time, 0)},"args":{{"bytes":{size}}}}}'
