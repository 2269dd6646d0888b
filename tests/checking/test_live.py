"""A grave finding is told while the job runs, once. And no failure of the checks reaches the script."""

import json
import os
import socket
import subprocess
import sys
from urllib.request import urlopen

import pytest
from alerts.receivers import SECRET, webhook
from board.launching import eventually, serve
from checking.cases import CASES, WATCHED

import stepsight

__all__ = ["serve"]
pytestmark = pytest.mark.framework_process


def page_at(link):
    with urlopen(link) as page:
        return page.read().decode()


def test_a_nan_is_printed_and_sent_while_the_job_runs_and_then_its_crash(tmp_path, serve, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    (tmp_path / "logs").mkdir()
    errors = tmp_path / "errors"
    with webhook() as hook, webhook() as dashboard_hook, errors.open("w") as stream:
        board = serve("--logdir", tmp_path / "logs", "--notify", dashboard_hook.url)
        command = [sys.executable, *WATCHED, "--notify", hook.url, str(CASES / "turns_nan.py"), "3"]
        with subprocess.Popen(command, cwd=tmp_path, stderr=stream) as job:
            try:
                (alert,) = hook.wait_for(1, timeout_s=120)
                early_page = page_at(alert["link"])
                dashboard_hook.wait_for(1)
                eventually(lambda: "stepsight: error non-finite at turns_nan.py:16" in errors.read_text(), True)
                assert job.poll() is None
            finally:
                (tmp_path / "stop").touch()
        dashboard_hook.wait_for(2)
    assert job.returncode == 3
    assert alert["source"] == "turns_nan.py:16" and socket.gethostname() in alert["subject"]
    assert alert["link"].startswith((tmp_path / "logs").as_uri())
    for page, state in ((early_page, "had not ended"), (page_at(hook.accepted[1]["link"]), "The script failed")):
        assert "turns_nan.py:16" in page and "first NaN at step 5" in page and state in page
    assert "first NaN at step 5" in alert["evidence"]
    for receiver in (hook, dashboard_hook):
        assert [one["rule"] for one in receiver.accepted] == ["non-finite", "crash"], receiver.accepted
    assert "status 3" in hook.accepted[1]["evidence"]
    assert "with an error after" in dashboard_hook.accepted[1]["evidence"]
    assert errors.read_text().count("stepsight: error") == 1
    assert SECRET not in errors.read_text()

    # The script's own curve shows the same NaN, and the job's account of it stands for both.
    report = stepsight.diagnose(tmp_path / "logs")
    assert [one.source for one in report.findings if one.rule == "non-finite"] == ["turns_nan.py:16"]
    assert report.findings[0].rule == "non-finite"
    assert "torch.nan" in report.runs[0].mistaken_lines["turns_nan.py:16"]
    assert report.runs[0].summary.startswith("NaN or infinity (see turns_nan.py:16).")
    assert [tag for run in stepsight.read(tmp_path / "logs").values() for tag in run if "loss" in tag.lower()] == [
        "Loss/train"
    ]
    eventually(
        lambda: [(one["run"], one["tag"], one["source"]) for one in board.get("_api/health")["findings"]],
        [("own", "Loss/train", "turns_nan.py:16")],
    )


def test_the_record_of_a_crash_has_the_exceptions_kind_and_line_and_not_its_message(tmp_path):
    lines = ["import os, torch", "optimizer = torch.optim.SGD([torch.zeros(1)])", "for _ in range(5): optimizer.step()"]
    (tmp_path / "train.py").write_text("\n".join([*lines, "os.environ['pass' + 'word']"]))
    assert subprocess.run([sys.executable, *WATCHED, "train.py"], cwd=tmp_path, capture_output=True).returncode == 1
    assert stepsight.diagnose(tmp_path / "logs").runs[0].exception == "KeyError at train.py:4"
    assert not [path for path in tmp_path.glob("logs/**/*.stepsight-run") if "password" in path.read_text()]


def test_ranks_give_each_mistake_once_and_a_nan_from_the_rank_where_it_arose(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    subprocess.run([sys.executable, *WATCHED, *torchrun, CASES / "two_ranks.py"], cwd=tmp_path, check=True, timeout=300)
    grave = [one for one in stepsight.diagnose(tmp_path / "logs").findings if one.severity == "error"]
    assert [one.rule for one in grave] == ["uncleared-gradients", "non-finite"]
    assert (grave[1].host, grave[1].step_range) == ("rank1", (11, 11))
    assert "sample 330 of the dataset" in grave[1].evidence
    assert len(list(tmp_path.glob("logs/stepsight/*/training*"))) == 1


def test_a_failure_in_any_check_leaves_the_training_as_it_was(tmp_path):
    environment = {name: value for name, value in os.environ.items() if name != "STEPSIGHT_DEBUG"}
    command = [sys.executable, *WATCHED, CASES / "failing.py"]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
    sound, *others = map(json.loads, done.stdout.splitlines())
    assert [one["method"] for one in others if one["result"] != sound["result"]] == []
    assert sum(one["raised"] for one in others) > 80
    assert "The checks for mistakes stopped early" in done.stderr
