"""The estimate of how long queued steps take, on a simulated device whose times are known."""

from types import SimpleNamespace

import pytest

from stepsight.capture.frameworks import jax_queue

DISPATCH_S = 0.00005


class ArrayImpl:
    aval = SimpleNamespace(shape=())

    def __init__(self, loop):
        self.loop, self.ready_at = loop, loop.idle_at

    def is_ready(self):
        return self.loop.now >= self.ready_at


class Loop:
    def __init__(self):
        self.now = self.idle_at = 0.0
        self.queue = jax_queue.DeviceQueue(None)

    def step(self, step_s, *, held_up_s=0.0):
        """Returns the estimated wait for the device, as a share of the true one."""
        self.idle_at = max(self.idle_at, self.now) + step_s
        self.now += DISPATCH_S + held_up_s
        return (self.queue.step_queued(ArrayImpl(self)) - self.now) / (self.idle_at - self.now)

    def epoch(self, step_s, *, steps=20, pause_s=0.001):
        share = [self.step(step_s) for _ in range(steps)][-1]
        self.now = self.idle_at + pause_s
        return share


@pytest.fixture
def loop(monkeypatch):
    loop = Loop()
    monkeypatch.setattr(jax_queue, "time", SimpleNamespace(monotonic=lambda: loop.now))
    return loop


@pytest.mark.parametrize("held_up_s", [0.006, 0.00494, 0.00487], ids=["done", "nearly done", "done soon after"])
@pytest.mark.parametrize("epochs_before", [0, 3])
def test_a_step_that_the_host_heard_of_late_does_not_set_the_pace(loop, held_up_s, epochs_before):
    for _ in range(epochs_before):
        loop.epoch(0.005)
    loop.step(0.005, held_up_s=held_up_s)
    shares = [loop.epoch(0.005) for _ in range(4)]
    assert all(1 <= share < 1.5 for share in shares[1:]), shares


def test_the_estimate_follows_steps_that_grow_longer(loop):
    shares = [loop.epoch(step_s) for step_s in [0.005] * 6 + [0.015] * 4]
    assert 1 <= shares[-1] < 1.5


def test_an_occasional_long_evaluation_is_not_taken_for_steps(loop):
    shares = [loop.epoch(0.005, pause_s=0.001 if epoch % 4 < 3 else 2) for epoch in range(12)]
    assert all(1 <= share < 1.5 for share in shares[1:]), shares


def test_steps_that_finish_while_others_are_queued_are_timed_without_the_pause(loop):
    for _ in range(3):
        shares = [loop.step(0.005, held_up_s=0.003) for _ in range(60)]
        loop.now = loop.idle_at + 2
    assert 1 <= shares[-1] < 1.5
    assert 1 <= loop.epoch(0.005) < 1.5
