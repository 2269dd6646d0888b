"""Measures gradients inside a Keras 3 optimiser's `apply`, which every backend and `apply_gradients` go through.

The step is usually compiled, so the measuring is part of its graph, in a branch that is taken every so many steps.
It leaves as one flat vector: the step's number (in two halves, since float32 counts only to 16 million), the total
norm, and for each layer its norm, dead share and three samples.
"""

import math
import warnings
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops

from stepsight.capture.gradient_log import GradientLog, Layer, sample_stride

HALF = 1 << 20


class KerasTap:
    def __init__(self, optimizer: Any, log: GradientLog, *, weights: list[Any] | None = None) -> None:
        """Whoever names the `weights` must call `collect` after each step. That works even where XLA compiles it."""
        # The wrapper for mixed precision hands the inner optimiser gradients that are no longer scaled.
        self._optimizer = getattr(optimizer, "inner_optimizer", optimizer)
        self._log, self._closed = log, False
        self.paused = False
        """A step that is traced while this is set measures nothing, ever."""
        self._apply = self._optimizer.apply
        self._outbox: Any = None
        self._write_outbox: Callable[[Any], None] | None = None
        if weights is not None and keras.backend.backend() == "tensorflow":
            import tensorflow as tf

            room = _vector_size([_sample_size(weight) for weight in weights if len(weight.shape) > 1])
            self._outbox = tf.Variable(np.full(room, -1, np.float32), trainable=False)
        self._optimizer.apply = self._apply_and_measure

    def close(self) -> None:
        if not self._closed:
            del self._optimizer.apply
        self._closed = True

    def steps_done(self) -> int:
        return int(self._optimizer._iterations.numpy())

    def collect(self) -> bool:
        """Whether there was anything."""
        if self._write_outbox and (vector := self._outbox.numpy())[0] >= 0:
            self._write_outbox(vector)
            self._outbox.assign(np.full_like(vector, -1))
            return True
        return False

    def _apply_and_measure(self, grads: Any, trainable_variables: Any = None) -> Any:
        grads = list(grads)
        variables = self._optimizer._trainable_variables if trainable_variables is None else list(trainable_variables)
        pairs = [(grad, variable) for grad, variable in zip(grads, variables, strict=False) if grad is not None]
        pairs = [(grad, variable) for grad, variable in pairs if math.prod(variable.shape)]
        if self.paused or not pairs or not self._can_measure():
            return self._apply(grads, trainable_variables and variables)
        layers = [(grad, variable) for grad, variable in pairs if len(variable.shape) > 1]
        sizes = [_sample_size(variable) for _, variable in layers]
        step = ops.copy(ops.convert_to_tensor(self._optimizer._iterations))
        due = ops.equal(step % self._log.every, 0)
        before = ops.cond(
            due,
            lambda: [ops.copy(_sample(variable)) for _, variable in layers],
            lambda: [ops.zeros((size,), "float32") for size in sizes],
        )
        result = self._apply(grads, trainable_variables and variables)

        def measure() -> Any:
            total = _norm(ops.stack([_norm(_dense(grad)) for grad, _ in pairs]))
            pieces = [ops.stack([ops.cast(step // HALF, "float32"), ops.cast(step % HALF, "float32"), total])]
            for (grad, variable), earlier in zip(layers, before, strict=True):
                gradient = _dense(grad)
                alive = ops.any(ops.not_equal(ops.reshape(gradient, (-1, variable.shape[-1])), 0), axis=0)
                dead = 1 - ops.mean(ops.cast(alive, "float32"))
                pieces += [ops.stack([_norm(gradient), dead]), _sample(gradient), earlier, _sample(variable)]
            return ops.concatenate(pieces)

        names = _names([variable for _, variable in layers])
        self._send(due, measure, _vector_size(sizes), lambda vector: self._write(vector, names, sizes))
        return result

    def _can_measure(self) -> bool:
        if keras.backend.backend() != "tensorflow":
            return True
        import tensorflow as tf

        if tf.distribute.has_strategy():
            warnings.warn("Stepsight logs no gradients under a tf.distribute strategy.", stacklevel=2)
            return False
        if self._outbox is None and tf.__internal__.get_enclosing_xla_context() is not None:
            warnings.warn("Stepsight logs no gradients from your own step with jit_compile=True.", stacklevel=2)
            return False
        return True

    def _send(self, due: Any, measure: Callable[[], Any], size: int, write: Callable[[Any], None]) -> None:
        if keras.backend.backend() == "jax":
            import jax

            jax.lax.cond(due, lambda: jax.debug.callback(write, measure()), lambda: None)
        elif keras.backend.backend() == "tensorflow":
            import tensorflow as tf

            if self._outbox is not None and (spare := self._outbox.shape[0] - size) >= 0:
                self._write_outbox = write
                tf.cond(due, lambda: _after(self._outbox.assign(tf.pad(measure(), [[0, spare]]))), lambda: False)
            else:
                tf.cond(due, lambda: _after(tf.numpy_function(write, [measure()], [])), lambda: False)
        elif due:
            write(ops.convert_to_numpy(measure()))

    def _write(self, measured: Any, names: list[str], sizes: list[int]) -> None:
        if self._closed:  # A compiled step outlives the tap.
            return
        vector, layers, at = np.array(measured, np.float64), [], 3
        for name, size in zip(names, sizes, strict=True):
            gradient, before, after = vector[at + 2 : at + 2 + 3 * size].reshape(3, size)
            dead = vector[at + 1] if name.endswith("kernel") else None
            layers.append(Layer(name, vector[at], dead, gradient, before, after))
            at += 2 + 3 * size
        self._log.write(int(vector[0]) * HALF + int(vector[1]), vector[2], layers)


def _sample_size(variable: Any) -> int:
    size = math.prod(variable.shape)
    return len(range(0, size, sample_stride(size)))


def _vector_size(sample_sizes: list[int]) -> int:
    return 3 + sum(2 + 3 * size for size in sample_sizes)


def _after(_effect: Any) -> bool:
    """The branches of a `tf.cond` must return something, and the same kind of thing."""
    return True


def _names(variables: list[Any]) -> list[str]:
    """Without the model's name, which Keras numbers anew for each model. Plain `tf.Variable`s may share a name."""
    paths = [getattr(variable, "path", None) or variable.name.removesuffix(":0") for variable in variables]
    if len({path.partition("/")[0] for path in paths}) == 1 and all(path.count("/") > 1 for path in paths):
        paths = [path.partition("/")[2] for path in paths]
    return paths if len(set(paths)) == len(paths) else [f"{place}/{path}" for place, path in enumerate(paths)]


def _dense(tensor: Any) -> Any:
    return ops.cast(ops.convert_to_tensor(tensor, sparse=False), "float32")


def _norm(tensor: Any) -> Any:
    return ops.sqrt(ops.sum(ops.square(tensor)))


def _sample(tensor: Any) -> Any:
    size = math.prod(tensor.shape)
    return ops.cast(ops.reshape(ops.convert_to_tensor(tensor), (size,))[:: sample_stride(size)], "float32")


class GradientsCallback(keras.callbacks.Callback):  # type: ignore[misc]
    """TensorFlow pays for a branch even when it is not taken, so there most batches run the model's own step."""

    # Only TensorFlow has work after a batch, and there Keras never calls from another thread. Elsewhere, the loop
    # need not wait for its device on our account.
    async_safe = True

    def __init__(self, log: GradientLog) -> None:
        super().__init__()
        self._log = log
        self._tap: KerasTap | None = None
        self._swaps = keras.backend.backend() == "tensorflow"
        self._plain_step = self._measuring_step = None
        self._due_batch = 0

    def on_train_begin(self, logs: Any = None) -> None:
        if self._tap:  # An earlier `fit` was interrupted.
            self._tap.close()
        self._tap = KerasTap(self.model.optimizer, self._log, weights=self.model.trainable_weights)
        self._plain_step = self.model.train_function
        self.model.make_train_function(force=True)
        self._measuring_step = self.model.train_function

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._plan(next_batch=0)

    def _plan(self, *, next_batch: int) -> None:
        if self._tap and self._swaps:
            self._due_batch = next_batch + -self._tap.steps_done() % self._log.every

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        if self._tap and self._swaps:
            self._tap.paused = batch + self.model.steps_per_execution <= self._due_batch
            wanted = self._plain_step if self._tap.paused else self._measuring_step
            if self.model.train_function is not wanted:
                self.model.train_function = wanted

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        # Loss scaling skips steps, so the one that is due may come a few batches late.
        if self._tap and not self._tap.paused and self._tap.collect():
            self._plan(next_batch=batch + 1)

    def on_train_end(self, logs: Any = None) -> None:
        if keras.backend.backend() == "jax":
            import jax

            jax.effects_barrier()
        if self._tap:
            self._tap.close()
        self._tap, self.model.train_function = None, self._plain_step
