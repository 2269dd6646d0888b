"""The Run page's routes, the Profile page's use of the run's clock, and the HTML report of a whole run."""

import json
import re
import time
from dataclasses import asdict

import pytest
from board.launching import STEPSIGHT, running
from board.made_records import (
    COMPUTING,
    HOSTILE,
    JOB,
    SAVING,
    STARTUP,
    WAITING,
    record,
    save,
    save_with_trace,
    write_sample_runs,
)
from made_traces import kineto, span, torch_steps, write

import stepsight
from stepsight.board.api import profile, record_cache, whole_run
from stepsight.board.api.record_cache import JobQuery, RecordCache
from stepsight.board.api.trace_cache import CaptureQuery
from stepsight.board.settings import MountSettings, Settings
from stepsight.board.state import Dashboard
from stepsight.hub.server.proxy import DATA_TYPES
from stepsight.model.finding import Finding
from stepsight.model.rule import Rule, discover_rules
from stepsight.model.run_record import Interval, RecordedTrace, ResourceUse
from stepsight.report import rules
from stepsight.report.captures import open_source
from stepsight.report.diagnosis import report_on
from stepsight.report.difference import diff_paths
from stepsight.report.html import html_report
from stepsight.report.wording import change_sentence

SLOW = {"run": "slow", "job": JOB}


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    return write_sample_runs(tmp_path_factory.mktemp("runs"))


@pytest.fixture(scope="module")
def server(logs):
    with running(*STEPSIGHT, "--port=0", "--path_prefix=/behind/a/proxy", "--logdir", logs) as dashboard:
        yield dashboard


@pytest.fixture
def board_of(monkeypatch):
    """A dashboard without a server, which searches its folder anew for each request."""
    monkeypatch.setattr(record_cache, "DISK_SEARCH_S", 0)
    monkeypatch.setattr(record_cache, "SEARCH_SHARE", float("inf"))
    return lambda folder, name="", **more: Dashboard(Settings(mounts=[MountSettings(str(folder), name=name)], **more))


def as_json(value):
    return json.loads(json.dumps(value, default=asdict))


def seconds_by_line(costs):
    return {line["source"]: line["seconds"] for line in costs["lines"]}


def test_the_summary_is_that_of_diagnose(server, logs):
    report = stepsight.diagnose(logs)
    assert len(report.runs) == 3
    for run in report.runs:
        summary = server.get("_api/run/summary", run=run.run, job=run.job)
        assert summary["run"] == as_json(run)
        assert summary["findings"] == as_json([one for one in report.findings if one.job == run.job])


def test_lines_and_flame_graph_follow_the_range_and_the_phase(server):
    training = server.get("_api/run/range", **SLOW)
    assert seconds_by_line(training) == {"data.py:7": 8, "train.py:12": 4.4, "train.py:15": 3.6}
    assert (training["seconds"], training["steps"], training["flame"]["ms"]) == (16, 160, 16_000)
    # Half a second of waiting, and one and a half of saving.
    part = server.get("_api/run/range", **SLOW, start=13.5, end=15.5)
    assert seconds_by_line(part) == {"train.py:15": 0.9, "train.py:12": 0.7, "data.py:7": 0.4}
    node, path = server.get("_api/run/range", **SLOW, start=13.5, end=15.5, phase="step")["flame"], []
    while node["children"]:
        (node,) = node["children"]
        path.append((node["kind"], node["name"], node["ms"]))
    assert path == [
        ("phase", "step", 700),
        ("user", "train.py:40  main()", 700),
        ("user", "train.py:12  loss.backward()", 700),
        ("library", "Tensor.backward", 700),
    ]
    assert seconds_by_line(server.get("_api/run/range", **SLOW, phase="startup")) == {"train.py:2": 4}
    assert server.get("_api/run/range", **SLOW, start=90, end=99)["flame"]["children"] == []


def test_a_process_has_its_curves_stages_and_traces(server):
    process = server.get("_api/run/process", **SLOW)
    values = {one["title"]: {point[2] for point in one["curves"][0]["points"]} for one in process["charts"]}
    assert values == {
        "Step time": {100},
        "Throughput": {320},
        "CPU": {1.5},
        "Memory": {500e6},
        "Disk": {1e6},
        "GPU use": {70},
    }
    assert [(one["name"], one["wait_ms"]) for one in process["stages"]] == [("decode", 50), ("collate", 0)]
    assert [(one["run"], one["capture"], one["start_s"]) for one in process["traces"]] == [("slow", "trace", 6)]
    ranks = {"run": "ranks", "job": "2026_01_01_00_00_00_0002"}
    assert server.get("_api/run/process", **ranks)["name"] == "rank1"
    assert seconds_by_line(server.get("_api/run/range", **ranks, rank="rank0")) == {"train.py:12": 10}


@pytest.mark.parametrize(
    ("query", "status"),
    [
        ("run=slow&job=other", 404),
        (f"run=fixed&job={JOB}", 404),
        (f"run=slow&job={JOB}&rank=rank9", 404),
        (f"run=slow&job={JOB}&start=3", 400),
        (f"run=slow&job={JOB}&start=3&end=2", 400),
        (f"run=slow&job={JOB}&start=nan&end=2", 400),
        (f"run=slow&job={JOB}&phase=lunch", 400),
    ],
)
def test_bad_requests_are_refused(server, query, status):
    assert server.request(f"_api/run/range?{query}").status == status


def test_a_record_is_read_only_when_it_is_needed_and_has_changed(tmp_path, board_of, monkeypatch):
    write_sample_runs(tmp_path)
    board, read = board_of(tmp_path), []
    store = board.mounts[0].store
    original = store.read
    monkeypatch.setattr(store, "read", lambda path, *place: (read.append(path), original(path, *place))[1])

    def records_read():
        folders = [path.partition("/")[0] for path in read if path.endswith(".stepsight-run")]
        read.clear()
        return sorted(folders)

    assert whole_run.present(board)["present"]
    assert records_read() == []
    profile.summary(board, CaptureQuery(run="fixed", capture="trace"))
    assert records_read() == ["fixed"]
    before = whole_run.listing(board)["runs"]
    whole_run.summary(board, JobQuery(**SLOW))
    assert (records_read(), whole_run.listing(board)["runs"]) == (["ranks", "ranks", "slow"], before)
    save(tmp_path / "slow", record(STARTUP + SAVING))
    assert [new["run"] for new in whole_run.listing(board)["runs"] if new not in before] == ["slow"]
    assert whole_run.summary(board, JobQuery(**SLOW))["run"].steps == 60
    assert records_read() == ["slow"]


def test_runs_beyond_the_memory_budget_still_open(logs, board_of):
    board = board_of(logs, memory_budget=1000)
    for listed in whole_run.listing(board)["runs"] * 2:
        cache = board.service(RecordCache)
        assert cache.open(cache.find(JobQuery(run=listed["run"], job=listed["job"]))).lead.steps >= 100


def test_states_and_damage_are_listed(tmp_path, board_of):
    for state in ("running", "failed", "killed", "finished"):
        save(tmp_path / state, record(WAITING, state=state), age_s=0 if state == "running" else 900)
    save(tmp_path / "silent", record(WAITING, state="running"), age_s=900)
    for rank in (0, 1):
        save(tmp_path / "half", record(WAITING, state="running", rank=rank), age_s=900 * rank)
    save(tmp_path / "cut", record(WAITING)).write_text('{"format": 1, "job"')
    board = board_of(tmp_path)
    listing = whole_run.listing(board)
    assert {one["run"]: (one["state"], list(one["silentS"])) for one in listing["runs"]} == {
        **{state: (state, []) for state in ("running", "failed", "killed", "finished")},
        "silent": ("silent", ["node"]),
        "half": ("running", ["rank1"]),
    }
    (problem,) = listing["problems"]
    assert re.match(r"cut/stepsight/.*\.stepsight-run is damaged", problem)
    # A writer whose clock is behind is alive all the same.
    save(tmp_path / "silent", record(WAITING * 2, state="running"), age_s=800)
    assert "silent" not in [one["state"] for one in whole_run.listing(board)["runs"]]


@pytest.mark.parametrize(
    ("inside", "name", "run"), [("", "exp", "exp/a"), ("a", "", "."), (f"a/stepsight/{JOB}", "", ".")]
)
def test_a_run_opens_under_any_name_of_its_folder(tmp_path, board_of, inside, name, run):
    save_with_trace(tmp_path / "a", WAITING, 5)
    board = board_of(tmp_path / inside, name)
    assert [one["run"] for one in whole_run.listing(board)["runs"]] == [run]
    assert whole_run.summary(board, JobQuery(run=run, job=JOB))["run"].run == run
    assert "input-wait" in whole_run.report(board, JobQuery(run=run, job=JOB)).body.decode()


@pytest.mark.parametrize(
    "made",
    [
        record([]),
        record(STARTUP, state="running"),
        record(WAITING, steps_per_second=0),
        record([], intervals=[Interval(0, 0, 3, {"step": 0}, ResourceUse(), stacks=[("step", 3, 0)])]),
        record(
            [],
            intervals=[
                Interval(1e18, 1e18, 1e18, {"host": 1e18}, ResourceUse(1e18, gpu_percent=1e18), overhead_s=1e18)
            ],
        ),
        record([], intervals=[Interval(1, 1e-300, 1e-300, {"gc": 1}, ResourceUse(1e-300), stacks=[("step", 3, 5)])]),
    ],
)
def test_records_with_little_or_nonsense_in_them_are_shown(tmp_path, board_of, made):
    save(tmp_path, made)
    board = board_of(tmp_path)
    query = whole_run.RangeQuery(run=".", job=JOB)
    for route in (whole_run.summary, whole_run.process, whole_run.costs):
        json.dumps(route(board, query), allow_nan=False, default=str)
    assert b"<h1>" in whole_run.report(board, query).body


def test_the_profile_page_never_headlines_a_trace_that_the_clock_contradicts(server, logs):
    summary = server.get("_api/profile/summary", run="slow", capture="trace")
    report = stepsight.diagnose(logs)
    assert summary["profile"]["verdict"] == "compute"
    assert summary["verdict"].startswith("Over the whole run, a step takes 100 ms. Input-bound")
    assert summary["findings"] == as_json([one for one in report.findings if one.job == JOB])
    assert summary["rules"]["checkpointing"]["part"] == "checkpoint"
    headlines = re.findall("<h1>(.*?)</h1>", server.request("_api/profile/report?run=slow&capture=trace").body.decode())
    assert len(headlines) == 2
    assert all("Input-bound" in headline and "Compute-bound" not in headline for headline in headlines)
    assert server.get("_api/profile/summary", run="fixed", capture="trace")["verdict"].startswith("Compute-bound")


def test_a_rank_that_waits_for_the_straggler_is_not_called_untypical(tmp_path, board_of):
    def loading(start, _length):
        fetch = span("user_annotation", "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__", start, 80)
        return [fetch, span("user_annotation", "gloo:all_reduce", start + 80, 20)]

    def waiting(start, length):
        return [span("user_annotation", "gloo:all_reduce", start, length)]

    for rank, (seconds, body) in enumerate([(COMPUTING, waiting), (WAITING, loading)]):
        file = f"rank{rank}.pt.trace.json"
        write(tmp_path / file, kineto(torch_steps([100] * 5, body), rank=rank, world_size=2))
        save(tmp_path, record(seconds, rank=rank, world_size=2, traces=[RecordedTrace(file, 2, 0.5, 20, 5)]))
    board = board_of(tmp_path)
    (capture,) = profile.captures(board)["captures"]
    shown = profile.summary(board, CaptureQuery(run=".", capture=capture["name"], host=0))["profile"]
    assert (shown.host, shown.percent["input"], shown.job, shown.contradiction) == ("rank0", 0, JOB, None)


def test_captures_of_two_runs_are_compared_as_diff_compares_them(server, logs):
    def compared(before, after):
        query = {"before": {"run": before, "capture": "trace"}, "after": {"run": after, "capture": "trace"}}
        return json.loads(server.request("_api/profile/diff", json.dumps(query).encode()).body)

    sentence = compared("slow", "fixed")["sentence"]
    assert sentence == change_sentence(diff_paths(logs / "slow", logs / "fixed", lambda *_: None))
    assert sentence.startswith("2.0x faster")
    assert compared("slow", "slow")["difference"]["runs"] is None


@pytest.mark.parametrize("path", [f"run/report?run=slow&job={JOB}", "profile/report?run=slow&capture=trace"])
def test_reports_are_downloads_of_a_type_that_the_hub_passes_on(server, path):
    headers = server.request(f"_api/{path}").headers
    assert headers.get_content_type() in DATA_TYPES
    assert headers["content-disposition"] == "attachment"


def test_taking_a_trace_is_not_shown_as_training(tmp_path, board_of):
    made = record(WAITING)
    made.intervals.append(
        Interval(10, 2, 10, {"host": 1, "step": 1}, ResourceUse(), overhead_s=1, stacks=[("host", 6, 1)])
    )
    save(tmp_path, made)
    board, query = board_of(tmp_path), whole_run.RangeQuery(run=".", job=JOB, start=10, end=12)
    costs, process = whole_run.costs(board, query), whole_run.process(board, query)
    assert (costs.seconds, costs.lines, [one.name for one in costs.flame.children]) == (1, [], ["step"])
    assert (process["columns"][-1].bands_s["host"], process["columns"][-1].bands_s["overhead"]) == (0, 1)
    assert process["charts"][0].curves[0].points[-1] == (10, 12, 100)


def test_a_rule_is_described_by_its_own_family():
    places = {rules.PROFILE: {"capture": "c", "job": "j"}, rules.WHOLE_RUN: {"job": "j"}, rules.HEALTH: {}}
    ids = []
    for family, place in places.items():
        for rule in discover_rules(family, Rule):
            ids.append(rule.id)
            assert rules.rule_of(Finding(rule=rule.id, severity="info", evidence="", advice="", **place)) is rule
    assert len(set(ids)) < len(ids)


def test_the_html_report_has_each_run_once_with_or_without_a_trace(tmp_path):
    for copy in ("a", "b"):
        save(tmp_path / copy, record(STARTUP + WAITING, state="killed", started=time.time()))
    source = open_source(tmp_path)
    page = html_report(report_on(source), source.jobs)
    for part in ("<h1>Input-bound", "</span>input-wait", "was killed", 'aria-label="Flame graph"', 'aria-label="CPU"'):
        assert page.count(part) == 2, part
    assert "Training health" not in page
    assert HOSTILE not in page
    assert "<h1>Input-bound" in html_report(report_on(source))
