"""Measures gradients inside a Keras 3 optimiser's `apply`, which every backend and `apply_gradients` go through.

The step is usually compiled, so the measuring is part of its graph, in a branch that is taken every so many steps.
It leaves as one flat vector: the step's number (in two halves, since float32 counts only to 16 million), the total
norm, and for each layer its norm, dead share and three samples.
"""

import math
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops

from stepsight.capture.gradients.log import GradientLog, Layer, sample_stride
from stepsight.capture.gradients.ranks import WRITER, current_rank
from stepsight.patching.guard import replace

# The step's number is sent as its quotient and remainder by this.
STEP_SPLIT = 1 << 20


class KerasGradientLogger:
    def __init__(self, optimizer: Any, log: GradientLog, *, weights: list[Any] | None = None) -> None:
        """If you pass `weights`, call `collect` after each step. That way of logging also works under XLA."""
        # The wrapper for mixed precision hands the inner optimiser gradients that are no longer scaled.
        self._optimizer = getattr(optimizer, "inner_optimizer", optimizer)
        self._log, self._closed = log, False
        self.paused = False
        """A step that is compiled while this is set never measures anything."""
        self._apply = self._optimizer.apply
        self._outbox: Any = None
        self._write_outbox: Callable[[Any], None] | None = None
        if weights is not None and keras.backend.backend() == "tensorflow":
            import tensorflow as tf

            room = _vector_size([_sample_size(weight) for weight in weights if len(weight.shape) > 1])
            self._outbox = tf.Variable(np.full(room, -1, np.float32), trainable=False)
        self._restore = replace(self._optimizer, "apply", self._apply_and_measure)

    def close(self) -> None:
        self._closed = True
        self._restore()

    def steps_done(self) -> int:
        return int(self._optimizer._iterations.numpy())

    def collect(self) -> bool:
        """Writes the last step's measurements. Returns whether there were any."""
        if self._write_outbox and (vector := self._outbox.numpy())[0] >= 0:
            self._write_outbox(vector)
            self._outbox.assign(np.full_like(vector, -1))
            return True
        return False

    def _apply_and_measure(self, grads: Any, trainable_variables: Any = None) -> Any:
        grads, variables = list(grads), None if trainable_variables is None else list(trainable_variables)
        finish = None
        with self._log.guard():
            finish = self._begin(grads, self._optimizer._trainable_variables if variables is None else variables)
        result = self._apply(grads, variables)
        if finish:
            with self._log.guard():
                finish()
        return result

    def _begin(self, grads: list[Any], variables: list[Any]) -> Callable[[], None] | None:
        """Samples the weights, and returns what is left to do after the update."""
        if self.paused or self._closed:
            return None
        pairs = [(grad, variable) for grad, variable in zip(grads, variables, strict=False) if grad is not None]
        pairs = [(grad, variable) for grad, variable in pairs if math.prod(variable.shape)]
        if not pairs or not self._can_measure([grad for grad, _ in pairs]):
            return None
        layers = [(grad, variable) for grad, variable in pairs if len(variable.shape) > 1]
        sizes = [_sample_size(variable) for _, variable in layers]
        step = ops.copy(ops.convert_to_tensor(self._optimizer._iterations))
        due = ops.equal(step % self._log.every, 0)
        before = ops.cond(
            due,
            lambda: [ops.copy(_sample(variable)) for _, variable in layers],
            lambda: [ops.zeros((size,), "float32") for size in sizes],
        )

        def measure() -> Any:
            read = {id(variable): _read(grad, variable) for grad, variable in pairs}
            total = _norm(ops.stack([_norm(rows) for rows, _ in read.values()]))
            pieces = [
                ops.stack([ops.cast(step // STEP_SPLIT, "float32"), ops.cast(step % STEP_SPLIT, "float32"), total])
            ]
            for (_, variable), earlier in zip(layers, before, strict=True):
                rows, sample = read[id(variable)]
                alive = ops.any(ops.not_equal(ops.reshape(rows, (-1, variable.shape[-1])), 0), axis=0)
                dead = 1 - ops.mean(ops.cast(alive, "float32"))
                pieces += [ops.stack([_norm(rows), dead]), sample, earlier, _sample(variable)]
            return ops.concatenate(pieces)

        names = _names([variable for _, variable in layers])
        # Samples of complex weights hold magnitudes, which do not show how far a weight has moved.
        has_ratio = ["complex" not in str(variable.dtype) for _, variable in layers]

        def write(vector: Any) -> None:
            with self._log.guard():
                self._write(vector, names, sizes, has_ratio)

        return lambda: self._send(due, measure, _vector_size(sizes), write)

    def _can_measure(self, grads: list[Any]) -> bool:
        if any(hasattr(grad, "device_mesh") for grad in grads):
            self._log.warn_once("Stepsight logs no gradients from a Keras optimiser that is given PyTorch DTensors.")
            return False
        if keras.backend.backend() != "tensorflow":
            return True
        import tensorflow as tf

        if tf.distribute.has_strategy():
            self._log.warn_once("Stepsight logs no gradients under a tf.distribute strategy.")
            return False
        if self._outbox is None and tf.__internal__.get_enclosing_xla_context() is not None:
            self._log.warn_once("Stepsight logs no gradients from your own step with jit_compile=True.")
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

    def _write(self, measured: Any, names: list[str], sizes: list[int], has_ratio: list[bool]) -> None:
        # A compiled step outlives the logger. The ranks of a data-parallel job hold the same gradients.
        if self._closed or _rank() != WRITER:
            return
        vector, layers, at = np.array(measured, np.float64), [], 3
        for name, size, is_real in zip(names, sizes, has_ratio, strict=True):
            gradient, before, after = vector[at + 2 : at + 2 + 3 * size].reshape(3, size)
            dead = vector[at + 1] if name.endswith("kernel") else None
            ratio = float(np.linalg.norm(after - before) / np.linalg.norm(before)) if is_real and before.any() else None
            layers.append(Layer(name, vector[at], dead, gradient, ratio))
            at += 2 + 3 * size
        self._log.write(int(vector[0]) * STEP_SPLIT + int(vector[1]), vector[2], layers)


def _rank() -> int:
    if keras.backend.backend() == "jax":
        import jax

        if jax.process_count() > 1:
            return int(jax.process_index())
    return current_rank()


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


def _read(grad: Any, variable: Any) -> tuple[Any, Any]:
    """A gradient, perhaps without rows that are all zero, and a sample of the whole."""
    if type(grad).__name__ != "IndexedSlices":
        dense = _real(ops.convert_to_tensor(grad, sparse=False))
        return dense, _sample(dense)
    import tensorflow as tf

    # An embedding's gradient names a row once for each look-up, and may not fit in memory if made dense. Each row's
    # terms are summed in the place of the last of them. Place 0 stays empty, for the rows that were not looked up.
    size, width, count = math.prod(variable.shape), math.prod(variable.shape[1:]), tf.size(grad.indices)
    places = tf.maximum(tf.math.unsorted_segment_max(tf.range(count) + 1, grad.indices, variable.shape[0]), 0)
    terms = tf.reshape(grad.values, (-1, width))
    rows = _real(tf.math.unsorted_segment_sum(terms, tf.gather(places, grad.indices), count + 1))
    row, column = np.divmod(np.arange(0, size, sample_stride(size)), width)
    return rows, tf.gather_nd(rows, tf.stack([tf.gather(places, row), column.astype(np.int32)], axis=1))


def _real(tensor: Any) -> Any:
    return ops.cast(abs(tensor) if "complex" in str(tensor.dtype) else tensor, "float32")


def _norm(tensor: Any) -> Any:
    return ops.sqrt(ops.sum(ops.square(tensor)))


def _sample(tensor: Any) -> Any:
    size = math.prod(tensor.shape)
    return _real(ops.reshape(ops.convert_to_tensor(tensor), (size,))[:: sample_stride(size)])


class GradientsCallback(keras.callbacks.Callback):  # type: ignore[misc]
    """In TensorFlow even an untaken branch costs time, so most batches there run the model's unchanged step."""

    # Only TensorFlow has work after a batch, and there Keras never calls from another thread. Elsewhere, the loop
    # need not wait for its device because of this callback.
    async_safe = True

    def __init__(self, log: GradientLog) -> None:
        super().__init__()
        self._log = log
        self._logger: KerasGradientLogger | None = None
        self._swaps = keras.backend.backend() == "tensorflow"
        self._plain_step = self._measuring_step = None
        self._due_batch = 0

    def on_train_begin(self, logs: Any = None) -> None:
        with self._log.guard():
            self._stop()  # An earlier `fit` may have been interrupted.
            self._plain_step = self._measuring_step = self.model.train_function
            self._logger = KerasGradientLogger(self.model.optimizer, self._log, weights=self.model.trainable_weights)
            self.model.make_train_function(force=True)
            self._measuring_step = self.model.train_function

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        with self._log.guard():
            self._plan(next_batch=0)

    def _plan(self, *, next_batch: int) -> None:
        if self._logger and self._swaps:
            self._due_batch = next_batch + -self._logger.steps_done() % self._log.every

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        if self._logger and self._swaps:
            with self._log.guard():
                self._logger.paused = batch + self.model.steps_per_execution <= self._due_batch
                wanted = self._plain_step if self._logger.paused else self._measuring_step
                if self.model.train_function is not wanted:
                    self.model.train_function = wanted

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if self._logger and not self._logger.paused:
            with self._log.guard():
                # Loss scaling skips steps, so the one that is due may come a few batches late.
                if self._logger.collect():
                    self._plan(next_batch=batch + 1)

    def on_train_end(self, logs: Any = None) -> None:
        with self._log.guard():
            if self._logger:
                self.model.train_function = self._plain_step
            if keras.backend.backend() == "jax":
                import jax

                jax.effects_barrier()
            self._stop()

    def _stop(self) -> None:
        logger, self._logger = self._logger, None
        if logger:
            logger.close()
