"""What the alerts of `run` link to: a report in the log folder, or the job's page on a dashboard."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from stepsight.model import run_record

if TYPE_CHECKING:
    from stepsight.model.report import Report
    from stepsight.report.html_crash import Crash
    from stepsight.whole_run.job import RecordedJob

PAGE_NAME = "report.html"


class Evidence:
    def __init__(self, logdir: Path, job: str, dashboard_url: str | None, say: Callable[[str], None]) -> None:
        self._page = logdir.absolute() / run_record.FOLDER / job / PAGE_NAME
        self._job, self._dashboard_url, self._say = job, dashboard_url, say
        self._crash: Crash | None = None
        self.is_written = False

    @property
    def link(self) -> str | None:
        if self._dashboard_url:
            from stepsight.board.watching.sightings import page_of

            return self._dashboard_url + page_of("run", job=self._job)
        return self._page.as_uri() if self.is_written else None

    def write_crash(self, crash: "Crash", *, has_record: bool) -> None:
        self._crash = crash
        # A dashboard knows a job only by its record.
        if not has_record:
            self._dashboard_url = None
        self.write()

    def write(self, report: "Report | None" = None, jobs: "Sequence[RecordedJob]" = ()) -> None:
        """Without a report it makes one from the job's records alone, since reading traces would delay an alert."""
        if self._dashboard_url:
            return
        from stepsight.report.diagnosis import report_of
        from stepsight.report.html import html_report
        from stepsight.report.run_records import find_jobs
        from stepsight.storage.locations import open_store

        draft = self._page.with_suffix(".tmp")
        try:
            self._page.parent.mkdir(parents=True, exist_ok=True)
            if report is None:
                jobs, problems = find_jobs(open_store(self._page.parent))
                report = report_of([], jobs, problems)
            draft.write_text(html_report(report, jobs, self._crash), encoding="utf-8", errors="replace")
            draft.replace(self._page)
            self.is_written = True
        # The alert matters more than its link.
        except Exception as error:
            with suppress(OSError):
                draft.unlink()
            with suppress(OSError):
                self._say(f"Could not write {self._page}: {getattr(error, 'strerror', None) or repr(error)}.")
