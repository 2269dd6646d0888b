"""Hand-written JAX loops, sick and healthy."""

import time

import jax
import jax.numpy as jnp
import numpy as np
import optax
from cases import case, classes, digest, steps_counted, with_each_hook_failing

X, Y = classes()
optimizer = optax.adam(0.1)


def parameters(outputs=4):
    return {"w": np.random.default_rng(0).normal(size=(8, outputs)).astype("float32"), "b": jnp.zeros(outputs)}


def loss_of(weights, x, y, last=lambda scores: scores):
    scores = last(x @ weights["w"] + weights["b"])
    return optax.softmax_cross_entropy_with_integer_labels(scores, y).mean()  # cause


def step_of(loss=loss_of):
    def step(weights, state, x, y):
        value, gradients = jax.value_and_grad(loss)(weights, x, y)  # cause
        updates, state = optimizer.update(gradients, state)
        return optax.apply_updates(weights, updates), state, {"a_norm": gradients["b"].sum(), "value": value}

    return step


def loop(step, x=X, steps=30):
    weights, losses = parameters(), []
    state = optimizer.init(weights)
    for start in range(0, 16 * steps, 16):
        weights, state, logs = step(weights, state, x[start % 480 :][:16], Y[start % 480 :][:16])
        losses.append(logs["value"])
    return {"losses": [float(one) for one in losses], "weights": digest(weights.values())}


@case
def healthy_jitted():
    step = jax.jit(step_of(), donate_argnums=(0, 1))
    result = loop(step)
    return result | {"program": step.lower(parameters(), optimizer.init(parameters()), X, Y).as_text()}


@case
def healthy_eager():
    return loop(step_of(), steps=5)


def squared_error(weights, x):
    return (((x @ weights["w"] + weights["b"]) - x[:, :4]) ** 2).mean()


@jax.jit
def descend(weights, x, lr):
    loss, gradients = jax.value_and_grad(squared_error)(weights, x)  # cause
    return jax.tree.map(lambda weight, gradient: weight - lr * gradient, weights, gradients), loss


@case
def targets_of_two_sizes():
    for size in (1, 30):
        weights = jax.tree.map(jnp.zeros_like, parameters())
        for _ in range(40):
            weights, _ = descend(weights, size * X[:32], 0.02 / size**2)


def at_rates(rates):
    weights = parameters()
    for rate in rates:
        weights, loss = descend(weights, X[:32], rate)
    return float(loss)


def by_a_schedule(optimizer):
    @jax.jit
    def step(weights, state, x):
        loss, gradients = jax.value_and_grad(squared_error)(weights, x)
        updates, state = optimizer.update(gradients, state)
        return optax.apply_updates(weights, updates), state, loss

    weights = parameters()
    state = optimizer.init(weights)
    for _ in range(100):
        weights, state, loss = step(weights, state, X[:32])
    return float(loss)


def lr_range_test():
    return by_a_schedule(optax.sgd(optax.linear_schedule(0, 5, 100)))


@case
def search_by_an_argument():
    return [at_rates(np.logspace(-6, 2, 150)), at_rates([0.01] * 40)]


@case
def search_by_injected_rates():
    schedule = optax.exponential_decay(1e-6, 100, 1e9)
    return [by_a_schedule(optax.inject_hyperparams(optax.sgd)(schedule)), at_rates([0.01] * 40)]


@case
def search_by_a_schedule():
    return [by_a_schedule(optax.sgd(optax.exponential_decay(1e-6, 100, 1e9))), at_rates([0.01] * 40)]


@case
def search_by_a_keyword():
    weights = parameters()
    for rate in np.logspace(-6, 2, 150):
        weights, loss = descend(weights, X[:32], lr=rate)
    return [float(loss), at_rates([0.01] * 40)]


@case
def search_by_its_name():
    return [lr_range_test(), at_rates([0.01] * 40)]


@case
def overflow_after_a_search():
    lr_range_test()
    at_rates([3.0] * 60)


@case
def overflow_in_a_warm_up():
    at_rates(np.linspace(0, 5, 100))


@case
def step_that_also_evaluates():
    def step(weights, x, training):
        if not training:
            return weights, 100 * squared_error(weights, x)
        loss, gradients = jax.value_and_grad(squared_error)(weights, x)
        return optax.apply_updates(weights, jax.tree.map(lambda one: -0.01 * one, gradients)), loss

    step, weights, losses, before = jax.jit(step, static_argnames="training"), parameters(), [], steps_counted()
    for number in range(80):
        weights, loss = step(weights, X[:32], training=number % 4 > 0)
        losses += [float(loss)] * (number % 4 > 0)
    return {"losses": losses, "steps": steps_counted() - before}


@case
def curriculum():
    weights = parameters()
    for number in range(1, 191):
        if number in (100, 150):
            time.sleep(0.05)
        x = X[:32] if number < 100 else X[:32, ::-1] if number < 150 else np.roll(X[:32], 3, 1)
        weights, _ = descend(weights, x * (np.nan if number == 180 else 1), 0.05)


@case
def one_buffer_for_all_batches():
    weights, buffer = parameters(), np.zeros((32, 8), "float32")
    for number in range(1, 41):
        buffer[:] = np.nan if number == 10 else X[:32]
        weights, loss = descend(weights, buffer, 0.01)
        float(loss)


@case
def loss_not_returned():
    def step(weights, state, x, y):
        weights, state, logs = step_of()(weights, state, x, y)
        return weights, state, {"value": logs["a_norm"]}

    loop(jax.jit(step))


@case
def seeds():
    step = jax.jit(step_of())
    for _ in range(2):
        loop(step, steps=90)
        time.sleep(1)


@case
def softmax_twice():
    loop(jax.jit(step_of(lambda *arguments: loss_of(*arguments, last=jax.nn.softmax))), steps=2)


@case
def nan_row():
    x = X.copy()
    x[100, 3] = np.nan
    loop(jax.jit(step_of()), x)


@case
def failing_hooks():
    return with_each_hook_failing(lambda: loop(jax.jit(step_of()), steps=3))
