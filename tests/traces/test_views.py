"""The zoom index, sums and exports."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from made_traces import event, kineto, span, stepsight_command, torch_steps, write, xspace

from stepsight.traces.formats.xplane.reader import read_xplane
from stepsight.traces.views.totals import flame_graph, totals_by_name
from stepsight.traces.views.zoom import NARROW_PX, ZoomIndex


def trace_of(events):
    return read_xplane(memoryview(xspace({"/host:CPU": {"python": events}})), "vm", lambda _: None)


@settings(derandomize=True, database=None, deadline=None)
@given(
    st.lists(st.tuples(st.integers(0, 400), st.sampled_from([0, 0, 1, 1, 2, 30, 200])), min_size=1, max_size=120),
    st.integers(-20, 400),
    st.integers(1, 500),
    st.integers(1, 40),
)
def test_a_view_holds_every_span_once_and_wide_ones_alone(spans, start_ms, width_ms, pixels):
    trace = trace_of([event("a", *one) for one in spans])
    index, start, end = ZoomIndex(trace), start_ms * 10**9, (start_ms + width_ms) * 10**9
    shown = 0
    for lane in index.lanes[0]:
        blocks = index.blocks(lane, start, end, pixels)
        assert len(blocks.event) <= 2 * pixels + 4
        for first, count, low, high in zip(blocks.event, blocks.count, blocks.start, blocks.end, strict=True):
            members = lane.events[lane.events.tolist().index(first) :][:count]
            assert (low, high) == (trace.start[members].min(), trace.end[members].max())
            assert count == 1 or trace.lengths(members).max() < NARROW_PX * (end - start) / pixels
            shown += np.count_nonzero(trace.end[members] > start)
    assert shown == np.count_nonzero((trace.start <= end) & (trace.end > start))


NESTED = [event("step", 0, 10), event("op", 1, 4), event("op", 2, 1), event("copy", 6, 2), event("op", 20, 5)]


def test_self_and_total_times():
    trace = trace_of(NESTED)
    totals = {row.name: (row.calls, row.self_ms, row.total_ms) for row in totals_by_name(trace, np.arange(5))}
    assert totals == {"op": (3, 9, 9), "step": (1, 4, 10), "copy": (1, 2, 2)}
    clipped = totals_by_name(trace, np.arange(2), (0, 2 * 10**9))
    assert {(row.name, row.self_ms, row.total_ms) for row in clipped} == {("step", 1, 2), ("op", 1, 1)}


def test_the_flame_graph_sums_by_call_path():
    def outline(frame):
        return frame.name, frame.ms, [outline(child) for child in frame.children]

    step = ("step", 10, [("op", 4, [("op", 1, [])]), ("copy", 2, [])])
    assert outline(flame_graph(trace_of(NESTED), np.arange(5))) == ("all", 15, [step, ("op", 5, [])])


def test_the_chrome_trace_has_every_span_nested_and_on_one_clock(tmp_path):
    lines = {
        "/host:CPU": {"python": [event('a"', 0, 10, _p=1), event("overlaps", 5, 10)], "pool": [event("b", 3, 1, _c=1)]}
    }
    for host, began in (("first", 0), ("second", 0.5)):
        write(tmp_path / f"plugins/profile/then/{host}.xplane.pb", xspace(lines, host, began))
    assert stepsight_command("diagnose", tmp_path, "--chrome-trace", tmp_path / "out.json").returncode == 0
    events = json.loads((tmp_path / "out.json").read_text())["traceEvents"]
    assert sorted(one["ph"] for one in events if one["pid"] == 1) == sorted("MMMXXbesf")
    first, second = (one for one in events if one["name"] == 'a"')
    assert (second["ts"] - first["ts"], first["dur"]) == (500_000, 10_000)


@pytest.mark.parametrize("flag", ["--html", "--chrome-trace"])
def test_an_export_never_overwrites_the_profile(tmp_path, flag):
    data = kineto(torch_steps([9] * 3, lambda start, _: [span("cpu_op", "aten::mm", start, 9)]))
    trace = write(tmp_path / "trace.json", data)
    for target, cause in ((trace, "the profile itself"), (tmp_path / "absent/out", "Cannot write")):
        done = stepsight_command("diagnose", trace, flag, target)
        assert (done.returncode, cause in done.stderr, trace.read_bytes()) == (2, True, data)
