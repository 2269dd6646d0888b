import gzip
import json

import pytest
from made_traces import event, kineto, span, stepsight_command, torch_steps, write, xspace

import stepsight
from stepsight.traces import limits
from stepsight.traces.formats.kineto.reader import read_kineto

GOOD = kineto(torch_steps([10, 10, 10]))
XPLANE = xspace({"/host:CPU": {"python": [event("train", 10 * step, 9, step_num=step) for step in range(50)]}})


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("a.xplane.pb", b"", "is empty"),
        ("a.xplane.pb", XPLANE[:300], "is cut off"),
        ("a.xplane.pb", XPLANE[:100] + b"\xff" * 40 + XPLANE[140:], "is damaged at byte"),
        ("a.xplane.pb", b"\x89PNG\r\n\x1a\n" * 9, "is not an XSpace profile"),
        ("a.xplane.pb", b"\nsome text that begins with a new line", "is not an XSpace profile"),
        ("a.xplane.pb", xspace({"/host:CPU": {}}), "holds no events"),
        ("a.xplane.pb", xspace({"/host:CPU": {"python": [event("late", 9e9, 1)]}}), "30 days"),
        ("a.pt.trace.json", b"", "is empty"),
        ("a.pt.trace.json", GOOD[:-40], "is cut off"),
        ("a.pt.trace.json", GOOD.replace(b'"dur":', b'"dur"', 1), "is damaged"),
        ("a.pt.trace.json", b"<html>", "it is not JSON"),
        ("a.pt.trace.json", b'{"learning_rate": 1}', "has no traceEvents"),
        ("a.pt.trace.json", kineto([]), "holds no events"),
        ("a.pt.trace.json", kineto([span("user_annotation", "ProfilerStep#6", 0, 0.05)]), "holds no work"),
        ("a.pt.trace.json", kineto([1, 2]), "not a PyTorch trace"),
        ("a.pt.trace.json", kineto([span("v8", "Script", 0, 1)]), "not one from PyTorch"),
        ("a.pt.trace.json", b'{"traceEvents": [' + b"[" * 10**5 + b"]" * 10**5 + b"]}", "is damaged"),
        ("a.pt.trace.json.gz", gzip.compress(GOOD)[:-30], "is cut off"),
        ("a.pt.trace.json.gz", gzip.compress(GOOD)[:-8] + b"\0" * 8, "is damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_and_the_others_are_read(tmp_path, name, data, cause):
    write(tmp_path / "good/trace.json", GOOD)
    (tmp_path / name).write_bytes(data)
    report = stepsight.diagnose(tmp_path)
    assert [profile.run for profile in report.profiles] == ["good"]
    (problem,) = report.problems
    assert problem.path == name
    assert cause in problem.message
    with pytest.raises(stepsight.StepsightError, match=cause):
        stepsight.diagnose(tmp_path / name)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("times", [[(0, 1), (1e308, 1e308)], [(-1e308, 1), (1e308, 1)], [(1e308, 1), (1.7e308, 1e308)]])
def test_times_near_the_largest_float_are_refused_without_a_warning(tmp_path, times):
    events = [{"ph": "X", "cat": "cpu_op", "name": "aten::mm", "ts": start, "dur": length} for start, length in times]
    with pytest.raises(stepsight.StepsightError, match="30 days apart"):
        stepsight.diagnose(write(tmp_path / "trace.json", kineto(events)))


def test_the_limit_holds_after_decompression(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_BYTES", len(GOOD) - 1)
    with pytest.raises(stepsight.StepsightError, match="the limit for one trace"):
        stepsight.diagnose(write(tmp_path / "a.pt.trace.json.gz", GOOD))


def test_names_that_kineto_left_unescaped_are_read(tmp_path):
    data = GOOD.replace(b"aten::mm", b"aten::mm C:\\Users\x01\xff")
    assert stepsight.diagnose(write(tmp_path / "trace.json", data)).profiles[0].ops[0].name.startswith("aten::mm C:")


def test_arguments_that_are_not_an_object_give_no_details():
    trace = read_kineto(memoryview(GOOD.replace(b'"args": {}', b'"args": "null"')), "vm", lambda _done: None)
    assert trace.details(0) == {"category": "user_annotation"}


def test_half_a_surrogate_pair_is_read_as_text(tmp_path):
    data = GOOD.replace(b"aten::mm", rb"aten::mm \ud83d\ude00 \ud800").replace(b'"tid": 1', rb'"tid": "\udc00"')
    assert stepsight.diagnose(write(tmp_path / "trace.json", data)).profiles[0].ops[0].name == "aten::mm 😀 /ud800"


@pytest.mark.parametrize(
    "notes",
    [
        b"{",
        b'{"format": 99}',
        b'{"format": 1, "stages": [{"kind": "Map", "inputs": [0]}]}',
        b'{"format": 1, "stages": [{"kind": "Map", "parallelism": %d}]}' % 10**400,
        b'{"format": 1, "steps": -1}',
        b'{"format": 1, "warmup_fetch_ms": [1e308, 0]}',
        b'{"format": 1, "plain_body_ms": -1}',
    ],
    ids=range(7),
)
def test_a_trace_with_damaged_notes_is_still_read(tmp_path, notes):
    write(tmp_path / "trace.json", GOOD)
    write(tmp_path / "trace.json.stepsight.json", notes)
    report = stepsight.diagnose(tmp_path)
    assert report.profiles[0].steps == 3
    assert [problem.path for problem in report.problems] == ["trace.json.stepsight.json"]


def test_notes_of_format_1_open(tmp_path):
    """Notes as the first release wrote them. This test must pass unchanged in every later release."""
    write(tmp_path / "trace.json", GOOD)
    loader = {"kind": "DataLoader", "function": "Photos", "source": "train.py:7", "parallelism": 2}
    notes = {"format": 1, "steps": 2, "stages": [loader], "warmup_fetch_ms": [3000.0, 0.1], "batches_per_epoch": 100}
    write(tmp_path / "trace.json.stepsight.json", json.dumps(notes).encode())
    report = stepsight.diagnose(tmp_path)
    assert (report.profiles[0].steps, report.profiles[0].pipeline[0].source) == (2, "train.py:7")
    assert [(found.rule, round(found.max_saving_ms)) for found in report.findings] == [("buffer-fill", 30)]


@pytest.mark.parametrize(("path", "cause"), [("absent", "does not exist"), (".", "No profile under")])
def test_nothing_readable_is_status_2(tmp_path, path, cause):
    write(tmp_path / "config.json", b'{"lr": 1}')
    done = stepsight_command("diagnose", path, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr
    assert "Traceback" not in done.stderr
