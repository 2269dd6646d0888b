"""JAX queues a whole epoch, and a cheap evaluation is then the first to need a result. Nothing is wrong."""

import jax
import jax.numpy as jnp
import numpy as np
from stopwatch import report, timed


def loss_of(weights, x):
    return jnp.tanh(jnp.tanh(x @ weights) @ weights).mean()


@jax.jit
def update(weights, x):
    loss, gradient = jax.value_and_grad(loss_of)(weights, x)
    return weights - 0.01 * gradient, loss


evaluate, weights, x = jax.jit(loss_of), jnp.eye(384), jnp.ones((512, 384))
with timed("training"):
    for _ in range(8):
        for _ in range(20):
            weights, _ = update(weights, x)
        score = float(evaluate(weights, x[:4]))
report(160, [np.asarray(weights)])
