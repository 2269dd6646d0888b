"""Puts what the checks in a process report into its record."""

import os
import time
from pathlib import Path

from stepsight.capture.monitor.curves import Role, TrainingCurves, role_of
from stepsight.capture.steps import messages
from stepsight.mistakes.causes import key_of
from stepsight.model import run_record
from stepsight.model.run_record import RunRecord

MAX_MISTAKES, MAX_TRAININGS, MAX_FOLDERS = 100, 100, 20
# Judging holds up the sampling, so it takes no more than this share of the time.
JUDGING_SHARE = 0.002


class RecordedChecks:
    def __init__(self, record: RunRecord, logdir: Path) -> None:
        self._record, self._logdir = record, logdir
        self._trainings: dict[int, TrainingCurves] = {}
        self._script_roles: set[Role] = set()
        self._judge_at = 0.0

    def receive(self, message: messages.Message) -> None:
        record = self._record
        if isinstance(message, messages.MistakeFound):
            curves = self._curves_of(message.training)
            others = [one for one in record.mistakes if key_of(one) != key_of(message.finding)]
            record.mistakes = [*others, curves.placed(message.finding) if curves else message.finding][:MAX_MISTAKES]
        elif isinstance(message, messages.ChecksStopped):
            record.checks_failure = message.error
        elif isinstance(message, messages.ScriptLogs):
            self._script_roles.add(role_of(message.tag))
            self._add_folder(message.folder)
        elif isinstance(message, messages.CurvePoints) and (curves := self._curves_of(message.training)):
            curves.add(message.points)

    def write(self, *, is_last: bool) -> None:
        trainings = self._trainings.values()
        for training in trainings:
            training.write(self._script_roles, is_last=is_last)
        if is_last or time.monotonic() >= self._judge_at:
            began = time.process_time()
            for training in trainings:
                training.judge(is_last=is_last)
            self._judge_at = time.monotonic() + min((time.process_time() - began) / JUDGING_SHARE, 10)
        self._record.curves = [one.run for one in trainings]
        self._record.symptoms = [finding for one in trainings for finding in one.findings]
        self._record.judged = {one.check.run: one.check.rules for one in trainings if one.check and one.check.judged}

    def _curves_of(self, training: int) -> TrainingCurves | None:
        """Only the first rank's are kept, since all have much the same."""
        if training not in self._trainings and training <= MAX_TRAININGS and not self._record.rank:
            self._trainings[training] = TrainingCurves(self._logdir, self._new_run())
        return self._trainings.get(training)

    def _new_run(self) -> str:
        """A job's processes may each train a model. The folder is made at once, to claim its name."""
        number = 1
        while True:
            run = f"{run_record.FOLDER}/{self._record.job}/training{f'-{number}' * (number > 1)}"
            try:
                (self._logdir / run).mkdir(parents=True)
            except FileExistsError:
                number += 1
                continue
            except OSError:
                pass  # A full disk may have room again when the curves are written.
            return run

    def _add_folder(self, folder: str | None) -> None:
        """One that lies outside the working folder is left out, since its path could give a home folder away."""
        known = self._record.script_logs
        if folder and Path(folder).is_relative_to(Path.cwd()) and self._logdir.is_relative_to(Path.cwd()):
            relative = Path(os.path.relpath(folder, self._logdir)).as_posix()
            self._record.script_logs = list(dict.fromkeys([*known, relative]))[:MAX_FOLDERS]
