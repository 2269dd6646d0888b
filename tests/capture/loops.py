"""Small sources of data and training steps, to capture."""

import time

import jax
import jax.numpy as jnp
import numpy as np
import torch


class Rows(torch.utils.data.Dataset):
    def __init__(self, delay=0.0, count=256):
        self.delay, self.count = delay, count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        time.sleep(self.delay)
        return torch.ones(8)


def loader(delay=0.0, count=256, **options):
    return torch.utils.data.DataLoader(Rows(delay, count), 4, **options)


def torch_step(width=8):
    layer = torch.nn.Linear(width, width)
    return lambda _: layer(torch.ones(width, width)).square().mean().backward()


def jax_step(width=8, wait=True):
    state = [jnp.eye(width)]
    update = jax.jit(lambda w: w - jax.grad(lambda w: jnp.tanh(w @ w).mean())(w))

    def step(_):
        state[0] = update(state[0])
        return wait and state[0].block_until_ready()

    return step


def arrays(delay=0.0):
    while True:
        time.sleep(delay)
        yield np.ones(8)


def is_torch_profiling():
    return torch.autograd._profiler_enabled()
