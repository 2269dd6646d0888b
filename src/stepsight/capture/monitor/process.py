"""One Python process of the job, as the monitor sees it."""

from dataclasses import dataclass, field

from stepsight.capture.monitor.phases.workers import own_part
from stepsight.capture.monitor.sampling.locations import Stack
from stepsight.capture.monitor.sampling.stacks import StackReader
from stepsight.capture.monitor.usage import ProcessCounters


@dataclass(eq=False)
class Process:
    pid: int
    parent: "Process | None"
    started: float
    reader: StackReader | None
    """None if its stacks cannot be read."""
    counters: ProcessCounters
    children: "list[Process]" = field(default_factory=list)
    is_training: bool = False
    has_exited: bool = False

    def workers(self) -> "list[Process]":
        """Its descendants, other than those that train themselves."""
        return [one for child in self.children if not child.is_training for one in (child, *child.workers())]

    def helper_stacks(self, training_thread: int) -> list[Stack]:
        stacks = self.reader.other_stacks(training_thread) if self.reader else []
        for worker in self.workers():
            stacks += worker.reader.other_stacks() if worker.reader else []
        return [own_part(stack) for stack in stacks]

    def is_alive(self) -> bool:
        return self.reader.is_alive() if self.reader else self.counters.is_running()

    def close(self) -> None:
        self.has_exited = True
        if self.reader:
            self.reader.close()
            self.reader = None
        if self.parent and self in self.parent.children:
            self.parent.children.remove(self)
