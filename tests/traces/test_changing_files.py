"""A profile that shrinks or vanishes between being listed and being read, or while it is open."""

import os

import pytest
from made_traces import event, kineto, torch_steps, write, xplane_pb2, xspace

from stepsight.report.captures import open_source
from stepsight.report.diagnosis import report_on
from stepsight.traces.files import read_trace

XPLANE = xspace({"/host:CPU": {"python": [event("train", 10 * at, 9, step_num=at) for at in range(500)]}})
FILES = {"vm.xplane.pb": XPLANE, "vm.pt.trace.json": kineto(torch_steps([10] * 99))}
FIRST_PLANE = xplane_pb2.XSpace(planes=xplane_pb2.XSpace.FromString(XPLANE).planes[:1]).ByteSize()


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (os.unlink, "is gone"),
        (lambda path: os.truncate(path, 0), "shrank"),
        (lambda p: os.truncate(p, FIRST_PLANE), "shrank"),
    ],
    ids=["vanishes", "is emptied", "ends after a whole plane"],
)
def test_a_changed_file_is_reported_and_the_others_are_read(tmp_path, name, change, cause):
    write(tmp_path / "good/vm.xplane.pb", XPLANE)
    path = write(tmp_path / name, FILES[name])
    source = open_source(tmp_path)
    change(path)
    report = report_on(source)
    assert [profile.run for profile in report.profiles] == ["good"]
    assert [(problem.path, cause in problem.message) for problem in report.problems] == [(name, True)]


@pytest.mark.parametrize("name", FILES)
def test_a_loaded_trace_no_longer_needs_its_file(tmp_path, name):
    """A memory map would end the process here."""
    path = write(tmp_path / name, FILES[name])
    source = open_source(tmp_path)
    trace = read_trace(source.store, source.captures[0].files[0].trace, lambda _done: os.truncate(path, 0))
    assert trace.details(len(trace.start) - 1) in ({"step_num": "499"}, {"category": "cpu_op"})
