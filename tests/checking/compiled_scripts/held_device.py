"""Trains while no step can finish, as on a device that lags far behind. A read on the training thread would block."""

import os
import sys
import threading
import traceback
from unittest import mock

import numpy as np
from cases import case, classes

X, Y = classes()
# JAX queues at most 32 computations on a CPU.
STEPS = 30


class Hold:
    """If the loop blocks, it lets the device go and notes where."""

    def __init__(self, let_go):
        self._let_go, self._is_due = let_go, threading.Event()
        self.blocked_at = None
        self._thread = threading.Thread(target=self._watch)
        self._thread.start()

    def _watch(self):
        if not self._is_due.wait(60):
            self.blocked_at = "".join(traceback.format_stack(sys._current_frames()[threading.main_thread().ident]))
        self._let_go()

    def release(self):
        self._is_due.set()
        self._thread.join()


def endless_patience():
    """A wait that gives up by itself would go unnoticed."""
    return mock.patch("stepsight.checking.devices.read_queue.PATIENCE_S", 600)


def tensorflow_cases():
    import tensorflow as tf
    import tf_keras as keras

    def held():
        """Each step takes a zero from the queue, which is empty until the hold ends."""
        gate = tf.queue.FIFOQueue(STEPS, "float32", shapes=[()])
        return gate, Hold(lambda: gate.enqueue_many(np.zeros(STEPS, "float32")))

    def network():
        # On some CPUs a ReLU turns NaN into zero, and no loss would show it.
        return keras.Sequential([keras.Input((8,)), keras.layers.Dense(16, "tanh"), keras.layers.Dense(4)])

    def loop(x, *, returns_loss=True):
        model, optimizer, total = network(), keras.optimizers.Adam(0.01), tf.Variable(0.0)
        optimizer.build(model.trainable_variables)
        batches = list(tf.data.Dataset.from_tensor_slices((x, X[:, :4])).batch(16))

        @tf.function(autograph=False)
        def step(x, y):
            with tf.GradientTape() as tape:
                scores = model(x)  # cause
                loss = tf.reduce_mean((scores + gate.dequeue() - y) ** 2)
            gradients = tape.gradient(loss, model.trainable_variables)  # cause
            optimizer.apply_gradients(zip(gradients, model.trainable_variables, strict=True))
            if returns_loss:
                return loss
            total.assign_add(loss)
            return total + 0

        gate, hold = held()
        tf.config.experimental.set_synchronous_execution(False)
        results = [step(*batch) for batch in batches]
        hold.release()
        results = [float(one) for one in results]
        tf.config.experimental.set_synchronous_execution(True)
        return {"blocked_at": hold.blocked_at, "losses": results if returns_loss else list(np.diff([0, *results]))}

    @case
    def returned_loss():
        return loop(X)

    @case
    def summed_loss():
        return loop(X, returns_loss=False)

    @case
    def raw_inputs():
        return loop(X * 60 + 128)

    @case
    def nan_row():
        x = X.copy()
        x[100, 3] = np.nan
        return loop(x)

    @case
    def two_models():
        """The first one's last loss is NaN, and is still on the device when the second one begins."""

        def stepping(model):
            @tf.function(autograph=False)
            def step(x):
                with tf.GradientTape() as tape:
                    loss = tf.reduce_mean((model(x) + gate.dequeue()) ** 2)
                gradients = tape.gradient(loss, model.trainable_variables)  # cause
                for weight, gradient in zip(model.trainable_variables, gradients, strict=True):
                    weight.assign_sub(0.01 * gradient)
                return loss

            return step

        x = X.copy()
        x[20 * 16 - 1, 3] = np.nan
        batches = list(tf.data.Dataset.from_tensor_slices(x).batch(16))
        first, second = stepping(network()), stepping(network())
        gate, hold = held()
        tf.config.experimental.set_synchronous_execution(False)
        with endless_patience():
            results = [*map(first, batches[:20]), *map(second, batches[20:])]
        hold.release()
        results = [float(one) for one in results]
        tf.config.experimental.set_synchronous_execution(True)
        return {"blocked_at": hold.blocked_at, "losses": [results[:20], results[20:]]}

    @case
    def tracked_loss():
        """Keras waits for each step itself, so nothing is held. The values still come through the reader."""

        class Model(keras.Model):
            def __init__(self):
                super().__init__()
                self.inner, self.tracker = network(), keras.metrics.Mean(name="loss")

            def train_step(self, batch):
                with tf.GradientTape() as tape:
                    loss = tf.reduce_mean((self.inner(batch[0]) - batch[1]) ** 2)
                self.optimizer.minimize(loss, self.inner.trainable_variables, tape=tape)
                self.tracker.update_state(loss)
                return {"loss": self.tracker.result(), "own": loss}

        class Watching(keras.callbacks.Callback):
            def __init__(self):
                super().__init__()
                self._supports_tf_logs = True

            def on_train_batch_end(self, batch, logs=None):
                losses.append(logs["own"])

        model, losses = Model(), []
        model.compile("adam")
        tf.config.experimental.set_synchronous_execution(False)
        model.fit(X, X[:, :4], batch_size=16, verbose=0, callbacks=[Watching()])
        tf.config.experimental.set_synchronous_execution(True)
        return {"losses": [float(one) for one in losses]}


def jax_cases():
    import jax

    def loop(*counts):
        """Trains one model for each count of steps."""

        @jax.jit
        def spin(flags, x):
            """It runs until the host writes to the memory that `flags` shares. JAX runs a callback at once instead."""
            return x @ x + jax.lax.while_loop(lambda place: flags[place] == 0, lambda place: 1 - place, 0)

        @jax.jit
        def step(weights, x):
            loss, gradients = jax.value_and_grad(lambda own: ((x @ own["w"] + own["b"]) ** 2).mean())(weights)
            return jax.tree.map(lambda one, gradient: one - 0.01 * gradient, weights, gradients), loss

        memory = np.zeros(32, "int32")
        flags = memory[-memory.ctypes.data % 64 // 4 :][:2]
        models = [{"w": jax.numpy.ones((256, size)), "b": jax.numpy.ones(size)} for size in (256, 128)]
        losses = [[] for _ in counts]
        small, shared = models[0]["w"] / 256, jax.device_put(flags, may_alias=True)
        assert shared.unsafe_buffer_pointer() == flags.ctypes.data
        jax.block_until_ready((small, models))
        hold = Hold(lambda: flags.fill(1))
        x = spin(shared, small)
        with endless_patience():
            for count, weights, own in zip(counts, models, losses, strict=False):
                for _ in range(count):
                    weights, loss = step(weights, x)
                    own.append(loss)
        assert hold.blocked_at or not losses[0][0].is_ready()
        hold.release()
        return hold.blocked_at, [[float(one) for one in own] for own in losses]

    @case
    def returned_loss():
        blocked_at, (losses,) = loop(STEPS)
        return {"blocked_at": blocked_at, "losses": losses}

    @case
    def two_models():
        blocked_at, losses = loop(20, STEPS - 20)
        return {"blocked_at": blocked_at, "losses": losses}


(jax_cases if os.environ.get("KERAS_BACKEND") == "jax" else tensorflow_cases)()
