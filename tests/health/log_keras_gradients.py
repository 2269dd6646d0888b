"""Trains one linear layer whose gradient is known, in each way that a Keras optimiser is driven."""

import os
import sys
import warnings
from pathlib import Path

import keras
import numpy as np

import stepsight
from stepsight.capture.gradients import event_writer, keras_optimizer

folder = Path(sys.argv[1])
x, y = np.tile(np.float32([3, 4]), (7, 1)), np.zeros((7, 2), "float32")


def made():
    layer = keras.layers.Dense(2, "relu", use_bias=False, name="fc")
    model = keras.Sequential([keras.Input((2,)), layer])
    layer.set_weights([np.float32([[1, -1], [1, -1]])])
    return model, keras.optimizers.SGD(0.01)


def loss(_, predicted):
    return keras.ops.sum(predicted, axis=-1)


# JAX always compiles.
for name, jit in {"fit-xla": True, **({"fit": False} if keras.backend.backend() == "tensorflow" else {})}.items():
    model, optimizer = made()
    model.compile(optimizer, loss, jit_compile=jit)
    callback = stepsight.keras.Gradients(folder / name, every=5)
    model.fit(x, y, batch_size=1, epochs=2, verbose=0, callbacks=[callback])

# The callback leaves nothing behind: a later fit logs no more, and the model can be saved.
model.fit(x, y, batch_size=1, verbose=0)
model.save(folder / "model.keras")

if keras.backend.backend() == "tensorflow":
    import tensorflow as tf

    for name, compiled in {"eager": lambda step: step, "function": tf.function}.items():
        model, optimizer = made()
        stepsight.log_gradients(model, optimizer, folder / name, every=5)

        @compiled
        def step(model=model, optimizer=optimizer):
            with tf.GradientTape() as tape:
                value = tf.reduce_sum(model(x[:1]))
            weights = model.trainable_weights
            optimizer.apply_gradients(zip(tape.gradient(value, weights), weights, strict=True))

        for _ in range(14):
            step()

    # A complex weight, and an embedding's sparse gradient that names one row twice.
    weights = [tf.Variable(tf.ones((2, 2), dtype), name=dtype) for dtype in ("complex64", "float32")]
    optimizer = keras.optimizers.SGD(0.01)
    loggers = [stepsight.log_gradients(None, optimizer, folder.with_name(name), every=1) for name in ("odd", "twice")]
    sparse = tf.IndexedSlices(tf.constant([[1.0, 0], [3, 0]]), tf.constant([0, 0]), tf.constant([2, 2]))
    optimizer.apply([tf.constant([[3j, 0], [0, 0]], "complex64"), sparse], weights)
    assert stepsight.read(folder.with_name("odd"))["."]["grad_norm/total"].values.tolist() == [5]
    for logger in loggers:
        logger.close()


def fail(*_):
    raise OSError("no room")


# A failure while the step is traced, and one while it runs, with warnings as errors.
warnings.filterwarnings("error", "Stepsight")
for module, name in ((event_writer, "_record"), (keras_optimizer, "_norm"), (keras_optimizer, "_sample")):
    setattr(module, name, fail)
    model, optimizer = made()
    model.compile(optimizer, loss)
    callback = stepsight.keras.Gradients(folder.with_name("failing"), every=1)
    model.fit(x[:2], y[:2], batch_size=1, verbose=0, callbacks=[callback])
    assert np.allclose(model.get_weights()[0], [[0.94, -1], [0.92, -1]])

# TensorFlow can hang while it shuts down.
os._exit(0)
