"""Trains one linear layer whose gradient is known, in each way that a Keras optimiser is driven."""

import os
import sys
from pathlib import Path

import keras
import numpy as np

import stepsight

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

# TensorFlow can hang while it shuts down.
os._exit(0)
