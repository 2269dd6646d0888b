"""The messages that a job's processes send to the monitor, as JSON."""

import os
from typing import TYPE_CHECKING, Literal

import msgspec

from stepsight.model.finding import Finding
from stepsight.model.optimization import Optimization
from stepsight.model.run_record import Loader, State

if TYPE_CHECKING:
    from stepsight.capture.tracing.saving import CaptureResult
    from stepsight.capture.tracing.window import Window

Position = tuple[str, int, str]
"""A file, a line and a function."""
Raised = tuple[str, list[tuple[str, int]]]
"""An exception's kind, and the file and line of its frames."""
CurvePoint = tuple[float, int, dict[str, str]]
"""A wall time, a step, and values by tag. They are text, since JSON has no NaN."""


class _Message(msgspec.Struct, tag=True, kw_only=True):
    pid: int = msgspec.field(default_factory=os.getpid)


class Hello(_Message):
    """Comes with the process's memory, where the system has a file for that. `connection.introduce` writes it."""

    parent: int
    started: float
    interpreter: str
    type_address: int


class TrainingStarted(_Message):
    """Comes with the shared state the first time. It is sent again when a stronger signal appears."""

    script: str
    user_package: str | None
    """The package that `__main__` belongs to. It is the user's code even if it is installed."""
    framework: str | None
    rank: int | None
    world_size: int
    rendezvous: str | None


class CallPath(_Message):
    """The stack, outermost first, from which a step was signalled or a compiled function was called."""

    role: Literal["step", "gradient", "evaluation"]
    positions: list[Position]


class CellSource(_Message):
    """The text of code that has no file, such as a notebook's cell. It comes before the first CallPath through it."""

    file: str
    text: str


class CompiledCall(_Message):
    """A line that calls compiled code. JAX makes such calls without a Python frame that a sample could show."""

    file: str
    line: int


class TrainingSource(_Message):
    loader: Loader


class Optimized(_Message):
    """Replaces an earlier message about the same source."""

    optimization: Optimization


class MistakeFound(_Message):
    finding: Finding
    training: int
    """As in CurvePoints."""


class CurvePoints(_Message):
    training: int
    """Counts the models that the process has trained, from 1."""
    points: list[CurvePoint]


class ScriptLogs(_Message):
    """The script logs this tag itself."""

    tag: str
    folder: str | None


class ChecksStopped(_Message):
    error: str


class TraceSaved(_Message):
    path: str
    started: float
    ended: float
    first_step: int
    steps: int
    input_s: float
    """How long the traced steps waited for batches."""
    removed: str | None = None
    """The trace that it replaced."""


def trace_saved(result: "CaptureResult", window: "Window", removed: str | None = None) -> TraceSaved:
    path = str(result.path)
    return TraceSaved(path, window.started, window.ended, window.first_step, result.steps, window.input_s, removed)


class Flush(_Message):
    """Asks the monitor to write its records now."""


class Finish(_Message):
    state: State
    was_interrupted: bool = False
    exceptions: list[Raised] = []
    """Those that ended the job's processes."""


FromChecks = MistakeFound | CurvePoints | ScriptLogs | ChecksStopped
FromClock = Hello | TrainingStarted | CallPath | CellSource | CompiledCall | TrainingSource | TraceSaved
Message = FromClock | FromChecks | Optimized | Flush | Finish
