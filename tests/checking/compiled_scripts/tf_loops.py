"""Hand-written TensorFlow loops, sick and healthy."""

import sys
from unittest import mock

import keras
import numpy as np
import tensorflow as tf
from cases import case, classes, digest, steps_counted, with_each_hook_failing
from keras import layers

X, Y = classes()
LOGITS = keras.losses.SparseCategoricalCrossentropy(from_logits=True)


def network(*first, last=None, outputs=4):
    return keras.Sequential([keras.Input((8,)), *first, layers.Dense(16, "relu"), layers.Dense(outputs, last)])


def batches(x=X, y=Y):
    return tf.data.Dataset.from_tensor_slices((x, y)).batch(16)


def step_of(model, loss=LOGITS, optimizer=None, **mode):
    optimizer = optimizer or keras.optimizers.Adam(0.01)

    def step(x, y):
        with tf.GradientTape() as tape:
            scores = model(x, **mode)  # cause
            value = loss(y, scores)  # cause
            scaled = optimizer.scale_loss(value)
        gradients = tape.gradient(scaled, model.trainable_variables)  # cause
        optimizer.apply_gradients(zip(gradients, model.trainable_variables, strict=True))
        return {"size": tf.reduce_sum(tf.abs(scores)), "value": value}

    return step


def loop(step, data=None):
    return [float(step(x, y)["value"]) for x, y in (batches() if data is None else data)]


def ops_of(function):
    return [op.type for op in function.get_concrete_function().graph.get_operations()]


@case
def healthy_eager():
    model = network(layers.Dropout(0.1))
    return {"losses": loop(step_of(model, training=True)), "weights": digest(model.get_weights())}


@case
def healthy_softmax_over_the_rows():
    def loss(relevance, scores):
        return tf.nn.softmax_cross_entropy_with_logits(tf.nn.softmax(relevance, 0), scores, axis=0)[0]

    return loop(tf.function(step_of(network(outputs=1), loss)), batches(X, X[:, :1]))


@case
def healthy_compiled():
    model = network(layers.BatchNormalization())
    optimizer = keras.optimizers.LossScaleOptimizer(keras.optimizers.Adam(0.01))
    step = tf.function(step_of(model, optimizer=optimizer, training=True), input_signature=batches().element_spec)
    return {"losses": loop(step), "weights": digest(model.get_weights()), "ops": ops_of(step)}


@case
def long_loop():
    """Its later steps take the short way, also while the function is traced anew, and while a batch is NaN."""
    model, optimizer, losses = network(), keras.optimizers.SGD(0.01), []

    @tf.function
    def step(x, y):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((model(x) - y) ** 2)
        optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)  # cause
        return loss

    training = sys.modules["stepsight.checking.keras.training"].Training
    with mock.patch.object(training, "step_ends", autospec=True, side_effect=training.step_ends) as long_way:
        for number in range(1, 601):
            x = X[number % 400 :][: 16 if number < 500 else 8]
            losses.append(float(step(x, x[:, :4] * (np.nan if number == 590 else 1))))
    return {"losses": losses, "long_ways": long_way.call_count}


@case
def step_that_also_evaluates():
    model, optimizer, losses = network(), keras.optimizers.SGD(0.01), []

    @tf.function
    def step(x, y, training=True):
        with tf.GradientTape() as tape:
            loss = LOGITS(y, model(x))
        if training:
            optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
        return loss if training else 100 * loss

    before = steps_counted()
    for number in range(300):
        losses.append(float(step(X[:16], Y[:16]) if number < 250 else step(X[:16], Y[:16], True)))
        if number > 200:
            step(X[:16], Y[:16], training=False)
    return {"losses": losses, "steps": steps_counted() - before}


@case
def healthy_metric():
    model, optimizer, mean, losses = network(), keras.optimizers.SGD(0.1), keras.metrics.Mean(), []

    @tf.function(jit_compile=True)
    def step(x, y):
        with tf.GradientTape() as tape:
            loss = LOGITS(y, model(tf.cast(x, "float32") / 100))
        optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
        mean(loss)

    for x, y in batches(X * 100):
        mean.reset_state()
        step(x, y)
        losses.append(float(mean.result()))
    return {"losses": losses, "weights": digest(model.get_weights())}


@case
def healthy_gan():
    maker, judge = network(layers.BatchNormalization(), outputs=8), network(layers.Dropout(0.1), outputs=1)
    optimizers = keras.optimizers.RMSprop(), keras.optimizers.RMSprop()

    @tf.function
    def judge_step(real):
        with tf.GradientTape() as tape:
            fake = maker(tf.random.normal(tf.shape(real)))
            loss = tf.reduce_mean(judge(fake, training=True) - judge(real, training=True))
        optimizers[0].apply(tape.gradient(loss, judge.trainable_variables), judge.trainable_variables)
        return loss

    @tf.function
    def maker_step():
        with tf.GradientTape() as tape:
            loss = -tf.reduce_mean(judge(maker(tf.random.normal((16, 8)), training=True), training=False))
        optimizers[1].apply(tape.gradient(loss, maker.trainable_variables), maker.trainable_variables)

    for number, (real, _) in enumerate(batches()):
        judge_step(real)
        if number % 5 == 4:
            maker_step()
    return {"weights": digest(maker.get_weights())}


@case
def healthy_teacher():
    teacher = network(layers.Dropout(0.5))
    student = network()
    step = step_of(student, lambda y, scores: tf.reduce_mean((scores - teacher(X[:16])) ** 2))
    loop(tf.function(step))
    return {"weights": digest(student.get_weights())}


@case
def healthy_head_in_inference_mode():
    model, optimizer = network(layers.Dense(8), layers.Dropout(0.5)), keras.optimizers.SGD(0.1)
    head = model.layers[-1].trainable_variables
    for x, y in batches():
        with tf.GradientTape() as tape:
            loss = LOGITS(y, model(x, training=False))
        optimizer.apply(tape.gradient(loss, head), head)
    return {"weights": digest(model.get_weights())}


@case
def healthy_mirrored():
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    with strategy.scope():
        model = network()
        step = step_of(model, lambda y, scores: tf.reduce_sum(LOGITS.call(y, scores)) / 16)
    both = tf.function(lambda batch: strategy.reduce("SUM", strategy.run(step, batch)["value"], None))
    data = tf.data.Dataset.from_tensor_slices((X, Y)).shuffle(480).batch(16).cache()
    losses = [float(both(batch)) for batch in strategy.experimental_distribute_dataset(data)]
    return {"losses": losses, "weights": digest(model.get_weights())}


@case
def folds():
    for _ in range(2):
        loop(tf.function(step_of(network())))


@case
def no_training_flag():
    loop(tf.function(step_of(network(layers.Dropout(0.5, name="drop")))))


@case
def no_training_flag_eager():
    loop(step_of(network(layers.BatchNormalization(name="norm"))))


@case
def validates_in_training_mode():
    model = network(layers.Dropout(0.5, name="drop"))
    loop(tf.function(step_of(model, training=True)))
    val_data = batches(*classes(64, seed=1))
    for x, y in val_data:
        LOGITS(y, model(x, training=True))  # cause


@case
def raw_inputs():
    loop(tf.function(step_of(network())), batches(X * 60 + 128))


@case
def raw_inputs_eager():
    loop(step_of(network()), batches(X * 60 + 128).take(3))


@case
def softmax_twice():
    def loss(y, scores):
        return tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(y, scores))  # cause

    loop(tf.function(step_of(network(last="softmax"), loss)), batches().take(3))


@case
def column_minus_vector():
    def loss(y, scores):
        return tf.reduce_mean((scores - y) ** 2)  # cause

    loop(tf.function(step_of(network(outputs=1), loss)), batches(y=X[:, 0]).take(3))


@case
def column_minus_vector_bare():
    weights = tf.Variable(tf.zeros((8, 1)))
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.square(X @ weights + 1 - X[:, 0]))  # cause
    tape.gradient(loss, weights)


@case
def unfrozen_after_tracing():
    step = tf.function(step_of(network(base := layers.Dense(8, name="base", trainable=False))))
    loop(step, batches().take(5))
    base.trainable = True
    loop(step)


@case
def nan_target():
    y = X[:, :4].copy()
    y[70, 1] = np.nan
    loop(tf.function(step_of(network(), keras.losses.MeanSquaredError())), batches(y=y))


@case
def nan_layer():
    loop(step_of(network(layers.Lambda(tf.sqrt, name="root"), layers.Dense(8))), batches().take(3))


@case
def own_scalars():
    with tf.summary.create_file_writer("board").as_default():
        tf.summary.scalar("loss", 1.0, step=0)


@case
def failing_hooks():
    def once():
        weights, optimizer = tf.Variable(tf.ones((8, 4))), keras.optimizers.SGD()

        def step(x, y):
            with tf.GradientTape() as tape:
                loss = LOGITS(y, x @ weights)
            optimizer.apply(tape.gradient(loss, [weights]), [weights])
            return {"value": loss}

        return loop(step, batches().take(3)) + loop(tf.function(step, autograph=False), batches().take(2))

    return with_each_hook_failing(once)
