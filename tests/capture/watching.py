"""What `stepsight run` attaches to a script, in the test's own process, which spares a framework's start.

No monitor listens, so each of these tests also shows that training goes on without one.
"""

import contextlib
import runpy

from stepsight.capture.run.config import RunConfig, read_results
from stepsight.capture.run.process import WatchedProcess
from stepsight.capture.steps.shared_state import SharedState
from stepsight.capture.tracing.session import Session

NO_TRACE = 10**6
"""A warm-up that no test outlasts."""


@contextlib.contextmanager
def unattached(folder, *, warmup=3, steps=5):
    process = WatchedProcess(RunConfig(str(folder / "logs"), warmup, steps, str(folder), str(folder / "no monitor")))
    try:
        yield process
    finally:
        process.detach()
        # Python keeps the process's fork hooks for good, and shared memory would keep a file descriptor open.
        process.clock.state = SharedState.from_buffer_copy(process.clock.state)


def attach(process, *frameworks):
    for framework in frameworks:
        process.guard.run(process.attach, framework)


@contextlib.contextmanager
def watched(folder, *frameworks, **options):
    """Yields the step clock, and checks afterwards that no hook failed and no profiler was left on."""
    with unattached(folder, **options) as process:
        attach(process, *frameworks)
        try:
            yield process.clock
        finally:
            if left_on := Session.recording_now:
                left_on.discard()
    assert not process.guard.has_failed, result_of(folder).problems
    assert not left_on


def run_script(folder, script, *frameworks):
    """Returns the script's variables."""
    (folder / "train.py").write_text(script)
    with contextlib.chdir(folder), watched(folder, *frameworks):
        return runpy.run_path("train.py", run_name="__main__")


def result_of(folder):
    (result,) = read_results(folder)
    return result
