"""The short way through a step, for when no check is waiting for anything.

A step on a CPU leaves its caches cold, so that each Python call costs microseconds and the full checks would take 4% of
a 5 ms step. Here a step only notes its loss. Anything unusual, and now and then the clock, hands over to the Loop.
"""

from math import isfinite
from threading import get_ident
from time import time
from typing import Any

import torch
from torch import Tensor

from stepsight.checking.pytorch.loop import Loop
from stepsight.checking.pytorch.training_log import SAMPLE_EVERY, Update

LONGEST_S, MAX_HELD_LOSSES = 0.5, 100
_graph_task = torch._C._current_graph_task_id


class Routine:
    """All of PyTorch's hooks call this. A forked child gives it a new Loop."""

    def __init__(self, loop: Loop) -> None:
        self.start(loop)

    def start(self, loop: Loop) -> None:
        self.loop = loop
        self._numbers: dict[int, int] = {}
        """The training's optimisers, by id. Empty while the Loop hears of everything."""
        self._updates: list[Update] = []
        self._losses: list[float] = []
        self._open_update: tuple[Any, ...] = ()
        self._thread: int | None = None
        self._sample_at = self._end_at = 0.0
        self._most_updates = 0
        self._is_over = False

    # These three run with Dynamo on, so they call no Python code.

    def wants_backward(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        # Activation checkpointing runs backward passes inside a backward pass.
        if not (args and kwargs.get("accumulate_grad")) or _graph_task() != -1:
            return False
        loop = self.loop
        if self._thread != get_ident() or loop.clock.fit:
            return True
        if len(outputs := args[0]) == 1 and type(loss := outputs[0]) is Tensor and loss.is_cpu and not loss.ndim:
            value = loss.tolist()
            if type(value) is float and isfinite(value) and len(self._losses) < MAX_HELD_LOSSES:
                self._losses.append(value)
                loop.is_between_steps = loop.modes.is_training_mode_asked = False
                return False
        return True

    def opens_update(self, given: tuple[Any, ...]) -> bool:
        if self._is_over or id(given[0]) not in self._numbers or self._thread != get_ident():
            return False
        self._open_update, self.loop.is_between_steps = given, False
        return True

    def closes_update(self, given: tuple[Any, ...]) -> bool:
        if not self._open_update or self._open_update[0] is not (optimizer := given[0]):
            return False
        loop, updates, now = self.loop, self._updates, time()
        updates.append((now, self._numbers[id(optimizer)], self._losses, optimizer.param_groups[0].get("lr")))
        self._open_update, self._losses, loop.is_between_steps = (), [], True
        count = len(updates)
        self._is_over = now >= self._end_at or count >= (
            SAMPLE_EVERY - 1 if now >= self._sample_at else self._most_updates
        )
        if (weight := loop.log.last_weight()) is not None:
            loop.log.last_version = weight._version
        return True

    def before_backward(self, args: tuple[Any, ...], _kwargs: object) -> bool:
        """Returns whether `after_backward` is wanted."""
        if is_watching := self.loop.is_watching():
            self.end()
            self.loop.before_backward(args[0])
        return is_watching

    def after_backward(self, *_: object) -> None:
        self.loop.after_backward()

    def before_update(self, *given: Any) -> None:
        if self.loop.is_watching():
            self.end()
            self.loop.before_update(*given)

    def after_update(self, optimizer: Any, *_: object) -> None:
        loop = self.loop
        if not self._numbers and loop.is_watching():
            loop.after_update(optimizer)
            # A mode, or a weight's own class, would run Python code as we read the weight's version.
            if loop.is_idle() and not torch.overrides.has_torch_function((loop.log.last_weight(),)):
                self._numbers, self._thread = loop.log.numbers(), get_ident()
                self._sample_at, self._end_at = time() + loop.log.budget.wait_s, time() + LONGEST_S
                self._most_updates = max(loop.log.updates_until_sample, SAMPLE_EVERY - 1)

    def fetched(self, iterator: Any, batch: Any, error: BaseException | None) -> None:
        loop = self.loop
        is_watching = (self._thread == get_ident() and not loop.clock.fit) or loop.is_watching()
        # A dataset may read from a loader of its own.
        if not is_watching or loop.clock.state.fetching_since:
            return
        source = None if error else loop.loaders.fetched(iterator, batch)
        if not (self._numbers and source and source.role == "train"):
            self.end()
            loop.fetched(iterator, source, error)

    def switching(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        is_training = (args[1] if args[1:] else kwargs.get("mode", True)) is not False
        if self.loop.is_watching():
            self.loop.modes.switching(args[0], is_training)
            if not is_training:
                self.end()

    def gradients_switched(self, *_: object) -> None:
        if not torch.is_grad_enabled() and self.loop.is_watching() and self.loop.gradients_turned_off():
            self.end()

    def optimizer_made(self, optimizer: Any) -> None:
        """It may have the id of one that is gone."""
        if self.loop.is_watching():
            self.end()
        self.loop.models.optimizer_made(optimizer)

    def optimizer_loaded(self, optimizer: Any) -> None:
        if self.loop.is_watching():
            self.end()
            self.loop.log.state_loaded(optimizer)

    def end(self) -> None:
        if self._numbers:
            updates, losses, open_update = self._updates, self._losses, self._open_update
            self.start(self.loop)
            self.loop.catch_up(updates, losses)
            if open_update:
                self.loop.before_update(*open_update)
