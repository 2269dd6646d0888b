"""Tells of a job's grave findings while it runs: on standard error, and on the channels of `--notify`."""

import os
import socket
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from stepsight.alerts.alert import alert_of, crash_alert
from stepsight.alerts.news import MIN_TRAINING_S, curve_hold_s
from stepsight.alerts.notifier import Notifier
from stepsight.capture.run.launcher import INTERRUPTED, JobOutcome
from stepsight.cli.run_evidence import Evidence
from stepsight.mistakes.causes import causes_first, key_of
from stepsight.model import run_record
from stepsight.model.finding import SEVERITIES, Finding

if TYPE_CHECKING:
    from stepsight.model.report import Report
    from stepsight.report.captures import Source
    from stepsight.whole_run.job import RecordedJob

POLL_S = 0.5
# Judging the speed takes reading a trace, and the shares of time keep shifting in a run's first minutes.
SPEED_EVERY_S = 600.0


class _Findings(msgspec.Struct):
    """The part of a record that is needed here. Skipping the rest is quick."""

    script: str = ""
    steps: int = 0
    mistakes: list[Finding] = []
    symptoms: list[Finding] = []


class RunNews:
    def __init__(
        self,
        urls: Sequence[str],
        dashboard_url: str | None,
        say: Callable[[str], None],
        source_of: "Callable[[Path, str], Source]",
    ) -> None:
        """`source_of` gives the records and traces of a job in a folder."""
        # Under torchrun every rank may have a launcher, and the first one speaks for all.
        self._is_first_rank = os.environ.get("RANK", "0") == "0"
        self._notifier = Notifier(urls, say) if urls and self._is_first_rank else None
        self._urls = urls
        self._dashboard_url, self._say, self._source_of = dashboard_url, say, source_of
        self._logdir, self._job = Path(), ""
        self._records: dict[Path, tuple[int, _Findings]] = {}
        self._due: dict[object, float] = {}
        self._told: dict[object, int] = {}

    @contextmanager
    def watching(self, logdir: Path, job: str) -> Iterator[None]:
        self._logdir, self._job = logdir, job
        self._evidence = Evidence(logdir, job, self._dashboard_url, self._say)
        stop = threading.Event()
        thread = threading.Thread(target=self._watch, args=(stop,), name="stepsight-news", daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()

    def job_ended(self, outcome: JobOutcome, ending: str, command: Sequence[str]) -> None:
        """Sends what is left. The report that follows has it all, so nothing is printed."""
        if not self._notifier:
            return
        findings = self._new(self._grave(), has_ended=True)
        # Ctrl-C comes from someone who is watching.
        if outcome.status in (0, *INTERRUPTED):
            if findings:
                self._evidence.write()
            self._send(findings)
            return
        from stepsight.cli.run_crash import describe_crash

        steps = max((one.steps for _, one in self._records.values()), default=0)
        crash, evidence = describe_crash(outcome, ending, command, steps, self._urls)
        self._evidence.write_crash(crash, has_record=bool(self._records))
        self._send(findings)
        subject = self._subject(command[command[0] == "-m" and len(command) > 1])
        self._notifier.send(crash_alert(subject, evidence, self._evidence.link, title=crash.title))

    def report_made(self, report: "Report", jobs: "Sequence[RecordedJob]") -> None:
        """Sends its findings about speed, and brings the page that alerts link to up to date."""
        if not self._notifier or not report.runs:
            return
        is_judged = any(run.training_s >= MIN_TRAINING_S for run in report.runs)
        findings = self._new(one for one in report.findings if is_judged and one.severity != "info")
        if findings or self._evidence.is_written:
            self._evidence.write(report, jobs)
        self._send(findings)

    def close(self) -> None:
        if self._notifier:
            self._notifier.close(timeout_s=15)

    def _watch(self, stop: threading.Event) -> None:
        speed_at = time.monotonic() + SPEED_EVERY_S
        while self._is_first_rank and not stop.wait(POLL_S):
            # The terminal may have gone, and the report at the end will say what else is wrong.
            with suppress(Exception):
                self._tell(self._new(self._grave(), has_ended=False))
                if self._notifier and time.monotonic() > speed_at:
                    speed_at = time.monotonic() + SPEED_EVERY_S
                    self._judge_speed()

    def _judge_speed(self) -> None:
        from stepsight.report.diagnosis import report_on

        source = self._source_of(self._logdir, self._job)
        self.report_made(report_on(source), source.jobs)

    def _grave(self) -> list[Finding]:
        known, self._records = self._records, {}
        for path in self._logdir.glob(f"{run_record.FOLDER}/{self._job}/*{run_record.SUFFIX}"):
            with suppress(OSError, msgspec.DecodeError):
                changed = path.stat().st_mtime_ns
                is_known = path in known and known[path][0] == changed
                self._records[path] = (
                    known[path] if is_known else (changed, msgspec.json.decode(path.read_bytes(), type=_Findings))
                )
        records = [record for _, record in self._records.values()]
        mistakes = [one for record in records for one in record.mistakes]
        found = causes_first(mistakes, (one for record in records for one in record.symptoms))
        grave, now = [one for one in found if one.severity != "info"], time.monotonic()
        # A warning about a curve may come and go while the curve is short.
        self._due = {
            key_of(one): self._due.get(key_of(one), now + (0 if one in mistakes else curve_hold_s(one)))
            for one in grave
        }
        return grave

    def _new(self, findings: Iterable[Finding], *, has_ended: bool = True) -> list[Finding]:
        new = []
        for finding in findings:
            key, rank = key_of(finding), SEVERITIES.index(finding.severity)
            if rank > self._told.get(key, 0) and (has_ended or time.monotonic() >= self._due[key]):
                self._told[key] = rank
                new.append(finding)
        return new

    def _tell(self, findings: list[Finding]) -> None:
        if findings and self._notifier:
            self._evidence.write()
        self._send(findings)
        for one in findings:
            place = f" at {one.source}" if one.source else ""
            self._say(f"{one.severity} {one.rule}{place}: {one.evidence} {one.advice}")

    def _send(self, findings: list[Finding]) -> None:
        if not self._notifier or not findings:
            return
        from stepsight.report.rules import rule_of

        for finding in findings:
            title = rule_of(finding).title
            self._notifier.send(alert_of(finding, title, self._evidence.link, subject=self._subject("A script")))

    def _subject(self, otherwise: str) -> str:
        script = next((record.script for _, record in self._records.values() if record.script), otherwise)
        return f"{script} on {socket.gethostname()} (job {self._job})"
