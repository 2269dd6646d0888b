"""What counts as news. The watcher reads real logs, and is told the time, so that no test waits for it to pass."""

import math
import time

import pytest
from alerts.sick_logs import learning, turning_nan
from board.made_records import COMPUTING, JOB, STARTUP, WAITING, record, save
from runs.events import START, restart, scalar, write

from stepsight.alerts.news import MAX_IN_WINDOW, pick_news
from stepsight.board.api import record_cache
from stepsight.board.settings import MountSettings, Settings
from stepsight.board.state import Dashboard
from stepsight.board.watching import watcher
from stepsight.model.finding import Finding
from stepsight.runs.loading.folder import LogFolder, Refresh
from stepsight.runs.loading.polling import choose_schedule

OTHER_JOB = "2026_01_02_03_04_05_ef01"


class Watched:
    def __init__(self, folder):
        self.since, self.sent, self.sent_in_window = time.time() - 5, {}, 0
        board = Dashboard(Settings(mounts=[MountSettings(str(folder))], judge_unwatched=True))
        self._folder, self._watcher = LogFolder(board.mounts[0], board.catalog), watcher.Watcher(board)
        self.news()

    def news(self, later_s=0):
        self._folder.refresh()
        self.report = self._watcher.look(now := time.time() + later_s)
        news = pick_news(self.report.concerns, self.sent, since=self.since, now=now, sent_in_window=self.sent_in_window)
        self.sent |= news.sent
        self.alerts = news.alerts
        return [(alert.rule, alert.severity) for alert in news.alerts]


@pytest.fixture
def watched(tmp_path, monkeypatch):
    """Each look searches for records, and judges all that has changed."""
    monkeypatch.setattr(watcher, "SLICE_S", math.inf)
    monkeypatch.setattr(record_cache, "DISK_SEARCH_S", 0)
    monkeypatch.setattr(record_cache, "SEARCH_SHARE", math.inf)
    monkeypatch.setattr("stepsight.runs.loading.following.Follower.scan_every_s", 0)
    return Watched(tmp_path)


def running(seconds=COMPUTING, **fields):
    return record(seconds, **{"state": "running", "started": time.time() - 10} | fields)


NAN = [("non-finite", "error")]


def test_a_warning_must_hold_and_is_news_again_as_an_error(watched, tmp_path):
    write(tmp_path / "run", learning() + turning_nan() + scalar(30, 0.1, at=time.time()))
    assert watched.news() == []
    assert watched.news(later_s=31) == [("non-finite", "warning")]
    write(tmp_path / "run", turning_nan(40))
    assert watched.news(later_s=32) == NAN
    write(tmp_path / "run", scalar(50, 0.1, at=time.time()))
    assert watched.news(later_s=100) == []


def test_a_run_that_breaks_again_after_resuming_is_news_again(watched, tmp_path):
    write(tmp_path / "run", learning() + turning_nan())
    assert watched.news() == NAN
    resumed = b"".join(scalar(step, 0.3, at=time.time()) for step in range(15, 20))
    write(tmp_path / "run", restart(15, at=time.time()) + resumed, "events.out.tfevents.2.host")
    assert watched.news() == []
    write(tmp_path / "run", turning_nan(), "events.out.tfevents.2.host")
    assert watched.news() == NAN


def test_an_old_run_is_the_worst_finding_and_becomes_news_only_when_it_grows(watched, tmp_path):
    write(tmp_path / "run", learning(START) + turning_nan(at=START))
    assert (watched.news(), watched.report.worst.subject, watched.report.is_live) == ([], "run", False)
    write(tmp_path / "run", turning_nan(30, at=START + 1))
    assert (watched.news(), watched.report.is_live) == (NAN, True)


def test_a_failing_sweep_ends_in_a_digest_and_then_waits(watched, tmp_path):
    for number in range(30):
        write(tmp_path / f"trial{number}", learning() + turning_nan())
    assert watched.news() == NAN * (MAX_IN_WINDOW - 1) + [("digest", "error")]
    assert watched.alerts[-1].evidence.startswith("NaN or infinity (21). In trial")
    write(tmp_path / "last", learning() + turning_nan())
    watched.sent_in_window = MAX_IN_WINDOW
    assert watched.news() == []
    watched.sent_in_window = 0
    assert watched.news() == NAN


def found(rule, severity="error", source="train.py:7"):
    return Finding(rule=rule, severity=severity, evidence="Seen.", advice="Fix it.", source=source)


@pytest.mark.parametrize("script_logs", [[], ["tensorboard", "csv"]])
@pytest.mark.parametrize("curves_first", [True, False])
def test_a_jobs_nan_and_those_in_the_scripts_own_curves_are_one(watched, tmp_path, script_logs, curves_first):
    save(tmp_path, running(script_logs=script_logs))
    changes = [
        lambda: save(tmp_path, running(script_logs=script_logs, mistakes=[found("non-finite")])),
        lambda: write(tmp_path / "tensorboard/train", learning() + turning_nan()),
    ]
    heard = []
    for change in changes[::-1] if curves_first else changes:
        change()
        heard += watched.news()
    write(tmp_path / "csv", learning() + turning_nan())
    write(tmp_path / f"stepsight/{JOB}/training", learning() + turning_nan())
    assert (heard + watched.news(), watched.report.count, watched.report.worst.source) == (NAN, 1, "train.py:7")


def test_each_job_of_a_sweep_has_its_own_nan(watched, tmp_path):
    for job in (JOB, OTHER_JOB):
        save(tmp_path, running(job=job))
    for job in (JOB, OTHER_JOB):
        write(tmp_path / f"own{job[-4:]}", learning() + turning_nan())
        assert watched.news() == NAN
        save(tmp_path, running(job=job, mistakes=[found("non-finite")]))
        assert watched.news() == []


def test_a_nan_in_the_scripts_own_curves_is_not_sent_again_when_its_job_is_found(watched, tmp_path):
    write(tmp_path / "own", learning() + turning_nan())
    assert watched.news() == NAN
    save(tmp_path, running(script_logs=["own"], mistakes=[found("non-finite")]))
    assert watched.news() == []


def test_a_crash_names_its_exception(watched, tmp_path):
    save(tmp_path, running(state="failed", exception="KeyError at train.py:12"))
    assert watched.news() == [("crash", "error")]
    assert watched.alerts[0].evidence.startswith("It ended with KeyError at train.py:12 after")


def test_ctrl_c_is_no_crash(watched, tmp_path):
    save(tmp_path, running(state="killed", was_interrupted=True))
    assert watched.news() == []


def test_a_later_run_is_not_taken_for_that_of_a_job_that_has_ended(watched, tmp_path):
    watched.since -= 100
    save(tmp_path, record(COMPUTING, started=time.time() - 60, script_logs=["own"], mistakes=[found("non-finite")]))
    assert watched.news() == NAN
    write(tmp_path / "own", learning() + turning_nan())
    assert watched.news() == NAN


def test_mistakes_are_sent_at_once_and_absorb_their_symptoms_which_must_hold(watched, tmp_path):
    mistakes = [found("uncleared-gradients", "warning", source) for source in ("train.py:7", "train.py:20")]
    symptoms = [found(rule, "warning", None) for rule in ("diverging", "overfitting")]
    save(tmp_path, running(mistakes=mistakes, symptoms=symptoms, script_logs=["own"]))
    write(tmp_path / "own", b"".join(scalar(step, 1 + step, at=time.time()) for step in range(30)))
    assert watched.news() == [("uncleared-gradients", "warning")] * 2
    assert watched.news(later_s=31) == [("overfitting", "warning")]


@pytest.mark.parametrize(("state", "title"), [("failed", "The job crashed"), ("killed", "The job was killed")])
def test_a_crash_is_one_alert_for_all_ranks(watched, tmp_path, state, title):
    save(tmp_path, record(COMPUTING, job=OTHER_JOB, state=state))
    for rank in (0, 1):
        save(tmp_path, running(rank=rank))
    assert watched.news() == []
    save(tmp_path, running(rank=1, state=state))
    assert (watched.news(), watched.alerts[0].title) == ([("crash", "error")], title)
    save(tmp_path, running(rank=0, state=state))
    assert watched.news() == []


@pytest.mark.parametrize(
    ("state", "age_s", "titles"),
    [("running", 60, []), ("finished", 200, []), ("running", 200, ["The job has gone silent"])],
)
def test_a_long_silence_counts_as_a_crash(watched, tmp_path, state, age_s, titles):
    watched.since -= 1000
    save(tmp_path, running(state=state, started=time.time() - age_s - 10), age_s)
    watched.news()
    assert [alert.title for alert in watched.alerts] == titles


def test_a_speed_finding_must_hold_in_a_job_that_is_past_its_warm_up(watched, tmp_path):
    for later_s, seconds, news in [
        (0, WAITING, []),
        (100, WAITING * 2, []),
        (200, WAITING * 7, []),
        (230, WAITING + COMPUTING * 20, []),
        (270, WAITING * 8, []),
        (340, WAITING * 9, [("input-wait", "warning")]),
        (500, WAITING * 10, []),
    ]:
        save(tmp_path, running(STARTUP + seconds))
        assert watched.news(later_s) == news, later_s


@pytest.mark.parametrize("pages", [1, 2, 10, 1000])
@pytest.mark.parametrize(("quiet_s", "most_a_minute"), [(0, 90), (3600, 5)])
def test_listing_a_bucket_costs_no_more_when_it_is_large(pages, quiet_s, most_a_minute):
    scan = Refresh(False, pages, 0, 0)
    schedule = choose_schedule(
        remote=True, watched=False, standing_by=True, quiet_s=quiet_s, grew=True, last_scan=scan, min_interval_s=0
    )
    # One scan for logs, and one for the records of jobs.
    a_second = schedule.max_polled_runs / schedule.poll_s + 2 * pages / schedule.scan_s
    assert 0 < 60 * a_second <= most_a_minute
