"""One look at a training process."""

from dataclasses import dataclass

from stepsight.capture.monitor.sampling.locations import Stack
from stepsight.model.run_record import ResourceUse


@dataclass(slots=True)
class StackSample:
    """The counts and the seconds are totals since the process started."""

    time: float
    steps: float = 0
    iterations: int = 0
    examples: float = 0
    fetch_seconds: float = 0
    iterator_seconds: float = 0
    """TensorFlow's own count of the wait for its iterators, which includes fetches inside a graph."""
    signal: int = 0
    """What the steps were being counted by."""
    stack: Stack | None = None
    is_fetching: bool = False
    is_first_fetch: bool = False
    other_source: int = 0
    is_collecting: bool = False
    is_device_busy: bool = False
    """With training steps that were queued earlier."""
    helpers: list[Stack] | None = None
    """The stacks of the process's other threads and of its workers, if they were read."""
    counts_busy: bool = False
    """The helpers were read on schedule, and not because the loop waited. Only then are they a fair sample."""
    usage: ResourceUse | None = None
    """Set on the sample that ends an interval."""
