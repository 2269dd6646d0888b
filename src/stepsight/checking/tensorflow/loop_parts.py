"""What is known of a hand-written loop: its gradients, and the functions that make its steps."""

import functools
from dataclasses import dataclass, field
from typing import Any

from stepsight.capture.frameworks.variants import Variants
from stepsight.checking.budget import Budget
from stepsight.checking.compiled import tensors
from stepsight.checking.compiled.late_scalars import LateScalars
from stepsight.checking.compiled.model_curves import UNDECIDED_STEPS
from stepsight.checking.keras.training import Training
from stepsight.checking.tensorflow.traced_loss import TracedLoss

# Reading a metric's variable before and after a step takes about as long as all our other work on it.
SUMS_SHARE, FREE_SUMS_S = 0.001, 0.02
_BATCH_TYPES = frozenset({"EagerTensor", "ndarray", "PerReplica", "tuple", "dict"})


@dataclass
class Gradient:
    loss: Any
    weights: list[Any]
    line: str | None

    @property
    def design(self) -> object:
        """It is the same for each fold's model."""
        return self.line, [tensors.shape_of(one) for one in self.weights]


@dataclass
class Loop:
    training: Training
    leader: int
    """The first weight of the gradient that counts the steps. A GAN has others."""
    losses: LateScalars
    design: object
    is_in_step: bool = False
    followers_steps: int = 0
    """Since the leader's last."""
    is_search: bool = False

    def note_search(self, is_search: bool) -> None:
        if is_search != self.is_search:
            self.is_search, training = is_search, self.training
            self.losses.flush()
            training.queue.then(functools.partial(training.log.note_search, training.step, is_search))

    def is_led_by(self, key: int) -> bool:
        """Call it for each gradient. If the leader has stopped, this one takes over."""
        self.followers_steps = 0 if key == self.leader else self.followers_steps + 1
        if self.followers_steps > UNDECIDED_STEPS:
            self.leader = key
        return key == self.leader


@dataclass
class StepFunction:
    loop: Loop
    key: int
    loss: TracedLoss
    variants: Variants
    takes_only_tensors: bool
    sums: Budget = field(default_factory=lambda: Budget(SUMS_SHARE, FREE_SUMS_S))

    @property
    def leads(self) -> bool:
        return self.key == self.loop.leader


def batch_of(args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any] | None:
    """The tensors among a step's arguments. A model or an iterator is none."""
    given = [one for one in (*args[1:], *kwargs.values()) if type(one).__name__ in _BATCH_TYPES]
    return given or None
