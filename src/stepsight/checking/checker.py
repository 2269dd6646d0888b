"""What the checks of one process share: the guard, the curves, and the way to the report."""

import functools
import os
import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from importlib import import_module
from types import ModuleType

from stepsight.capture.frameworks.compiled_calls import CompiledCalls
from stepsight.capture.run import process
from stepsight.capture.steps import messages
from stepsight.capture.steps.clock import StepClock
from stepsight.checking import adapters, own_logs
from stepsight.checking.curves import Curves
from stepsight.mistakes.causes import key_of
from stepsight.model.finding import SEVERITIES, Finding, Severity
from stepsight.model.versions import OLDEST, too_old
from stepsight.patching.guard import Guard, attempt

# A loop over folds or trials repeats its mistakes, perhaps from other lines.
MAX_FOR_A_RULE = 3
LONGEST_TEXT = 1200
# A loader that is read in order may hold a time series, or data that was shuffled beforehand. And `run` measures speed.
ONLY_NOTED = frozenset({"never-shuffled", "validation-shuffled", "unkeyed-file-cache", "serial-map", "serial-reader"})


class Checker:
    def __init__(self, clock: StepClock, compiled_calls: CompiledCalls) -> None:
        self.clock, self.compiled_calls = clock, compiled_calls
        self.guard = Guard(self._failed)
        """After a failure of ours nothing more is checked. Timing the run goes on."""
        self.curves = Curves(clock)
        self._reported: dict[tuple[str, str | None], Severity] = {}
        self._counts: Counter[str] = Counter()
        self.on_failure: list[Callable[[], None]] = []
        self.guard.at_exit(self.curves.flush)
        self.guard.in_forked_child(self.curves.forget_parent)
        own_logs.install(self.guard, self.curves)

    def report(
        self, rule: str, severity: Severity, evidence: str, advice: str, *, source: str | None, step: int | None = None
    ) -> None:
        """`rule` is one of `stepsight.mistakes.rules`. Each mistake is reported once, unless it turns out worse."""
        steps = None if step is None else (step, step)
        self._send(
            Finding(rule=rule, severity=severity, evidence=evidence, advice=advice, source=source, step_range=steps)
        )

    def at_exit(self, function: Callable[[], object]) -> None:
        """Not in a forked child, where a framework has lost its threads and reading a tensor may hang."""
        own = os.getpid()
        self.guard.at_exit(lambda: os.getpid() == own and function())

    def report_lints(self, findings: list[Finding]) -> None:
        for finding in findings:
            self._send(replace(finding, severity="info") if finding.rule in ONLY_NOTED else finding)

    def has_reported(self, rule: str) -> bool:
        """Whether there has been a warning or an error of this rule."""
        return any(key[0] == rule and severity != "info" for key, severity in self._reported.items())

    def _send(self, finding: Finding) -> None:
        known = self._reported.get(key := key_of(finding))
        if known and SEVERITIES.index(finding.severity) <= SEVERITIES.index(known):
            return
        self._counts[f"{finding.rule} {finding.severity}"] += 1
        if self._counts[f"{finding.rule} {finding.severity}"] <= MAX_FOR_A_RULE:
            self._reported[key] = finding.severity
            self.curves.flush()
            texts = {"evidence": _sendable(finding.evidence), "advice": _sendable(finding.advice)}
            finding = replace(finding, source=finding.source and _sendable(finding.source), **texts)  # type: ignore[arg-type]
            self.clock.link.send(messages.MistakeFound(finding, self.curves.training))

    def _failed(self, error: Exception) -> None:
        if os.environ.get("STEPSIGHT_DEBUG"):
            sys.excepthook(type(error), error, error.__traceback__)
        for function in self.on_failure:
            attempt(function)
        self.clock.link.send(messages.ChecksStopped(_sendable(repr(error))))


def _sendable(text: str) -> str:
    """File names may hold bytes that are not UTF-8."""
    return text.encode(errors="replace").decode()[:LONGEST_TEXT]


@functools.cache
def _this_process() -> Checker | None:
    watched = process.this_process()
    return Checker(watched.clock, watched.compiled_calls) if watched else None


def library_imported(library: ModuleType) -> None:
    name = library.__name__
    if (checker := _this_process()) and not (name in OLDEST and too_old(name, library.__version__)):
        checker.guard.run(lambda: import_module(f"{adapters.__name__}.{name}").install(checker, library))
