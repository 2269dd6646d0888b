"""One call of `fit`, which hands each step to the model's `Training`."""

import functools
import sys
import weakref
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

from stepsight.checking import curves
from stepsight.checking.checker import Checker
from stepsight.checking.compiled import tensors
from stepsight.checking.compiled.kept_data import keras_parts
from stepsight.checking.keras import binary_targets, jax_state, layer_kinds, untrained
from stepsight.checking.keras.fit_data import is_tf_data
from stepsight.checking.keras.fit_losses import FitLosses
from stepsight.checking.keras.recorder import recorder_of
from stepsight.checking.keras.training import Training
from stepsight.checking.search_names import is_in_search, names_a_search
from stepsight.checking.user_code import user_line
from stepsight.health import names

# An agent fits its model to new targets every few steps.
_AGENT_FITS = 4
_MAX_SCORES = 4


class Compiled:
    """What is known of a model from one `compile` to the next. Each such stretch has curves of its own."""

    def __init__(self, line: str | None) -> None:
        self.line = line
        self.training: Training | None = None
        self.losses: FitLosses | None = None
        self.fits = 0
        self.trainable = -1


class Fit:
    def __init__(self, checker: Checker, model: Any, compiled: Compiled, arguments: dict[str, Any]) -> None:
        self._checker, self._recorder = checker, recorder_of(checker)
        self.model, self._arguments, self.line = model, arguments, user_line()
        self.is_keras_2 = layer_kinds.is_keras_2(model)
        self.backend = "tensorflow" if self.is_keras_2 else sys.modules["keras"].backend.backend()
        self._is_default = getattr(model.train_step, "__module__", "").startswith(("keras.", "tf_keras."))
        self.training = compiled.training = compiled.training or Training(checker, self.line)
        self.losses = compiled.losses = compiled.losses or FitLosses(
            self.training, model, is_default_step=self._is_default
        )
        self.training.instead_of = self._recorder.losses.instead_of = {self.line: compiled.line}
        self.has_arrays = all(tensors.shape_of(leaf) is not None for leaf in tensors.leaves(arguments.get("x"))[:64])
        # A NaN that the previous call left unread must be looked for in that call's data.
        self.training.queue.then(functools.partial(self._note_data, self.training.step))
        is_search = is_in_search() or names_a_search(type(one).__name__ for one in _rate_setters(model, arguments))
        self.training.queue.then(functools.partial(self.training.log.note_search, self.training.step, is_search))
        compiled.fits += 1
        if compiled.fits > 1:
            self.training.may_start_over()
        if compiled.fits > _AGENT_FITS:
            self.training.log.loss_tag = curves.OBJECTIVE
        # Later calls need a look only if layers were frozen or unfrozen in between.
        self._wanted = untrained.wanted_weights(model) if self._is_default else []
        self._is_new, compiled.trainable = len(self._wanted) != compiled.trainable, len(self._wanted)
        self._is_recording = self.is_training = False
        self.iterator = 0
        """The id of its epoch iterator."""
        self._first_batch, self._steps, self._last_weight = 0, None, 1.0
        self._batch: object = None
        if self.backend == "jax":
            self.training.values_of = functools.partial(jax_state.values_in_fit, weakref.ref(model), {})

    def epoch_begins(self, callbacks: Any) -> None:
        self.losses.epoch_begins()
        self.training.epoch_begins()
        self._first_batch, self.is_training = 0, True
        self._steps = (getattr(callbacks, "params", None) or {}).get("steps")
        arguments = self._arguments
        shape = next(map(tensors.shape_of, tensors.leaves(arguments.get("y"))[:1]), None)
        if shape and shape[0] and not arguments.get("steps_per_epoch"):
            split = 0 if arguments.get("validation_data") is not None else arguments.get("validation_split") or 0
            size = arguments.get("batch_size") or 32
            self._last_weight = (int(shape[0] * (1 - split)) % size or size) / size

    def first_batch_begins(self, number: int) -> None:
        """tf_keras may resume in the middle of an epoch."""
        self._first_batch = number
        if self._is_new:
            self._recorder.finished.clear()
            self._recorder.losses.is_default_step = self._is_default
            self._recorder.eager_passes_left = 4
            # On TensorFlow the tapes begin a pass, on whichever thread. Dynamo would compile our hooks.
            if self.backend == "jax" or (self.backend == "torch" and not self.model.jit_compile):
                self._is_recording = True
                self._recorder.begin()

    def note_batch(self, batch: object) -> None:
        self.training.non_finite.data.note_batch(self.training.step + 1, batch)
        if self._is_new:
            self._batch = batch

    def batch_ends(self, number: int, logs: object) -> None:
        if self._is_new:
            self._inspect_first_step()
        end = number + 1
        if number == self._first_batch and end != self._steps and self.training.quiet_step_ends():
            self._first_batch = end
            self.losses.batch_ends(self.model, 1, logs)
            return
        end = min(end, self._steps or end)
        count, self._first_batch = max(end - self._first_batch, 1), end
        self.training.step_ends(count)
        self.losses.batch_ends(self.model, count - 1 + self._last_weight if end == self._steps else count, logs)
        self.training.step_begins()

    def logs_were_read(self) -> None:
        """Keras has just waited for the epoch's logs, and no callback has yet given the device more to do."""
        self.losses.flush(is_device_idle=True)

    def epoch_ends(self, callbacks: Any, logs: object) -> None:
        self.is_training = False
        self.training.queue.poll()
        if not isinstance(logs, Mapping):
            return
        loss = logs.get(f"val_{self.losses.key}")
        if isinstance(loss, float) and self.training.log.loss_tag != curves.OBJECTIVE:
            values = {curves.VALIDATION_LOSS: loss, **_validation_scores(logs)}
            self.training.queue.then(functools.partial(self.training.log.add, self.training.step, values))
        for callback in callbacks.callbacks:
            kinds = {kind.__name__ for kind in type(callback).__mro__ if "keras." in kind.__module__}
            if kinds & {"TensorBoard", "CSVLogger"}:
                folder = vars(callback).get("log_dir") or Path(vars(callback).get("filename", "")).parent
                for tag in logs:
                    self._checker.curves.script_logs(
                        str(tag), None if "://" in str(folder) else str(Path(folder).absolute())
                    )

    def end(self, *, has_failed: bool) -> None:
        self._stop_recording()
        self.losses.flush(is_device_idle=not has_failed)
        self.training.pause(is_device_idle=not has_failed)
        self._recorder.losses.instead_of = {}

    def _note_data(self, step: int) -> None:
        arguments, data = self._arguments, self.training.non_finite.data
        self.training.non_finite.source, data.parts_of = self.line, keras_parts
        if self.has_arrays:
            data.arrays = keras_parts((arguments.get("x"), arguments.get("y"), arguments.get("sample_weight")))
            data.arrays_since, data.rows_a_step = step, arguments.get("batch_size") or 32

    def _stop_recording(self) -> None:
        self._recorder.losses.is_default_step = False
        if self._is_recording:
            self._is_recording = False
            self._recorder.end()

    def _inspect_first_step(self) -> None:
        self._stop_recording()
        self._is_new, model, training = False, self.model, self.training
        training.add_weights(model.trainable_weights)
        held = [] if self._is_default else tensors.leaves(list(vars(model).values()))
        # A custom step may have its own optimisers, and leave the one that `compile` made unused.
        for optimizer in (*held, model.optimizer):
            if hasattr(type(optimizer), "apply_gradients") and (
                optimizer is not model.optimizer or not training.optimizers
            ):
                training.add_optimizer(optimizer)
        if len(training.optimizers) > 1:
            training.log.loss_tag = curves.OBJECTIVE
        training.inspect_passes(functools.cache(self._inputs))
        if self._is_default:
            untrained.inspect_fit(self._checker, model, self._wanted, self.line)
            self._inspect_targets()
        self._batch, self._wanted = None, []

    def _inspect_targets(self) -> None:
        arguments, training = self._arguments, self.training
        parts = dict(keras_parts(self._batch))
        targets = arguments.get("y") if self.has_arrays else parts.get("targets")
        weights = arguments.get("sample_weight"), arguments.get("class_weight"), parts.get("sample weights")
        if all(one is None for one in weights):
            binary_targets.inspect_targets(
                self._checker, training.queue, self.model, targets, training.passes, self.line
            )

    def _inputs(self) -> object:
        data = self._arguments.get("x")
        if self.has_arrays:
            return data
        if self._batch is None and is_tf_data(data):
            # tf_keras and `steps_per_execution` fetch inside the graph.
            self._batch = import_module("stepsight.checking.tensorflow.datasets").inspect_element(data)
        elif self.backend == "jax" and self.model.steps_per_execution > 1:
            stacked = filter(tensors.is_at_hand, tensors.leaves(keras_parts(self._batch)[0][1]))
            return [leaf[0] for leaf in map(tensors.to_numpy, stacked) if leaf is not None]
        return keras_parts(self._batch)[0][1]


def _rate_setters(model: Any, arguments: dict[str, Any]) -> list[object]:
    """The callbacks and the schedule."""
    return [*tensors.leaves(arguments.get("callbacks")), vars(model.optimizer).get("_learning_rate")]


def _validation_scores(logs: Mapping[str, object]) -> dict[str, float]:
    """Accuracy tells a model that overfits from one that only grows overconfident."""
    scores = [
        (f"validation/{tag.removeprefix('val_')}", value)
        for tag, value in logs.items()
        if isinstance(value, float) and str(tag).startswith("val_")
        if names.recognise(tag).role in (names.ACCURACY, names.SCORE)
    ]
    return dict(scores[:_MAX_SCORES])
