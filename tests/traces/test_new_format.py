"""A new trace format is one module: once it is in `traces/formats`, its files work everywhere."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from board.launching import STEPSIGHT, running
from drop_in import environment_with
from made_traces import kineto, torch_steps, write


def spans(rank: int) -> bytes:
    """Five steps of 10 ms, each waiting 8 ms for its batch."""
    steps = (f"STEP step {t} {t + 10}\nFETCH next {t} {t + 8}\nOP matmul {t + 8} {t + 10}\n" for t in range(0, 50, 10))
    return f"SPANS {rank} 1700000000\n{''.join(steps)}".encode()


@pytest.fixture(scope="module")
def env(tmp_path_factory):
    module = Path(__file__).with_name("sample_format.py")
    return environment_with([module], "traces/formats", tmp_path_factory.mktemp("package"))


@pytest.fixture
def logs(tmp_path):
    write(tmp_path / "job/a.spans", spans(0))
    write(tmp_path / "job/b.spans.gz", spans(1))
    write(tmp_path / "shared-suffix/new.json", spans(0))
    write(tmp_path / "torch/old.json", kineto(torch_steps([20] * 3)))
    write(tmp_path / "empty/c.spans", b"SPANS 0 1700000000\n")
    return tmp_path


def diagnose(path, env):
    command = [*STEPSIGHT, "diagnose", path, "--json"]
    return json.loads(subprocess.run(command, env=os.environ | env, capture_output=True, timeout=60).stdout)


def test_diagnose_finds_groups_and_analyses_the_files(logs, env):
    report = diagnose(logs, env)
    assert [(one["run"], one["steps"], one["step_ms"], one["verdict"] == "input") for one in report["profiles"]] == [
        ("job", 5, 10, True),
        ("shared-suffix", 5, 10, True),
        ("torch", 3, 20, False),
    ]
    assert [one["message"] for one in report["problems"]] == ["empty/c.spans has no spans."]


def test_a_file_with_any_name_is_recognised_by_its_content(tmp_path, env):
    assert diagnose(write(tmp_path / "download.bin", spans(0)), env)["profiles"][0]["verdict"] == "input"


def test_the_dashboard_shows_the_hosts_and_their_timelines(logs, env):
    with running(*STEPSIGHT, "--port=0", "--logdir", logs / "job", env=env) as board:
        [capture] = board.get("_api/profile/captures")["captures"]
        assert capture["hosts"] == ["a", "b"]
        timeline = board.get("_api/profile/timeline", run=".", capture=capture["name"], host=1)
        assert (timeline["name"], timeline["tracks"][0]["events"]) == ("b", 15)
