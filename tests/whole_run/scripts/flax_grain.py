"""Flax and Optax, fed by Grain's threads. One transform is slow, and a jitted function evaluates now and then."""

import time

import grain
import jax
import numpy as np
import optax
from flax import nnx
from stopwatch import PLANTED, report, timed


def decode(number):
    time.sleep(0.012 * PLANTED)  # cause
    return np.random.default_rng(number).random(8, np.float32)


def loss_of(model, batch):
    return ((model(batch) - batch) ** 2).mean()


@nnx.jit
def train_step(model, optimizer, batch):
    optimizer.update(model, nnx.grad(loss_of)(model, batch))


model, score = nnx.Linear(8, 8, rngs=nnx.Rngs(0)), nnx.jit(loss_of)
optimizer = nnx.Optimizer(model, optax.sgd(0.1), wrt=nnx.Param)
examples = grain.MapDataset.range(320).map(decode).to_iter_dataset(grain.ReadOptions(2, prefetch_buffer_size=8))
batches = iter(examples.batch(4))
with timed("training"):
    for step in range(80):
        with timed("input"):
            batch = next(batches)
        train_step(model, optimizer, batch)
        if step % 20 == 19:
            scores = [float(score(model, batch)) for _ in range(10)]
report(80, map(np.asarray, jax.tree.leaves(nnx.state(model))))
