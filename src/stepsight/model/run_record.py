"""The record of one training process from start to exit, in `stepsight/<job>/<process>.stepsight-run` (JSON).

The file is replaced every few seconds while the job runs, and its size is bounded however long that is. Files that a
release wrote must open in every later one: add fields with defaults, and never change a meaning.
"""

import re
from typing import Annotated, Literal

import msgspec

from stepsight.model.finding import Finding
from stepsight.model.optimization import Optimization

FORMAT = 1
FOLDER = "stepsight"
SUFFIX = ".stepsight-run"
REQUEST_SUFFIX = ".stepsight-request"
# The monitor writes at least every five seconds. A running job whose record stands still this long has lost it.
SILENT_AFTER_S = 45.0
# A brief training may fall between the samples, which then leave it no time at all.
MEASURABLE_S = 1e-4
# Each process also logs its speed, and the curves of each model that it trains, as runs of these names.
SCALARS_FOLDER = re.compile(r"(^|/)\d{4}(_\d\d){5}_[0-9a-f]{4}/((process|rank\d+\.)\d+|training(-\d+)?)$")

Phase = Literal["startup", "input", "compile", "step", "evaluation", "checkpoint", "gc", "host"]
PHASES: tuple[Phase, ...] = ("startup", "input", "compile", "step", "evaluation", "checkpoint", "gc", "host")
State = Literal["running", "finished", "failed", "killed"]
Amount = Annotated[float, msgspec.Meta(ge=0, le=1e18)]
Count = Annotated[int, msgspec.Meta(ge=0, le=10**18)]

# Stages of a loader that are not the user's transforms.
WORKER_START, GET_ITEM, COLLATE, SAMPLER, HAND_OVER = "worker start", "__getitem__", "collate", "sampler", "hand-over"
# The stage of an epoch's first fetch from a source that has no workers to start.
FIRST_BATCH = "first batch"
# The stages in which a tf.data iterator is made, and in which Keras's `fit` drops the last epoch's.
OPENING, CLOSING = "opening", "closing"
# The stage of a line inside the step that runs plain Python or NumPy, and not the framework.
PYTHON = "Python"
# The stage of a line inside the step that runs JAX op by op, outside `jax.jit`.
EAGER = "eager"
# The same for TensorFlow, outside `tf.function`.
TF_EAGER = "eager TensorFlow"
# The stage of a line for whose ops PyTorch's anomaly detection records tracebacks.
ANOMALY_DETECTION = "anomaly detection"
# The stage of a line that indexes JAX arrays, outside `jax.jit`.
INDEXING = "indexing"
# The stage of a line inside the step for which Flax NNX takes the model's objects apart, or puts them together.
TRAVERSAL = "traversal"
# The kind of loader that Keras's `fit` makes itself, for arrays.
ARRAYS = "arrays"


class Frame(msgspec.Struct, frozen=True, omit_defaults=True):
    """A line of the user's code, or a function of a library."""

    file: str
    """Relative to the working folder or to site-packages, so that it gives no home folder away."""
    function: str
    line: Count = 0
    """0 for a library's function."""
    text: str = ""
    call: str = ""
    """What the line was calling, as it is written there."""

    @property
    def source(self) -> str:
        return f"{self.file}:{self.line}"


def source_of(frame: Frame | None) -> str | None:
    return frame.source if frame else None


class Line(msgspec.Struct, omit_defaults=True):
    """The time that the training thread spent on one line, or waiting for a worker that was on it."""

    phase: Phase
    frame: Frame | None
    """The innermost line of the user's code, if there was one."""
    seconds: Amount = 0
    library: str = ""
    """The library function that had the time, if the line itself does not show it."""
    stage: str = ""
    """For input, the loader's stage. Inside the step, `PYTHON`, `EAGER`, `TRAVERSAL` or nothing."""
    caller: Frame | None = None
    """For evaluation, the line that starts it."""
    in_worker: bool = False
    in_library: bool = False
    """The line only runs a library's loop or loader, and the time was spent in there."""
    steps: Count = 0
    """In how many steps it was sampled. A line that is shorter than the sampling period is missed in some."""
    first_step: Count = 0
    first_seconds: Amount = 0
    """The part of `seconds` that fell in `first_step`."""


class LoaderStage(msgspec.Struct, omit_defaults=True):
    name: str
    frame: Frame | None = None
    wait_s: Amount = 0
    busy_s: Amount = 0
    """Summed over the workers, whether or not the loop waited."""


class Loader(msgspec.Struct, omit_defaults=True):
    """The source that training reads from."""

    kind: str
    """`DataLoader`, `PyDataset`, `tf.data`, `ARRAYS`, or the class's name."""
    dataset: str = ""
    source: str | None = None
    """The line that built it."""
    workers: Count = 0
    persistent: bool = False
    is_stream: bool = False
    """An IterableDataset, which every worker would read in full."""


class ResourceUse(msgspec.Struct, omit_defaults=True):
    """Means over an interval. Memory is at its end."""

    cpu_cores: Amount = 0
    """Used by the process and its workers."""
    other_cpu_cores: Amount = 0
    """Used by programs outside the job."""
    cpu_wait: Amount = 0
    """The share of the time in which the training thread was ready to run and had no core."""
    memory_bytes: Amount = 0
    workers_memory_bytes: Amount = 0
    available_bytes: Amount = 0
    read_bytes_per_s: Amount = 0
    written_bytes_per_s: Amount = 0
    gpu_percent: Amount | None = None
    gpu_memory_bytes: Amount | None = None


class Interval(msgspec.Struct, omit_defaults=True):
    start_s: Amount
    seconds: Amount
    steps: Amount
    phases_s: dict[Phase, Amount]
    usage: ResourceUse
    samples: Amount = 0
    """Training examples, where the batch size is known."""
    overhead_s: Amount = 0
    """The part of `host` that went to starting a profiler and saving its trace."""
    stacks: list[tuple[Phase, Count, Amount]] = []
    """Seconds by phase and innermost node."""


class RecordedTrace(msgspec.Struct):
    file: str
    """Relative to the log folder."""
    start_s: Amount
    seconds: Amount
    first_step: Count
    steps: Count


class RunRecord(msgspec.Struct, kw_only=True):
    format: int
    job: str
    """The same for all processes that one `stepsight run` started."""
    rendezvous: str | None = None
    """The same for ranks that met at one address, also if each has a `stepsight run` of its own."""
    rank: Count | None = None
    world_size: Count = 1
    host: str = ""
    script: str = ""
    framework: str | None = None
    started: Amount = 0
    """Seconds since 1970."""
    state: State = "running"
    was_interrupted: bool = False
    """It was ended by Ctrl-C, and so by someone who was watching."""
    exception: str | None = None
    """What ended the job, such as `KeyError at train.py:12`. Records get shared, so its message is left out."""
    steps: Count = 0
    iterations: Count = 0
    """Turns of the loop. Keras's `steps_per_execution` puts several steps into one."""
    trains: bool = True
    """False if no gradient or update was seen, so that a step is only a fetch or a compiled call."""
    is_sampled: bool = True
    """False if the stacks could not be read. Only the wait for batches is then told apart from the rest."""
    is_whole_process: bool = True
    """False if it covers one loop that was given to `stepsight.profile`, `Profiler` or the Keras callback."""
    cores: Amount = 1
    peak_memory_bytes: Count = 0
    intervals: list[Interval] = []
    frames: list[Frame] = []
    nodes: list[tuple[int, Count]] = []
    """The call tree. Each node has its parent, which comes before it or is -1, and its frame."""
    lines: list[Line] = []
    loader: Loader | None = None
    stages: list[LoaderStage] = []
    settings: dict[str, Frame] = {}
    """Where the user's code names a library's setting, such as `save_steps`."""
    accumulating: list[Frame] = []
    """Lines of the loop that add a computed value to a list or a total. A leak is likely to be among them."""
    traces: list[RecordedTrace] = []
    is_optimized: bool = False
    optimizations: list[Optimization] = []
    """The sources that `--optimize` looked at."""
    mistakes: list[Finding] = []
    """What the checks found in the script."""
    mistaken_lines: dict[str, str] = {}
    """The text of their lines, by `file:line`."""
    curves: list[str] = []
    """The runs that hold the curves of its trainings. Here and in the findings, they are relative to the log folder."""
    symptoms: list[Finding] = []
    """What the health rules found in those curves."""
    judged: dict[str, list[str]] = {}
    """For each of those runs that has a loss, the health rules that could be checked."""
    script_logs: list[str] = []
    """The folders that the script logs curves to itself, relative to the log folder."""
    checks_failure: str | None = None
    """The error of ours that stopped the checks."""

    @property
    def seconds(self) -> float:
        return sum(interval.seconds for interval in self.intervals)


class TraceRequest(msgspec.Struct, kw_only=True):
    """Asks all ranks of a job for a trace, in `stepsight/<rendezvous or job>.stepsight-request`."""

    format: int
    made: Amount
    """Seconds since 1970, which also tells one request from the next."""
    iteration: Count
    """Where the trace begins, so that all ranks record the same steps."""
    replaces: bool = False
    """The last trace was not typical of the run, and goes once this one is saved."""
    step_s: Amount = 0
    """How long an iteration takes now."""
