"""Follows the records that `stepsight run` writes, for crashes and for the findings of whole runs."""

import posixpath
import time
from dataclasses import dataclass, field

from stepsight.alerts.alert import CRASH, alert_of
from stepsight.alerts.news import MIN_TRAINING_S, curve_hold_s
from stepsight.alerts.watch_report import MAX_KEYS, NEWS_FOR_S
from stepsight.board.api.record_cache import FoundJob, RecordCache
from stepsight.board.state import Dashboard
from stepsight.board.watching.backlog import Backlog, Watched
from stepsight.board.watching.sightings import Sighting, continued, key_of, page_of
from stepsight.mistakes import causes
from stepsight.model.errors import StepsightError
from stepsight.model.finding import Finding
from stepsight.model.run_record import RunRecord
from stepsight.model.units import counted
from stepsight.report.diagnosis import report_of
from stepsight.report.rules import rule_of
from stepsight.report.sick_runs import mistakes_of

# A judgement. A job's shares of time keep shifting after its warm-up.
SPEED_HOLD_S = 60.0
# Longer than the Run page waits, since a false alarm costs more here. Logs often reach a bucket by a periodic copy.
SILENT_ON_DISK_S, SILENT_IN_BUCKET_S = 120.0, 900.0


@dataclass
class WatchedJob(Watched):
    found: FoundJob
    is_unread: bool = False
    """Its record could not be read, and is tried again after the next search."""
    findings: list[Sighting] = field(default_factory=list)
    """Mistakes in the script, and symptoms in the curves that were logged for it."""
    slow: list[Sighting] = field(default_factory=list)
    """Findings about speed, from the record alone."""
    confirmed: dict[str, Sighting | None] = field(default_factory=dict)
    """By rule, each of those that has held, as it reads beside the job's trace. None if the trace refutes it."""
    crash: Sighting | None = None

    @property
    def records(self) -> list[RunRecord]:
        return [account.record for account in self.found.headers.accounts]

    @property
    def launchers(self) -> list[str]:
        return sorted({record.job for record in self.records})

    @property
    def folder(self) -> str:
        return posixpath.normpath(self.found.run)

    @property
    def began_at(self) -> float:
        return min(record.started for record in self.records)

    @property
    def is_running(self) -> bool:
        return self.crash is None and any(record.state == "running" for record in self.records)

    @property
    def mistakes(self) -> list[Finding]:
        return [mistake for record in self.records for mistake in record.mistakes]

    @property
    def script_runs(self) -> set[str]:
        """The folders that the script logs to itself, under their names in this dashboard."""
        logs = (posixpath.join(self.folder, one) for record in self.records for one in record.script_logs)
        return set(map(posixpath.normpath, logs))

    def sightings(self, now: float) -> list[Sighting]:
        held = [one for one in self.findings if one.has_held(now, self.written_at)]
        return [*held, *filter(None, [*self.confirmed.values(), self.crash])]

    def keys(self, rule: str, source: str | None = None) -> tuple[str, ...]:
        """Ranks with a launcher each have an id each, and any of them may be the first to be seen."""
        return tuple(key_of("job", launcher, rule, source) for launcher in self.launchers[: MAX_KEYS // 2])

    def sighting(self, finding: Finding, hold_s: float, *, source: str | None = None, title: str = "") -> Sighting:
        """A `source` makes it a problem of its own, beside others of its rule."""
        job, folder = self.found.headers.id, "" if self.folder == "." else f"{self.folder}, "
        subject = f"{self.records[0].script or 'a script'} ({folder}job {job})"
        page = page_of("run", job_run=self.found.run, job=job)
        alert = alert_of(finding, title or rule_of(finding).title, page, subject=subject)
        return Sighting(self.keys(finding.rule, source), finding, alert, hold_s, source)


class JobWatch(Backlog[WatchedJob]):
    def __init__(self, board: Dashboard, since: float) -> None:
        super().__init__(since)
        self._board, self._cache = board, board.service(RecordCache)
        self._searched_at: float | None = None

    def note_changes(self, now: float) -> None:
        if self._searched_at is not None and time.monotonic() < self._searched_at + self._search_every_s():
            return
        known = {(one.found.run, launcher): one for one in self.items for launcher in one.launchers}
        self.items = [_updated(found, known, now) for found in self._cache.jobs()[0]]
        self._searched_at = time.monotonic()

    def _search_every_s(self) -> float:
        """A search lists every folder, so it may cost what the followers' own scans do."""
        if any(job.is_running for job in self.items) and not any(mount.store.remote for mount in self._board.mounts):
            return 0  # The cache has a limit of its own.
        return max(follower.scan_every_s for follower in self._board.followers)

    def _judge(self, job: WatchedJob, now: float) -> None:
        try:
            self._read_findings(job, now)
        except StepsightError:
            job.is_unread = True

    def _read_findings(self, job: WatchedJob, now: float) -> None:
        recorded = self._cache.open(job.found)
        sick, bugs = mistakes_of(recorded), {mistake.rule for mistake in job.mistakes}
        found = [
            job.sighting(one, 0, source=causes.key_of(one)[1])
            if one.rule in bugs
            else job.sighting(one, curve_hold_s(one))
            for one in sick
            if one.severity != "info"
        ]
        job.findings = continued(job.findings, found, now)
        # Confirming a speed finding takes reading a trace, which is too much to do for every old job.
        judges_speed = recorded.lead.training_s >= MIN_TRAINING_S and now - job.written_at < NEWS_FOR_S
        findings = report_of([], [recorded], []).findings if judges_speed else []
        slow = [job.sighting(one, SPEED_HOLD_S) for one in findings if one.severity != "info" and one not in sick]
        job.slow = continued(job.slow, slow, now)
        self._confirm(job, [one for one in job.slow if one.has_held(now, now) or not job.is_running], now)

    def _confirm(self, job: WatchedJob, held: list[Sighting], now: float) -> None:
        """On an accelerator, only a trace shows whether time on the host costs anything."""
        rules = [one.finding.rule for one in held]
        if set(rules) - job.confirmed.keys():
            from stepsight.board.api.run_traces import report_on_job

            findings = report_on_job(self._board, job.found, every_trace=False)[0].findings
            standing = continued([], (job.sighting(one, 0) for one in findings if one.severity != "info"), now)
            job.confirmed = dict.fromkeys(rules) | {one.finding.rule: one for one in standing}
        job.confirmed = {rule: job.confirmed[rule] for rule in rules}


def _updated(found: FoundJob, known: dict[tuple[str, str], WatchedJob], now: float) -> WatchedJob:
    records = [account.record for account in found.headers.accounts]
    job = next(filter(None, (known.get((found.run, record.job)) for record in records)), None)
    if job is None:
        # Not the file's time, which a copy of old logs would renew.
        job = WatchedJob(found, written_at=min(max(record.started + record.seconds for record in records), now))
    elif job.found.entries != found.entries:
        job.written_at, job.is_stale = now, True
    job.found, job.is_stale, job.is_unread = found, job.is_stale or job.is_unread, False
    crash = _crash(job)
    job.crash = continued(filter(None, [job.crash]), [crash], now)[0] if crash else None
    return job


def _crash(job: WatchedJob) -> Sighting | None:
    states = [record.state for record in job.records]
    steps = counted(max(record.steps for record in job.records), "step")
    silent_s = job.found.silent_s.values()
    patience_s = SILENT_IN_BUCKET_S if job.found.mount.store.remote else SILENT_ON_DISK_S
    if any(record.was_interrupted for record in job.records):
        return None
    if "failed" in states:
        error = next(filter(None, (record.exception for record in job.records)), "an error")
        title, evidence = "The job crashed", f"It ended with {error} after {steps}."
    elif "killed" in states:
        title, evidence = "The job was killed", f"A signal ended it after {steps}."
    elif 0 < len(silent_s) == states.count("running") and min(silent_s) > patience_s:
        title = "The job has gone silent"
        evidence = f"It stopped writing its record after {steps}, without ending. Its machine may be down."
    else:
        return None
    return job.sighting(Finding(rule=CRASH, severity="error", evidence=evidence, advice=""), 0, title=title)
