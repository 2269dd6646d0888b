"""Collects the points of the curves that `run` logs by itself, and hands them to the monitor in batches."""

import math
import time
from collections.abc import Mapping

from stepsight.capture.steps import messages
from stepsight.capture.steps.clock import StepClock

LOSS, VALIDATION_LOSS, LEARNING_RATE = "train/loss", "validation/loss", "train/learning_rate"
# These names tell the health rules that the loss need not fall: in a GAN or an agent, and in a diffusion model.
OBJECTIVE, DENOISING_LOSS = "train/objective", "train/denoising_loss"
# The sum of the weights of the loss's terms. The loss is not compared across a change of it.
TERMS = "train/terms"
# As `log_gradients` names them. The others end with a weight's name.
TOTAL_NORM, LAYER_NORM, UPDATE_RATIO, DEAD_UNITS = "grad_norm/total", "grad_norm/", "update_ratio/", "dead_units/"
MAX_LAYERS = 48
"""Of a deeper model, this many weights have curves of their own."""

SEND_PERIOD_S = 1.0
# A message must fit the socket's buffer, since we never wait for the monitor.
MAX_VALUES_A_MESSAGE = 600
MAX_SCRIPT_TAGS, LONGEST_TAG = 2000, 150


class Curves:
    def __init__(self, clock: StepClock) -> None:
        self._clock = clock
        self._script_tags: set[str] = set()
        self.forget_parent()

    def forget_parent(self) -> None:
        self._training = 0
        self.earlier_steps = 0
        """Of the steps that the checks have counted, this many belong to the trainings before this one."""
        self._points: list[messages.CurvePoint] = []
        self._values = 0
        self._sent_at = 0.0

    @property
    def training(self) -> int:
        """Counts from 1. A mistake may be found before the first has begun."""
        return max(self._training, 1)

    def begin_training(self, earlier_steps: int = 0) -> None:
        """Another model is about to be trained, as in a loop over folds. Its curves go to a run of their own."""
        self.flush()
        self._training, self.earlier_steps = self._training + 1, earlier_steps

    def add(self, step: int, values: Mapping[str, float], wall_time: float | None = None) -> None:
        """Within a training, no tag's steps may go back. The monitor thins the points out."""
        if step <= self.earlier_steps:
            return
        now = time.time()
        self._points.append(
            (wall_time or now, step - self.earlier_steps, {tag: str(value) for tag, value in values.items()})
        )
        self._values += len(values)
        if self._values >= MAX_VALUES_A_MESSAGE or not 0 <= now - self._sent_at < SEND_PERIOD_S:
            self.flush()

    def script_logs(self, tag: str, folder: str | None = None) -> None:
        """The script logs this itself, so our curve of the same thing is left out. `folder` is where, if known."""
        if tag not in self._script_tags and len(self._script_tags) < MAX_SCRIPT_TAGS:
            self._script_tags.add(tag)
            tag, folder = (text and text.encode(errors="replace").decode() for text in (tag[:LONGEST_TAG], folder))  # type: ignore[assignment]
            self._clock.link.send(messages.ScriptLogs(tag, folder))

    def flush(self) -> None:
        points, self._points, self._values, self._sent_at = self._points, [], 0, time.time()
        if points:
            self._clock.link.send(messages.CurvePoints(self.training, points))


def spread(count: int, limit: int = MAX_LAYERS) -> list[int]:
    """At most `limit` indices below `count`, evenly spaced from the first to the last."""
    return list(range(count)) if count <= limit else [math.floor(i * (count - 1) / (limit - 1)) for i in range(limit)]
