"""The link in the alerts of `stepsight run`. `tests/checking/test_live.py` follows the usual one, to the report."""

import shutil
import subprocess
from pathlib import Path
from urllib.request import urlopen

import pytest
from alerts.receivers import SECRET, webhook
from board.launching import STEPSIGHT

from stepsight.alerts.redaction import without_channels
from stepsight.capture.run.launcher import JobOutcome
from stepsight.cli.run_news import RunNews

RECORD = Path(__file__).parents[1] / "whole_run" / "format1.stepsight-run"


def crash_in(logdir, *, has_record=True, dashboard=None, status=1):
    """Gives the alert, and what was printed."""
    said = []
    if has_record:
        (logdir / "stepsight" / "job").mkdir(parents=True, exist_ok=True)
        shutil.copy(RECORD, logdir / "stepsight" / "job")
    with webhook() as hook:
        news = RunNews([hook.url], dashboard, said.append, None)
        with news.watching(logdir, "job"):
            pass
        news.job_ended(JobOutcome(status, [], "job", logdir, []), "The script ended", ["train.py"])
        news.close()
    return hook.accepted[-1], said


def test_an_odd_folder_name_is_quoted(tmp_path):
    alert, _ = crash_in(tmp_path / "my logs #1")
    assert alert["link"].endswith("/my%20logs%20%231/stepsight/job/report.html")
    assert alert["text"].endswith(alert["link"])


def test_an_alert_goes_without_its_link_if_the_report_cannot_be_written(tmp_path):
    (tmp_path / "stepsight" / "job" / "report.html").mkdir(parents=True)
    alert, said = crash_in(tmp_path)
    assert (alert["rule"], alert["link"]) == ("crash", None)
    assert "report.html: Is a directory" in said[-1]
    assert not list(tmp_path.rglob("*.tmp"))


def page_of(alert):
    with urlopen(alert["link"]) as page:
        return page.read().decode()


def run_until_crash(folder, source, *arguments):
    (folder / "train.py").write_text(source)
    with webhook() as hook:
        command = [*STEPSIGHT, "run", "--notify", hook.url, "train.py", *(one.format(hook.url) for one in arguments)]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    (alert,) = hook.accepted
    return done, alert


def test_a_crash_before_training_links_to_its_command_and_exception_without_secrets(tmp_path):
    source = "import sys\nraise OSError('<b>no</b> \\udcff', sys.argv[2].split('/', 3)[3])"
    options = ("--hook", "{}", "--hub-token", "hf_1", "--api-key=sk_2", "db=pg://me:pw_3@host", "--lr", "0.1")
    done, alert = run_until_crash(tmp_path, source, *options)
    assert done.returncode == 1 and done.stderr.count("Traceback") == 1
    assert alert["evidence"].startswith("The script ended with status 1 before a step was recorded. OSError: ")
    page = page_of(alert)
    assert "train.py --hook" in page and "--lr 0.1" in page and "line 2, in &lt;module&gt;" in page
    assert "&lt;b&gt;no" in page and "<b>no" not in page
    assert not [one for one in (SECRET, "hf_1", "sk_2", "pw_3") if one in page or one in str(alert)]


def test_a_syntax_error_is_named(tmp_path):
    _, alert = run_until_crash(tmp_path, "for for")
    assert alert["evidence"].endswith("SyntaxError: invalid syntax") and "for for" in page_of(alert)


def test_an_exception_that_the_script_survived_is_not_blamed_for_its_end(tmp_path):
    source = (
        "import code, subprocess, sys\n"
        "subprocess.run([sys.executable, '-c', 'import optional_module'])\n"
        "try:\n    exec('1 / 0')\n"
        "except ZeroDivisionError:\n    code.InteractiveInterpreter().showtraceback()\n"
        "sys.exit(3)"
    )
    done, alert = run_until_crash(tmp_path, source)
    assert (done.returncode, alert["evidence"]) == (3, "The script ended with status 3 before a step was recorded.")
    own, _, others = page_of(alert).partition("in its other processes")
    assert "No Python exception" in own and "optional_module" in others and "ZeroDivisionError" not in own + others


def test_a_job_that_a_dashboard_cannot_know_links_to_its_own_page(tmp_path):
    alert, said = crash_in(tmp_path, has_record=False, dashboard="http://127.0.0.1:1/", status=-9)
    assert "The job was killed" in page_of(alert) and not said


def test_a_short_password_of_a_channel_is_hidden_in_both_spellings():
    url = "mailtos://me:p%21w@mail.test?to=a@b.test"
    assert without_channels(f"{url} refused p!w of me", [url]) == "[hidden] refused [hidden] of me"


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--dashboard-url", "http://127.0.0.1:1"], "needs --notify"),
        (["--notify", "http://127.0.0.1:1", "--dashboard-url", f"localhost:6006/?token={SECRET}"], "takes a dashboard"),
        (["--notify", "http://127.0.0.1:1", "--dashboard-url", "http://localhost:port"], "takes a dashboard"),
    ],
)
def test_a_bad_dashboard_url_is_refused_before_the_script_runs(tmp_path, flags, words):
    done = subprocess.run([*STEPSIGHT, "run", *flags, "train.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 2 and words in done.stderr and SECRET not in done.stderr
