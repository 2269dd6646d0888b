"""The report that `diagnose` returns. Fields may be added, but are never removed or changed in meaning."""

from dataclasses import dataclass, field
from typing import Any

from stepsight.model.finding import Finding
from stepsight.model.optimization import Optimization

PARTS = ("input", "host", "compile", "compute", "transfer", "collective", "stall")
# The verdict on a run whose accelerator left no work in the trace.
UNKNOWN = "unknown"


@dataclass(frozen=True, kw_only=True)
class Step:
    number: int
    start_ms: float
    """From the start of its host's trace."""
    ms: float
    parts_ms: dict[str, float]


@dataclass(frozen=True, kw_only=True)
class Stage:
    """A pipeline stage as the user wrote it. Times are per step; they are None for a stage that left no event."""

    kind: str
    position: int
    name: str | None
    """The stage's `name=`, or else its function's."""
    source: str | None
    inputs: list[int] = field(default_factory=list)
    """Indices into the profile's `pipeline`."""
    wait_ms: float | None = None
    """How much of the loop's wait this stage causes."""
    busy_ms: float | None = None
    """Its own work, summed over threads, whether or not the loop waited for it."""
    elements: float | None = None
    parallelism: float | None = None
    buffered: float | None = None
    buffer_size: float | None = None
    python: bool = False


@dataclass(frozen=True, kw_only=True)
class Op:
    """Per step, and per device where there are several."""

    name: str
    calls: float
    self_ms: float


@dataclass(frozen=True, kw_only=True)
class Operator:
    """An operator with one set of shapes, per step and device. What the trace does not tell is None."""

    name: str
    shapes: list[Any] | None
    dtype: str | None
    calls: float
    device_ms: float
    tflops: float | None
    gbps: float | None
    source: str | None
    kernel_class: str
    peak_percent: float | None
    """Of the device's FLOP/s in its precision."""
    bandwidth_percent: float | None
    module: str | None
    backward_of: str | None
    kernels: list[Op]


@dataclass(frozen=True, kw_only=True)
class Module:
    """Its times are per step and device, and include those of the modules inside it."""

    path: list[str]
    device_ms: float
    forward_ms: float
    backward_ms: float


@dataclass(frozen=True, kw_only=True)
class Transfer:
    """The copies of one route, per step and device."""

    route: str
    calls: float
    ms: float
    exposed_ms: float
    """While the device did nothing else."""
    bytes: int | None
    gbps: float | None


@dataclass(frozen=True, kw_only=True)
class Collective:
    """Per step and device. Parting waiting from sending takes the traces of several ranks."""

    name: str
    calls: float
    ms: float
    bytes: int | None
    waiting_ms: float | None
    sending_ms: float | None
    gbps: float | None
    """The bus bandwidth while sending. If that is unknown, it is over `ms`, and a lower bound."""


@dataclass(frozen=True, kw_only=True)
class Held:
    """The allocations of one operator and line."""

    operator: str | None
    source: str | None
    bytes: int
    count: int


@dataclass(frozen=True, kw_only=True)
class Memory:
    """One allocator."""

    name: str
    on_device: bool
    peak_bytes: int
    reserved_bytes: int | None
    """The most that it held, in use or not."""
    capacity_bytes: int | None
    earlier_bytes: int
    """The part of the peak that was allocated before the capture, such as weights."""
    alive: list[Held]
    """The largest parts of the rest."""


@dataclass(frozen=True, kw_only=True)
class Host:
    host: str
    file: str
    steps: int
    step_ms: float
    percent: dict[str, float]
    verdict: str
    bottleneck: Stage | None
    per_step: list[Step]


@dataclass(frozen=True, kw_only=True)
class Profile:
    """One capture. Its figures are the straggler's, or without one the mean of its hosts."""

    run: str
    capture: str
    framework: str
    devices: list[str]
    steps: int
    steps_inferred: bool
    step_ms: float
    spread_ms: float
    """The standard deviation between steps."""
    percent: dict[str, float]
    verdict: str
    straggler: str | None
    bottleneck: Stage | None
    per_step: list[Step]
    pipeline: list[Stage]
    """Source first."""
    ops: list[Op]
    """The most expensive first."""
    hosts: list[Host]
    profiler_ms: float = 0.0
    """About how much of `step_ms` is the profiler's own cost; 0 if that is unknown, or under a tenth."""
    unexplained_wait_ms: float = 0.0
    """What is left of the `input` part after the stages' waits."""
    host: str | None = None
    """The host that these figures are for, if they are not the mean over several."""
    missing_hosts: int = 0
    """How many of the job's hosts are left out, because their files are absent or cannot be read."""
    job: str | None = None
    """The whole run that this capture is part of, if one was recorded."""
    contradiction: str | None = None
    """If these steps are not typical of the whole run: what the run was like, as a sentence."""
    omitted_pause_ms: float | None = None
    """How long the loop stayed away after these steps, if that ended the capture and the loop came back."""
    may_hide_input: bool = False
    """The capture could not see all that makes a batch, so some of that may count as other parts."""
    device_name: str | None = None
    unrecorded_device: str | None = None
    """The kind of accelerator that the run used, if the trace has none of its work."""
    blocked_ms: float = 0.0
    """Per step, the host's time in synchronisation and in copies to or from pageable memory."""
    peak_memory_bytes: int | None = None
    """The highest peak of a device's allocator."""
    kernel_classes_ms: dict[str, float] = field(default_factory=dict)
    passes_ms: dict[str, float] = field(default_factory=dict)
    """The kernels' time in the forward pass, the backward pass and the optimiser, without collectives."""
    mfu_percent: float | None = None
    """Model FLOP utilisation: the share of the step that its matrix FLOPs would take at the device's peak."""
    efficient: bool = False
    operators: list[Operator] = field(default_factory=list)
    modules: list[Module] = field(default_factory=list)
    """Those with a hundredth of the kernels' time, each before those inside it."""
    transfers: list[Transfer] = field(default_factory=list)
    collectives: list[Collective] = field(default_factory=list)
    memory: list[Memory] = field(default_factory=list)
    profiler_messages: list[str] = field(default_factory=list)
    """The errors and warnings that the profiler left in the trace."""


@dataclass(frozen=True, kw_only=True)
class CostlyLine:
    source: str
    function: str
    phase: str
    seconds: float
    text: str


@dataclass(frozen=True, kw_only=True)
class Rank:
    """One of a job's training processes."""

    name: str
    host: str
    steps: int
    seconds: float
    training_s: float
    phases_s: dict[str, float]
    peak_memory_bytes: int


@dataclass(frozen=True, kw_only=True)
class WholeRun:
    """One `stepsight run`. Its figures are the straggler's if there is one, and otherwise the first rank's."""

    run: str
    job: str
    """Tells apart the runs of one folder."""
    script: str
    framework: str | None
    started: float
    """Seconds since 1970."""
    state: str
    finished: bool
    summary: str
    seconds: float
    training_s: float
    """`seconds` without start-up, and without the time that went to taking traces."""
    steps: int
    step_ms: float
    """Training time per step, with every phase in it."""
    peak_memory_bytes: int
    phases_s: dict[str, float]
    lines: list[CostlyLine]
    """The costliest, first."""
    pipeline: list[Stage]
    """The stages of a DataLoader or a PyDataset."""
    ranks: list[Rank]
    straggler: str | None
    is_optimized: bool = False
    optimizations: list[Optimization] = field(default_factory=list)
    exception: str | None = None
    """What a failed job raised, such as `KeyError at train.py:12`."""
    mistaken_lines: dict[str, str] = field(default_factory=dict)
    """The text of the lines that its mistakes name, by `file:line`."""


@dataclass(frozen=True, kw_only=True)
class Problem:
    """A file that could not be read."""

    path: str
    message: str


@dataclass(frozen=True, kw_only=True)
class SkippedRule:
    rule: str
    run: str
    capture: str | None = None
    job: str | None = None
    reason: str


@dataclass(frozen=True, kw_only=True)
class HealthCheck:
    """What the health rules could check in one training."""

    run: str
    judged: bool
    """Whether its training loss could be judged. If not, having no findings does not mean that it is healthy."""
    losses: list[str]
    """The tags that were taken for its training loss: the total, or each term."""
    rules: list[str]
    """The rules that had the data they need."""


@dataclass(frozen=True, kw_only=True)
class Report:
    schema: int = 1
    runs: list[WholeRun] = field(default_factory=list)
    profiles: list[Profile]
    findings: list[Finding]
    problems: list[Problem]
    skipped_rules: list[SkippedRule]
    health: list[HealthCheck] = field(default_factory=list)
