import pytest
from made_traces import kineto, torch_steps, write

from stepsight import StepsightError
from stepsight.board.api.trace_cache import CaptureQuery, TraceCache
from stepsight.board.settings import MountSettings, Settings
from stepsight.board.state import Dashboard

TRACE = kineto(torch_steps([10] * 300))


def cache_of(folder, budget):
    for run in "abcdefgh":
        write(folder / run / "trace.json", TRACE)
    return TraceCache(Dashboard(Settings(mounts=[MountSettings(str(folder))], memory_budget=budget)))


def test_traces_are_evicted_under_the_budget_least_recent_first(tmp_path):
    cache = cache_of(tmp_path, 16 * len(TRACE))
    first = {}
    for run in "abacadaeafagah":
        first.setdefault(run, cache.open(CaptureQuery(run=run, capture="trace")))
        assert 0 < cache.open_bytes() <= 8 * len(TRACE)
    assert cache.open(CaptureQuery(run="a", capture="trace")) is first["a"]
    assert cache.open(CaptureQuery(run="b", capture="trace")) is not first["b"]


def test_a_trace_that_cannot_fit_is_refused(tmp_path):
    with pytest.raises(StepsightError, match="too large for this dashboard's memory"):
        cache_of(tmp_path, len(TRACE)).open(CaptureQuery(run="a", capture="trace"))


def test_a_compressed_trace_counts_at_its_full_size(tmp_path):
    write(tmp_path / "packed/trace.json.gz", TRACE)
    with pytest.raises(StepsightError, match="too large for this dashboard's memory"):
        cache_of(tmp_path, len(TRACE)).open(CaptureQuery(run="packed", capture="trace"))


def test_the_dashboard_survives_a_trace_that_shrinks_and_is_deleted(tmp_path, serve):
    path = write(tmp_path / "trace.json", TRACE)
    board = serve("--logdir", tmp_path, "--reload_interval", "0")
    assert len(board.get("_api/profile/captures")["captures"]) == 1
    for change, cause in ((lambda: path.write_bytes(TRACE[:99]), "shrank"), (path.unlink, "is gone")):
        change()
        assert cause in board.get("_api/profile/summary", run=".", capture="trace")["problems"][0]
        assert cause.encode() in board.request("_api/profile/timeline?run=.&capture=trace&host=0").body
    path.write_bytes(TRACE)
    assert board.get("_api/profile/summary", run=".", capture="trace")["profile"]["steps"] == 300
