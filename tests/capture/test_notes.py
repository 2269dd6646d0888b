"""The notes that a capture leaves beside its trace: those of earlier releases, and damaged ones."""

import json

import pytest
from made_traces import kineto, span, torch_steps, write

import stepsight

TRACE = "host_1.1.pt.trace.json"
STAGES = [{"kind": "DataLoader", "function": "Rows", "source": "train.py:7", "parallelism": 2}]


def diagnosed(folder, notes, *spans):
    """Five steps of 20 ms, fed by a DataLoader with workers."""

    def body(start, length):
        fetch = span("user_annotation", "enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__", start, 0.1)
        return [fetch, span("cpu_op", "aten::mm", start + 0.1, length - 0.1)]

    write(folder / TRACE, kineto([*torch_steps([20] * 5, body), *spans]))
    write(folder / f"{TRACE}.stepsight.json", json.dumps({"steps": 5, "stages": STAGES} | notes).encode())
    return stepsight.diagnose(folder)


def test_format_1_reads_the_loaders_pace_from_a_spans_name(tmp_path):
    old = diagnosed(
        tmp_path / "old", {"format": 1}, span("user_annotation", "Stepsight loader pace 200.500", 101, 0.01)
    )
    new = diagnosed(tmp_path / "new", {"format": 2, "loader_pace_ms": 200.5})
    assert [(finding.rule, finding.max_saving_ms) for finding in old.findings] == [("buffer-fill", 180.5)]
    assert (old.findings, old.problems) == (new.findings, [])


@pytest.mark.parametrize(("version", "pace"), [(1, "nan"), (1, "-200.000"), (1, "1e99"), (2, "200.000")])
def test_any_other_such_span_is_ignored(tmp_path, version, pace):
    report = diagnosed(
        tmp_path, {"format": version}, span("user_annotation", f"Stepsight loader pace {pace}", 101, 0.01)
    )
    assert (report.findings, report.problems) == ([], [])


@pytest.mark.parametrize("pace_ms", [-1, 1e300])
def test_an_impossible_pace_is_refused(tmp_path, pace_ms):
    report = diagnosed(tmp_path, {"format": 2, "loader_pace_ms": pace_ms})
    (problem,) = report.problems
    assert "it holds an impossible number" in str(problem)
    assert (report.profiles[0].steps, report.findings) == (5, [])
