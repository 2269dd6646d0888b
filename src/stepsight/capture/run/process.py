"""Sets up the step clock and the tracer in a process of `stepsight run` that has imported a framework."""

import functools
from typing import Any

from stepsight.capture.frameworks.instrumentation import Instrumentation
from stepsight.capture.run import config
from stepsight.capture.run.profiler_conflicts import give_way_to_profilers
from stepsight.capture.run.tracer import Tracer
from stepsight.capture.steps.clock import StepClock
from stepsight.capture.steps.monitor_link import MonitorLink
from stepsight.capture.tracing.problems import failure_note, unsupported_note
from stepsight.capture.tracing.session import Session
from stepsight.model.versions import OLDEST, too_old
from stepsight.patching.guard import Guard, attempt
from stepsight.tfgraph import sites


class WatchedProcess:
    def __init__(self, run: config.RunConfig) -> None:
        self.guard = Guard(self._failed)
        self.clock = StepClock(MonitorLink(run.monitor))
        self._tracer = Tracer(run, self.clock, self.guard)
        self._instrumentation = Instrumentation(self.clock, self.guard)
        self.compiled_calls = self._instrumentation.compiled_calls
        self.clock.subscribers.append(self._tracer)
        self.guard.in_forked_child(self.clock.start_in_forked_child)
        self.guard.in_forked_child(self._tracer.forget_parent)

    def attach(self, framework: Any) -> None:
        if framework.__name__ in OLDEST and (reason := too_old(framework.__name__, framework.__version__)):
            self._tracer.result.unsupported.append(unsupported_note(reason))
        self._tracer.write_result()
        self._instrumentation.install(framework)
        self._instrumentation.undo += give_way_to_profilers(framework.__name__)
        if framework.__name__ == "tensorflow":
            self._instrumentation.patch(framework.data.Dataset, "__init__", sites.noting_site)

    def detach(self) -> None:
        Session.on_created = None
        self._instrumentation.remove()

    def _failed(self, error: Exception) -> None:
        self.clock.state.fetching_since = 0
        self.clock.state.has_failed = True
        self.detach()
        attempt(self._tracer.abandon, error)
        self._tracer.note_problem(failure_note(error))


@functools.cache
def this_process() -> WatchedProcess | None:
    run = config.from_environment()
    return WatchedProcess(run) if run else None


def framework_imported(framework: Any) -> None:
    if process := this_process():
        process.guard.run(process.attach, framework)
