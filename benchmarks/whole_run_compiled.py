"""Training scripts of `whole_run.py` whose steps are compiled.

    TURNS=FOLDER WIDTH=3072 python whole_run_compiled.py jax|keras|tensorflow

It takes turns as `whole_run_script.py` does.
"""

import itertools
import os
import sys
import time
from pathlib import Path

import numpy as np

STEPS, BATCH, INPUTS, WIDTH = 50, 32, 512, int(os.environ["WIDTH"])
random = np.random.default_rng(0)
inputs, labels = random.normal(size=(STEPS * BATCH, INPUTS)).astype(np.float32), np.arange(STEPS * BATCH) % 10


def turns():
    folder = os.environ["TURNS"]
    with Path(folder, "go").open() as go, Path(folder, "done").open("w", buffering=1) as done:
        print(os.getpid(), file=done)
        while go.readline():
            started = time.perf_counter()
            yield
            print(time.perf_counter() - started, file=done)


def train_jax():
    import jax
    import optax

    shapes = (INPUTS, WIDTH), (WIDTH, 10)
    weights = [jax.numpy.asarray(random.normal(size=shape, scale=0.03), np.float32) for shape in shapes]
    optimizer = optax.sgd(0.01, momentum=0.9)

    def loss_of(weights, x, y):
        return optax.softmax_cross_entropy_with_integer_labels(jax.nn.relu(x @ weights[0]) @ weights[1], y).mean()

    @jax.jit
    def step(weights, state, x, y):
        loss, gradients = jax.value_and_grad(loss_of)(weights, x, y)
        updates, state = optimizer.update(gradients, state)
        return optax.apply_updates(weights, updates), state, loss

    state = optimizer.init(weights)
    for _ in turns():
        for x, y in zip(np.split(inputs, STEPS), np.split(labels, STEPS), strict=True):
            weights, state, loss = step(weights, state, x, y)
            # Queued steps would hide the hooks' time behind the computation.
            float(loss)


def keras_parts():
    import keras
    import tensorflow as tf

    model = keras.Sequential([keras.Input((INPUTS,)), keras.layers.Dense(WIDTH, "relu"), keras.layers.Dense(10)])
    loss_of = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    # A new iterator for each epoch would now and then stall for a quarter of a second, watched or not.
    data = tf.data.Dataset.from_tensor_slices((inputs, labels)).shuffle(len(labels)).batch(BATCH).repeat()
    return model, keras.optimizers.SGD(0.01, momentum=0.9), loss_of, data


def train_keras():
    import keras

    model, optimizer, loss_of, data = keras_parts()
    model.compile(optimizer, loss_of)
    epochs = turns()

    def wait_for_turn(*_):
        model.stop_training = next(epochs, "over") == "over"

    turn_taking = keras.callbacks.LambdaCallback(on_train_begin=wait_for_turn, on_epoch_end=wait_for_turn)
    model.fit(data, epochs=1000, steps_per_epoch=STEPS, shuffle=False, verbose=0, callbacks=[turn_taking])


def train_tensorflow():
    import tensorflow as tf

    model, optimizer, loss_of, data = keras_parts()

    @tf.function
    def step(x, y):
        with tf.GradientTape() as tape:
            loss = loss_of(y, model(x, training=True))
        optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)
        return loss

    batches = iter(data)
    for _ in turns():
        for x, y in itertools.islice(batches, STEPS):
            step(x, y)


{"jax": train_jax, "keras": train_keras, "tensorflow": train_tensorflow}[sys.argv[1]]()
