"""Small calls of `fit`, sick and healthy, for Keras 3 on each backend and for tf_keras."""

import itertools
import os

import numpy as np
from cases import case, classes, digest, with_each_hook_failing

IS_KERAS_2 = "TF_USE_LEGACY_KERAS" in os.environ
BACKEND = os.environ.get("KERAS_BACKEND", "tensorflow")
if BACKEND == "tensorflow":
    import tensorflow as tf
if IS_KERAS_2:
    import tf_keras as keras
else:
    import keras
layers, ops = keras.layers, tf if IS_KERAS_2 else keras.ops
X, Y = classes()
LOGITS = keras.losses.SparseCategoricalCrossentropy(from_logits=True)


def only(condition):
    return case if condition else lambda function: function


def network(*first, last=None, outputs=4):
    return keras.Sequential([keras.Input((8,)), *first, layers.Dense(16, "relu"), layers.Dense(outputs, last)])


def train(model, x=X, y=Y, loss=LOGITS, optimizer="sgd", compiling=(), **fitting):
    model.compile(optimizer, loss, **dict(compiling))  # cause
    return fit(model, x, y, **fitting)


def fit(model, x=X, y=Y, **fitting):
    fitting = {"batch_size": None if y is None else 16, "verbose": 0} | fitting
    model.fit(x, y, **fitting)  # cause
    return digest(model.get_weights())


class Apply(layers.Layer):
    def __init__(self, function, **kwargs):
        super().__init__(**kwargs)
        self.function = function

    def call(self, x):
        return self.function(x)

    def compute_output_shape(self, shape):
        return shape


class Batches(keras.utils.Sequence):
    def __init__(self, x=X, y=Y):
        super().__init__()
        self.x, self.y = x, y

    def __len__(self):
        return len(self.x) // 16

    def __getitem__(self, index):
        return self.x[16 * index :][:16], self.y[16 * index :][:16]


class Flipping(Batches):
    def __getitem__(self, index):
        x, y = super().__getitem__(index)
        return x[:, ::-1].copy() if np.random.rand() < 0.5 else x, y


def measured(optimizer):
    """One epoch whose last batch is short. It returns what NumPy says of each step of a linear model."""
    x, y = X[:100], X[:100, :2] * 3
    model = keras.Sequential([keras.Input((8,)), layers.Dense(2, name="only", use_bias=False)])
    weights = [model.get_weights()[0]]
    keep = keras.callbacks.LambdaCallback(on_batch_end=lambda *_, **__: weights.append(keep.model.get_weights()[0]))

    model.compile(optimizer, "mse")
    history = model.fit(
        x, y, 8, shuffle=False, verbose=0, callbacks=[keep], validation_data=(X[100:120], X[100:120, :2])
    )
    truth = []
    for step, (before, after) in enumerate(itertools.pairwise(weights)):
        inputs = x[8 * step :][:8]
        error = inputs @ before - y[8 * step :][:8]
        norms = [np.linalg.norm(one) for one in (2 * inputs.T @ error / error.size, after - before, before)]
        truth.append([float(np.mean(error**2)), float(norms[0]), float(norms[1] / norms[2])])
    return {"steps": truth, "validation": history.history["val_loss"][0]}


@case
def curves_adam():
    return measured(keras.optimizers.Adam(0.01))


@case
def curves_rmsprop():
    return measured(keras.optimizers.RMSprop(0.01))


@case
def curves_momentum():
    return measured(keras.optimizers.SGD(0.01, momentum=0.9))


@case
def curves_schedule():
    return measured(keras.optimizers.SGD(keras.optimizers.schedules.PiecewiseConstantDecay([1000], [0.01, 0.1])))


def swept(rates, then=None):
    """An epoch with these rates. With `then`, the weights are put back and trained at that rate."""
    model, rates = network(), iter(rates)
    weights, optimizer = model.get_weights(), keras.optimizers.SGD(next(rates))
    schedule = keras.callbacks.LambdaCallback(on_batch_end=lambda *_, **__: optimizer.learning_rate.assign(next(rates)))
    train(model, y=X[:, :4], loss="mse", optimizer=optimizer, batch_size=4, callbacks=[schedule])
    if then:
        model.set_weights(weights)
        optimizer.learning_rate.assign(then)
        fit(model, y=X[:, :4])
    return digest(model.get_weights())


@case
def healthy_rate_search():
    return swept(np.logspace(-7, 2, 121), then=0.01)


class LRFinder(keras.callbacks.Callback):
    def on_train_batch_begin(self, batch, logs=None):
        self.model.optimizer.learning_rate.assign(0.02 * batch)


def found_by_a_callback(then):
    model = network()
    weights, optimizer = model.get_weights(), keras.optimizers.SGD()
    train(model, y=X[:, :4], loss="mse", optimizer=optimizer, batch_size=4, callbacks=[LRFinder()])
    assert not np.isfinite(model.get_weights()[0]).all()
    model.set_weights(weights)
    optimizer.learning_rate.assign(then)
    fit(model, y=X[:, :4])
    return digest(model.get_weights())


@case
def healthy_linear_search():
    return found_by_a_callback(then=0.01)


@case
def overflow_after_a_linear_search():
    found_by_a_callback(then=3)


@case
def overflow_after_a_search():
    swept(np.logspace(-7, 2, 121), then=3)


@case
def overflow_in_a_warm_up():
    swept(np.linspace(1e-6, 1, 121))


@case
def trials_with_one_model():
    model = network()
    weights = model.get_weights()
    train(model, optimizer=keras.optimizers.SGD(0.1), batch_size=len(X), epochs=40)
    model.set_weights(weights)
    fit(model, batch_size=len(X), epochs=20)
    fit(model, batch_size=len(X), epochs=5)


@case
def logits_for_probabilities():
    train(network(), loss="sparse_categorical_crossentropy")


@case
def softmax_for_logits():
    train(network(last="softmax"))


@case
def second_output():
    hidden = layers.Dense(8, "relu")(inputs := keras.Input((8,)))
    model = keras.Model(inputs, [layers.Dense(4, "softmax")(hidden), layers.Dense(1, name="flag")(hidden)])
    train(model, y=[Y, Y % 2 * 1.0], loss=["sparse_categorical_crossentropy", "binary_crossentropy"])


@case
def one_unit_softmax():
    train(network(last="softmax", outputs=1), y=Y % 2 * 1.0, loss="binary_crossentropy")


@case
def one_unit_for_classes():
    train(network(last="sigmoid", outputs=1), y=Y % 2 * 1.0, loss="categorical_crossentropy")


@case
def four_labels_for_a_binary_loss():
    train(network(last="sigmoid", outputs=1), loss="binary_crossentropy")


@case
def batches_with_labels_of_minus_one():
    train(network(outputs=1), Batches(y=Y % 2 * 2 - 1), None, keras.losses.BinaryCrossentropy(from_logits=True))


@case
def healthy_padded_labels():
    x, y = X[..., None].copy(), (X > 0) * 1.0
    x[:, 6:], y[:, 6:] = 0, -1
    steps = [layers.Masking(), layers.SimpleRNN(4, return_sequences=True), layers.Dense(1, "sigmoid")]
    return train(keras.Sequential([keras.Input((8, 1)), *steps]), x, y[..., None], "binary_crossentropy")


def cross_validate(*, resets):
    model = network()
    first = model.get_weights()
    model.compile("sgd", LOGITS)
    for fold in range(2):
        held = np.arange(len(X)) % 3 == fold
        if resets:
            model.set_weights(first)
        weights = fit(model, X[~held], Y[~held], validation_data=(X[held], Y[held]))
    return weights


@case
def folds_without_a_reset():
    cross_validate(resets=False)


@case
def healthy_folds_with_a_reset():
    return cross_validate(resets=True)


@case
def healthy_window_moves_forward():
    model = network()
    model.compile("sgd", LOGITS)
    for end in (160, 320):
        weights = fit(model, X[:end], Y[:end], validation_data=(X[end : end + 160], Y[end : end + 160]))
    return weights


@case
def broadcast():
    train(network(), y=X[:, :1], loss="mse")


@case
def raw_pixels():
    model = keras.Sequential(
        [keras.Input((4, 2)), layers.Flatten(), layers.Dense(8, "relu", name="in"), layers.Dense(4)]
    )
    train(model, np.clip(X * 60 + 128, 0, 255).astype("uint8").reshape(-1, 4, 2), optimizer="adam")


class RootMeanSquareNorm(layers.Layer):
    def build(self, shape):
        self.gain = self.add_weight(shape=shape[-1:], initializer="ones")

    def call(self, x):
        return self.gain * x / ops.sqrt(ops.mean(x * x, -1, keepdims=True) + 1e-6)


@case
def healthy_raw_values_into_parallel_layers_and_a_norm_of_the_users():
    inputs = keras.Input((8,))
    joined = layers.Concatenate()([layers.Dense(4)(inputs) for _ in range(3)])
    return train(keras.Model(inputs, layers.Dense(4)(RootMeanSquareNorm()(joined))), X * 200, optimizer="adam")


@only(not IS_KERAS_2)
def raw_batches():
    train(network(), Batches(X * 200), None, optimizer="adam")


@case
def cut_gradient():
    train(network(layers.Dense(8, name="early"), Apply(ops.stop_gradient)), optimizer="adam")


@only(BACKEND == "tensorflow")
def unfrozen_late():
    model = network(base := layers.Dense(8, name="base", trainable=False))
    train(model)
    base.trainable = True
    fit(model)


@only(not IS_KERAS_2)
def call_without_training():
    class Model(keras.Model):
        def __init__(self):
            super().__init__()
            self.hidden, self.drop, self.out = layers.Dense(8), layers.Dropout(0.5, name="drop"), layers.Dense(4)

        def call(self, x):
            return self.out(self.drop(self.hidden(x)))

    model = Model()
    train(model)
    return bool(model._call_has_training_arg)


@case
def leak():
    train(network(), validation_data=(X[:80], Y[:80]), compiling={"metrics": ["accuracy"]})


@case
def nan_row():
    x = X.copy()
    x[100, 3] = np.nan
    train(keras.Sequential([keras.Input((8,)), layers.Dense(8, "tanh"), layers.Dense(4)]), x, shuffle=False)


def hiding_nan():
    """TensorFlow's own ReLU does this on some CPUs."""
    return network(layers.Dense(8, lambda x: ops.where(x > 0, x, 0.0)))


@case
def nan_row_behind_a_relu():
    x = X[:112].copy()
    x[100, 3] = np.nan
    train(hiding_nan(), x, Y[:112], shuffle=False, epochs=5)


@only(BACKEND == "tensorflow")
def nan_batch_behind_a_relu():
    x = X.copy()
    x[100, 3] = np.nan
    train(hiding_nan(), tf.data.Dataset.from_tensor_slices((x, Y)).shuffle(2, seed=0).batch(16), None, shuffle=False)


@case
def nan_gradient():
    train(network(layers.Dense(8, name="early"), Apply(lambda x: x + ops.sqrt(x * 0))))


@case
def nan_layer():
    train(
        network(Apply(ops.sqrt, name="root"), layers.Dense(8)), y=X[:, :4], loss=lambda y, p: ops.sqrt(-ops.abs(y - p))
    )


@case
def overflow():
    train(network(), y=X[:, :4], loss="mse", optimizer=keras.optimizers.SGD(50.0))


def _overflows_with_masked_targets(as_data):
    def loss(targets, outputs):
        is_missing = tf.math.is_nan(targets)
        return tf.where(is_missing, 0.0, outputs - tf.where(is_missing, 0.0, targets)) ** 2

    y = X[:, :4].copy()
    y[::2, 0] = np.nan
    train(network(), *as_data(y), loss=loss, optimizer=keras.optimizers.SGD(3.0))


@case
def overflow_beside_masked_targets():
    _overflows_with_masked_targets(lambda y: (X, y))


@case
def overflow_beside_masked_batches():
    _overflows_with_masked_targets(lambda y: (tf.data.Dataset.from_tensor_slices((X, y)).batch(16), None))


@case
def healthy_padding():
    x = X.copy()
    x[::2, 6:] = -999
    return train(network(layers.Masking(-999.0)), x, optimizer="adam")


@case
def augmented_validation():
    train(network(), Batches(), None, validation_data=Flipping(*classes(64, seed=1)))


@case
def healthy_regularised():
    first = layers.Rescaling(1 / 255), layers.Dense(8), layers.BatchNormalization(), layers.Dropout(0.2)
    model = network(*first, last="softmax")
    optimizer = keras.optimizers.AdamW(use_ema=True, clipnorm=1.0)
    return train(model, X * 200, loss="sparse_categorical_crossentropy", optimizer=optimizer, validation_split=0.2)


@case
def healthy_reloaded():
    train(model := network(last="softmax"), X[:32], Y[:32], "sparse_categorical_crossentropy")
    model.save("model.keras")
    return fit(keras.models.load_model("model.keras"), X[:32], Y[:32])


@case
def healthy_tied_tokens():
    class Tied(keras.Model):
        def __init__(self):
            super().__init__()
            self.table, self.frozen = layers.Embedding(500, 8), layers.Dense(8, trainable=False)

        def call(self, ids, training=False):
            return ops.matmul(self.frozen(self.table(ids)), ops.transpose(self.table.embeddings))

    # There are so few different samples that validation repeats training by nature.
    ids = Y * 100 + 50
    return train(Tied(), ids, ids, validation_data=(ids[:64], ids[:64]), optimizer="adam")


@case
def healthy_unused_head():
    hidden = layers.Dense(8, "relu")(inputs := keras.Input((8,)))
    outputs = {"aux": layers.Dense(2)(hidden), "main": layers.Dense(4, kernel_initializer="zeros")(hidden)}

    class Model(keras.Model):
        def __init__(self):
            super().__init__()
            self.inner = keras.Model(inputs, outputs)

        def call(self, x, training=False):
            return self.inner(x)["main"]

    return train(Model(), compiling={"metrics": ["sparse_categorical_crossentropy"]})


@only(not IS_KERAS_2)
def healthy_lora_accumulated():
    model = network()
    for layer in model.layers:
        layer.enable_lora(2)
    return train(model, optimizer=keras.optimizers.Adam(gradient_accumulation_steps=4), epochs=2)


@case
def healthy_loss_scaling():
    keras.mixed_precision.set_global_policy("mixed_float16")
    model = network()
    keras.mixed_precision.set_global_policy("float32")
    scaling = keras.mixed_precision.LossScaleOptimizer(keras.optimizers.Adam(), initial_scale=2.0**24)
    return train(model, optimizer=scaling)


@case
def healthy_several_steps():
    return train(network(), epochs=2, compiling={"steps_per_execution": 4, "jit_compile": BACKEND != "torch"})


@only(BACKEND == "tensorflow")
def healthy_mirrored():
    with tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]).scope():
        model = network()
        model.compile("adam", LOGITS)
    return fit(model, tf.data.Dataset.from_tensor_slices((X, Y)).shuffle(480).batch(16), None)


@only(BACKEND == "tensorflow")
def healthy_gan():
    class Gan(keras.Model):
        def __init__(self):
            super().__init__()
            self.maker, self.judge = network(outputs=8), network(layers.Dropout(0.1), outputs=1)
            self.optimizers = [keras.optimizers.Adam(), keras.optimizers.Adam()]
            self.tracker = keras.metrics.Mean(name="d_loss")

        def train_step(self, real):
            with tf.GradientTape() as first, tf.GradientTape() as second:
                fake = self.judge(self.maker(tf.random.normal(tf.shape(real))), training=True)
                true = self.judge(real, training=True)
                # No gradient has more than two terms, since TensorFlow adds three in any order.
                d_loss = tf.reduce_mean(tf.nn.softplus(fake) + tf.nn.softplus(-true))
                g_loss = tf.reduce_mean(tf.nn.softplus(-fake))
            for tape, target, model, optimizer in zip(
                (first, second), (d_loss, g_loss), (self.judge, self.maker), self.optimizers, strict=True
            ):
                weights = model.trainable_weights
                optimizer.apply_gradients(zip(tape.gradient(target, weights), weights, strict=True))
            self.tracker.update_state(d_loss)
            return {"d_loss": self.tracker.result(), "g_loss": g_loss}

    return train(Gan(), y=None, loss=None, batch_size=16)


@only(BACKEND == "tensorflow")
def own_logs():
    callbacks = [keras.callbacks.TensorBoard("board"), keras.callbacks.CSVLogger("table.csv")]
    train(network(), callbacks=callbacks, validation_split=0.2)


@only(BACKEND == "tensorflow")
def raw_dataset():
    data = tf.data.Dataset.from_tensor_slices((X, Y)).shuffle(480).map(lambda x, y: (x * 60 + 128, y)).batch(16)
    train(network(), data, None, optimizer="adam")


@case
def failing_hooks():
    def once():
        keras.utils.set_random_seed(0)
        return train(network(), X[:32], Y[:32], compiling={"run_eagerly": True}, validation_split=0.5)

    return with_each_hook_failing(once)
