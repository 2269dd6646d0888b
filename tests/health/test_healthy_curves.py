"""Healthy curves raise no warning, at any length and noise level, whether finished or still running."""

import numpy as np
import pytest
from health.synthetic_curves import alarms, falling, noisy, series

from stepsight.health.examination import examine
from stepsight.health.training import RunLogs
from stepsight.model.series import Series


def _time(count):
    return np.linspace(0, 1, count)


SHAPES = {
    "steady": falling,
    "converges at once": lambda count: 0.2 + 2 * np.exp(-np.arange(count) / 2),
    "converges to nothing": lambda count: falling(count, floor=1e-7, speed=25),
    "power law": lambda count: 2 + 9 / np.sqrt(1 + np.arange(count)),
    "rate drops": lambda count: falling(count, floor=1, speed=20) * np.where(_time(count) > 0.6, 0.4, 1),
    "warm restarts": lambda count: falling(count, speed=12) + 0.15 * (1 - _time(count) * 4 % 1),
    "negative": lambda count: -5 + 4 * np.exp(-6 * _time(count)),
    "huge": lambda count: 1e12 * falling(count),
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("noise", [0, 0.05, 0.3])
def test_no_alarm_on_a_healthy_curve(shape, noise):
    for seed, count in enumerate([1, 2, 5, 12, 40, 150, 1000, 20_000]):
        loss = noisy(SHAPES[shape](count), noise, seed)
        validation = noisy(SHAPES[shape](count), noise / 5, seed + 100)[::10]
        for seen in (count, count // 2 + 1, count * 3 // 4 + 1):
            logged = {"loss": loss[:seen], "val_loss": series(validation[: seen // 10], every=10)}
            assert not alarms(logged), (count, seen)


@pytest.mark.parametrize("seed", range(20))
def test_the_long_tail_of_small_batches_is_no_spike(seed):
    batch_of_two = np.random.default_rng(seed).chisquare(2, 2000) / 2
    assert not alarms({"loss": falling(2000) * batch_of_two})


def test_a_slow_fine_tune_is_learning():
    assert not alarms({"train/loss": noisy(np.linspace(2, 1.85, 600), 0.03)})


def test_a_resumed_run_may_be_flat():
    assert not alarms({"loss": series(noisy(np.full(400, 0.2)), first=50_000)})


def test_nothing_is_expected_during_warm_up():
    assert not alarms({"loss": noisy(np.full(200, 2.0), 0.02), "lr": np.linspace(0, 1e-5, 200)})


@pytest.mark.parametrize("other", ["episode_reward", "loss/discriminator"])
def test_reinforcement_and_adversarial_losses_may_rise_or_stay(other):
    for loss in (np.linspace(0.1, 9, 500), np.full(500, 0.7)):
        assert not alarms({"loss": noisy(loss), other: noisy(np.ones(500))})


def test_a_term_may_rise_while_the_total_falls():
    assert not alarms({"loss": noisy(falling()), "kl_loss": noisy(np.linspace(0.01, 1, 500))})


def test_overflows_of_loss_scaling_and_undefined_metrics_are_no_alarm():
    norms, precision = noisy(np.ones(500)), np.ones(500)
    norms[[0, 1, 2, 3, 250]], precision[:20] = np.inf, np.nan
    assert not alarms({"loss": noisy(falling()), "grad_norm": norms, "precision": precision})


def test_frozen_layers_and_biases_do_not_vanish():
    layers = {"grad_norm/frozen": np.zeros(500), "grad_norm/conv.bias": np.full(500, 1e-9)}
    assert not alarms(layers | {"grad_norm/a": np.ones(500), "grad_norm/b": np.full(500, 0.05)})


def test_pauses_and_a_quick_start_are_no_slowdown():
    seconds = np.ones(500)
    seconds[:20], seconds[::50] = 0.1, 120
    assert not alarms({"loss": series(noisy(falling()), seconds=seconds)})


@pytest.mark.parametrize("epochs", [2, 50])
def test_a_step_counter_that_starts_over_each_epoch_is_no_plateau(epochs):
    written = np.arange(200 * epochs)
    order = np.argsort(written % 200, kind="stable")
    loss = Series(steps=order % 200, values=noisy(falling(len(order), floor=1.5))[order], wall_times=order / 1000)
    assert not alarms({"loss": loss})


def test_a_gan_loss_in_its_own_run_may_rise():
    rising = {"loss": series(noisy(np.linspace(0.5, 5, 500)))}
    assert not examine([RunLogs(run="exp/loss_G", scalars=rising)], {}).findings
    assert examine([RunLogs(run="exp/loss_train", scalars=rising)], {}).findings
