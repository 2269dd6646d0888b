"""The training of one model, by `fit` or by a hand-written loop: it samples the steps, and runs the rules."""

import functools
import math
import weakref
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from typing import Any

import numpy as np

from stepsight.checking.budget import LONGEST_GAP, Budget
from stepsight.checking.checker import Checker
from stepsight.checking.compiled.kept_data import KEPT_BATCHES
from stepsight.checking.compiled.leftovers import leftovers_of
from stepsight.checking.compiled.model_curves import ModelCurves
from stepsight.checking.compiled.non_finite import NonFinite
from stepsight.checking.devices.read_queue import ReadQueue
from stepsight.checking.keras import input_scale, optimizers, untrained, wrong_mode
from stepsight.checking.keras.forward import ForwardPass
from stepsight.checking.keras.recorder import KEPT_PASSES, recorder_of
from stepsight.checking.keras.updates import StepSample
from stepsight.checking.keras.variables import Snapshot, Values, ValuesOf, is_real, key_of, name_of, own_values, size_of

SAMPLING_SHARE, SENTINEL_SHARE = 0.0005, 0.0005
WATCHED_STEPS = 100
"""A gradient is most often NaN early on, so the sentinel is sampled after each of these steps."""
SAMPLING_GAP = 10
"""The fewest steps from one sample to the next."""
QUIET_STEPS = 16
"""When nothing is due, the clock is not even looked at for this many steps."""
REVIEW_AFTER = 20
"""Steps. LoRA's first matrix, and the layers before a head that starts at zero, get their gradient in the second."""
LONGEST_SEARCH, EPOCH_RISE = 1000, 1.05
"""A rising rate is sampled more often: for this many steps, and in each epoch while it grows by this factor."""
MAX_UNREAD = 8
"""Samples on their way to the host. No more are taken until one has come."""
COPYING_S = 0.1
"""Ample for a few small copies from an idle device."""


class Training:
    def __init__(self, checker: Checker, source: str | None) -> None:
        self._checker, self._recorder = checker, recorder_of(checker)
        self.step = 0
        """The number of steps that have ended."""
        self.queue = ReadQueue()
        """Losses go through it too, so each comes after the samples of the weights that led to it."""
        self.log, self.non_finite = ModelCurves(checker), NonFinite(checker, self.queue, source)
        self.log.on_restart, self.non_finite.is_searching = self.non_finite.start_over, self.log.is_searching
        leftovers_of(checker).then(self.queue, self.log.begin)
        self.values_of: ValuesOf = own_values
        self.instead_of: dict[str | None, str | None] = {}
        self.passes: deque[ForwardPass] = deque(maxlen=KEPT_PASSES)
        self._weights: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._optimizers: list[weakref.ref[Any]] = []
        self._sampling = Budget(SAMPLING_SHARE)
        self._watching = Budget(SENTINEL_SHARE)
        self._next_sample, self._sample_by, self._quiet_until = 1, 1, 0
        self._open: StepSample | None = None
        self._unread_samples = self._unread_sentinels = self._loss_step = 0
        self._first: tuple[int, Values] | None = None
        self._is_reviewed = False
        self._epoch_rate = 0.0
        self._rate_due_at = math.inf
        """While the rate rises it may be a search, which takes more samples to recognise than the budget allows."""
        self.on_sample: Callable[[], None] | None = None

    @property
    def optimizers(self) -> list[Any]:
        return [one for reference in self._optimizers if (one := reference()) is not None]

    @property
    def is_alive(self) -> bool:
        return bool(self._weights)

    @property
    def has_latest_loss(self) -> bool:
        return self._loss_step >= self.step

    def add_weights(self, weights: Iterable[Any]) -> None:
        self._weights.update((key_of(one), one) for one in weights if is_real(one) and size_of(one))

    def has_weight(self, weight: Any) -> bool:
        return key_of(weight) in self._weights

    def add_optimizer(self, optimizer: Any) -> None:
        reference = weakref.ref(optimizers.unwrapped(optimizer))
        if reference not in self._optimizers:
            self._optimizers.append(reference)

    def step_begins(self) -> None:
        if self.step < self._next_sample or self.non_finite.is_found or self._unread_samples >= MAX_UNREAD:
            return
        is_needed = not self._is_reviewed and (self._first is None or self.step >= self._first[0] + REVIEW_AFTER)
        is_needed |= self.step >= self._rate_due_at
        if (is_needed and not self._unread_samples) or (self._is_sample_due() and self._is_untraced()):
            self._inspect_before()

    def may_start_over(self) -> None:
        """Call it between steps, when the script may have replaced the weights."""
        # A hand-written loop's step ends only when the next begins.
        self.log.may_start_over(self.step + 2)
        if self.log.history.sweep():
            self._sample_next_step()

    def epoch_begins(self) -> None:
        """Some searches raise the rate once in each epoch."""
        before, self._epoch_rate = self._epoch_rate, self.log.history.rate
        if self._epoch_rate > EPOCH_RISE * before:
            self._sample_next_step()
        if self.step >= self._rate_due_at:
            self.step_begins()

    def quiet_step_ends(self) -> bool:
        """Stands for `step_ends` and `step_begins` if they would only count. Returns whether it did."""
        if self.step + 1 >= self._quiet_until or self.step + 1 >= self._next_sample:
            return False
        self.step += 1
        return True

    def step_ends(self, count: int = 1, *, is_late: bool = False) -> None:
        """`is_late` says that the next step has already run."""
        self.step += count
        self.queue.poll()
        if self.step < self._quiet_until:
            return
        if is_late:
            self._open = None
        elif self._open:
            self._inspect_after(self._open)
        elif (self.step <= WATCHED_STEPS or self._watching.is_due) and not self.non_finite.is_found:
            self.inspect_sentinel()
        elif self._is_reviewed and not (self._unread_samples or self._is_sample_due() or self._rate_due_at < math.inf):
            self._quiet_until = self._next_sample = self.step + QUIET_STEPS

    def note_loss(self, step: int, loss: float) -> None:
        self._loss_step = step
        self.log.add_loss(step, loss)
        self.non_finite.note_loss(step, loss)

    def inspect_passes(self, inputs: Callable[[], object]) -> None:
        """Takes over the passes that were recorded for the step that is running."""
        while self._recorder.finished:
            forward = self._recorder.finished.popleft()
            self.passes.append(forward)
            if forward.non_finite_layer:
                self.non_finite.note_layer(self.step + 1, forward.non_finite_layer)
            self.queue.take_over(forward.queue)
            input_scale.inspect_inputs(self._checker, self.queue, forward, inputs)

    def pause(self, *, is_device_idle: bool = False) -> None:
        """The loop has ended, for now or for good."""
        self._open = None
        # A NaN among the last losses says more about its origin than the weights do.
        self.queue.then(self.non_finite.inspect_weights)
        self.queue.then(self.non_finite.data.forget)
        # A worker that fits one model may end without running its exit handlers.
        self.queue.wait(COPYING_S if is_device_idle else 0)
        leftovers_of(self._checker).add(self.queue)

    def _sample_next_step(self) -> None:
        self._next_sample = self._quiet_until = self._rate_due_at = self.step

    def _note_rate(self, step: int, rate: float) -> None:
        has_risen = 0 < self.log.history.rate < rate
        self.log.add_rate(step, rate)
        if step < LONGEST_SEARCH and (has_risen or self.log.is_searching()):
            self._rate_due_at = step + step // 8

    def _is_sample_due(self) -> bool:
        return self.step >= self._sample_by or self._sampling.is_due

    def _is_untraced(self) -> bool:
        """Our ops should not show in a trace of the script's steps."""
        return all(subscriber.is_idle() for subscriber in self._checker.clock.subscribers)

    def _inspect_before(self) -> None:
        self._next_sample, self._quiet_until, self._rate_due_at = self.step + SAMPLING_GAP, 0, math.inf
        self._sample_by = int(self.step * (1 + LONGEST_GAP))
        # On JAX the first sample compiles a function.
        with self._sampling if self._first else nullcontext():
            self._open = StepSample(self.step, list(self._weights.values()), self.optimizers, self.values_of)

    def _inspect_after(self, sample: StepSample) -> None:
        self._open, sample.step = None, self.step
        with self._sampling:
            after = sample.finish(self.values_of)
        self._unread_samples += 1
        self.queue.then(lambda: None, after=sample.before)
        self.queue.then(functools.partial(self._read_sample, sample, after), after=after)

    def _read_sample(self, sample: StepSample, after: Snapshot) -> None:
        self._unread_samples -= 1
        with self._sampling, np.errstate(all="ignore"):
            self._inspect_sample(sample, after.read())

    def inspect_sentinel(self) -> None:
        """Samples the first layer's smallest weight. A NaN gradient anywhere flows back to it."""
        first = [weight for _, weight in zip(range(2), self._weights.values(), strict=False)]
        if first and self._unread_sentinels < MAX_UNREAD and self._is_untraced():
            weight = min(first, key=size_of)
            with self._watching if self.step > WATCHED_STEPS else nullcontext():
                snapshot = Snapshot([weight], self.values_of)
            self._unread_sentinels += 1
            self.queue.then(
                functools.partial(self._read_sentinel, self.step, name_of(weight), snapshot), after=snapshot
            )

    def _read_sentinel(self, step: int, name: str, snapshot: Snapshot) -> None:
        self._unread_sentinels -= 1
        with self._watching if step > WATCHED_STEPS else nullcontext():
            for values in snapshot.read().values():
                self.non_finite.note_weights(step, [] if np.isfinite(values).all() else [name], sentinel=name)

    def _inspect_sample(self, sample: StepSample, after: Values) -> None:
        before = sample.before.read()
        self._first = self._first or (sample.step, before)
        if not any(key in after for key in sample.weights):
            self._is_reviewed = True
            return
        if sample.optimizers and (rate := sample.optimizers[0].learning_rate(before, after)) is not None:
            # A hand-written loop has set the next step's rate by now, so a drop may be that step's.
            has_dropped = rate < (sample.optimizers[0].learning_rate(before, before) or 0) / 2
            self._note_rate(sample.step + has_dropped, rate)
        self.non_finite.note_weights(sample.began_after, sample.spoilt(before))
        self.non_finite.note_weights(sample.step, spoilt := sample.spoilt(after))
        if spoilt:
            # Where the losses are seen, the next one says more about the origin.
            if not self.non_finite.sees_losses and sample.step > KEPT_BATCHES:
                self.non_finite.inspect_weights()
            return
        self.log.add(sample.step, sample.measure(before, after))
        # Accumulation, and a critic that gets several steps for each of the generator's, update only at some steps.
        if not all(one.updated_once(before, after) for one in sample.optimizers):
            self._next_sample = self.step + 1 + sample.step % 3
        if not self._is_reviewed and sample.step >= self._first[0] + REVIEW_AFTER:
            self._is_reviewed = True
            self._inspect_changes(sample, self._first[1], after)
            self._first = self._first[0], {}
        if self.on_sample:
            self.on_sample()

    def _inspect_changes(self, sample: StepSample, first: Values, latest: Values) -> None:
        moved, stuck = set(), set()
        for optimizer in sample.optimizers:
            for key in optimizer.weights & first.keys() & latest.keys():
                # Weight decay moves a weight that has no gradient.
                if not np.array_equal(first[key], latest[key]) and not optimizer.never_had_gradient(key, latest):
                    moved.add(key)
                elif len(latest[key]) == sample.weights[key].size or "embedding" not in sample.weights[key].name:
                    stuck.add(key)
        # tf_keras builds an optimiser only for the weights that have a gradient.
        held = {key for optimizer in sample.optimizers for key in optimizer.weights}
        stuck |= {
            key
            for key in sample.weights.keys() & first.keys() & latest.keys() - held
            if np.array_equal(first[key], latest[key])
        }
        wrong_mode.inspect_training(self._checker, self.passes, moved, self.instead_of)
        for forward in self.passes:
            untrained.inspect_gradient_flow(self._checker, forward, stuck - moved, moved, self.non_finite.source)
