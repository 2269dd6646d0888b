"""Each fault is found, at its step, with its cause."""

import dataclasses

import numpy as np
import pytest
from health.synthetic_curves import alarms, examined, falling, noisy, series

from stepsight.health.rules import stalled
from stepsight.health.training import RunLogs

STEPS = np.arange(500)
BLOW_UP = falling() * np.exp(np.maximum(STEPS - 300, 0) / 40)


def only(scalars, rule, **options):
    found = alarms(scalars, **options)
    assert list(found) == [rule]
    return found[rule]


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_the_first_step_that_is_not_finite(bad):
    loss = np.where(STEPS < 321, noisy(falling()), bad)
    found = only({"accuracy": loss, "loss": loss}, "non-finite")
    assert (found.severity, found.tag, found.step_range) == ("error", "loss", (321, 499))
    assert "`accuracy`" in found.evidence


def test_a_loss_that_was_never_finite():
    assert only({"loss": np.full(3, np.nan)}, "non-finite").step_range == (0, 2)


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_diverging_names_the_learning_rate_only_if_it_rose(scale):
    loss = scale * noisy(BLOW_UP)
    risen = only({"loss": loss, "lr": 1e-3 * np.exp(np.maximum(STEPS - 280, 0) / 40)}, "diverging")
    assert 300 <= risen.step_range[0] <= 360
    assert "learning rate rose" in risen.evidence
    assert "learning rate" not in only({"loss": loss, "lr": np.minimum(STEPS, 30) / 1e3}, "diverging").evidence


def test_diverging_from_the_first_step():
    assert only({"loss": 10.0 ** np.arange(12)}, "diverging").severity == "error"


def test_a_loss_that_never_fell():
    assert "has not fallen" in only({"loss": noisy(np.full(500, 1.7))}, "plateau").evidence


def test_stuck_early_at_chance_or_without_a_learning_rate():
    guessing = noisy(falling(start=4, floor=np.log(10), speed=100), 0.005)
    assert "10 classes" in only({"loss": guessing, "accuracy": np.full(500, 0.1)}, "plateau").evidence
    assert [found.severity for found in examined({"loss": guessing}).findings] == ["info"]
    stuck = noisy(falling(floor=1.3, speed=100), 0.03)
    assert "since step 20" in only({"loss": stuck, "lr": (STEPS < 20) * 0.1}, "plateau").evidence


@pytest.mark.parametrize("noise", [0.01, 0.1, 0.2])
def test_a_spike(noise):
    loss = noisy(falling(), noise)
    loss[300:304] = [9, 6, 4, 2]
    assert only({"loss": loss}, "loss-spike").step_range == (300, 304)


def test_overfitting_gives_the_step_to_go_back_to():
    validation = series(0.5 + ((np.arange(50) - 15) / 40) ** 2, every=10)
    found = only({"train/loss": noisy(falling()), "eval/loss": validation}, "overfitting")
    assert (found.tag, found.step_range) == ("eval/loss", (150, 490))


@pytest.mark.parametrize(("start", "advice"), [(2.0, "shuffle sorted data"), (1.0, "Go back to the checkpoint")])
def test_no_checkpoint_is_advised_if_validation_never_beat_the_untrained_model(start, advice):
    validation = series(start + np.arange(20) / 10, every=24)
    curves = {"train/loss": series(0.3 + 1.1 * np.exp(-np.arange(500) / 100))}
    curves["eval/loss"] = dataclasses.replace(validation, steps=validation.steps + 24)
    assert advice in only(curves, "overfitting").advice


def test_vanishing_gradients_name_the_layers():
    layers = {f"grad_norm/layer{depth}": noisy(np.full(50, 10.0 ** (2 * depth - 8))) for depth in range(5)}
    found = only(layers, "vanishing-gradients")
    assert found.tag == "grad_norm/layer0"
    assert "layer2" in found.evidence
    assert "layer3" not in found.evidence


def test_vanishing_gradients_from_histograms_alone():
    def spread(width):
        return lambda: [(step, np.array([[-width, 0, 50], [0, width, 50]])) for step in range(5)]

    histograms = {"gradients/first": spread(1e-9), "gradients/last": spread(0.1)}
    assert only({}, "vanishing-gradients", histograms=histograms).tag == "gradients/first"


def test_exploding_gradients_name_the_layers():
    grown = noisy(np.exp(np.maximum(STEPS - 300, 0) / 20))
    found = only({"grad_norm": grown, "grad_norm/rnn": grown, "grad_norm/head": np.ones(500)}, "exploding-gradients")
    assert 300 <= found.step_range[0] <= 345
    assert "rnn" in found.evidence
    assert "head" not in found.evidence


def test_dead_units_by_share_by_norm_and_by_activations():
    assert only({"dead_units/fc": np.where(STEPS < 200, 0.1, 0.9)}, "dead-units").step_range == (200, 499)
    assert only({"grad_norm/fc": (STEPS < 200) * 1.0}, "dead-units").step_range == (200, 499)
    off = [
        (step, np.array([[0, 1e-12, zeros], [1e-12, 1, 100 - zeros]])) for step, zeros in enumerate([50, 99, 99, 99])
    ]
    assert only({}, "dead-units", histograms={"activations/fc": lambda: off}).step_range == (1, 3)


def test_slowdown_by_wall_times_or_by_throughput():
    seconds = np.where(STEPS < 300, 1, 3) * noisy(np.ones(500))
    assert abs(only({"loss": series(noisy(falling()), seconds=seconds)}, "slowdown").step_range[0] - 300) <= 4
    assert only({"tokens_per_sec": 1000 / seconds}, "slowdown").step_range[0] == 300


def test_points_without_times_hide_neither_a_slowdown_nor_the_usual_pause():
    loss = series(noisy(falling()), seconds=np.where(STEPS < 300, 100.0, 300.0))
    loss.wall_times[1::2] = np.nan
    assert abs(only({"loss": loss}, "slowdown").step_range[0] - 300) <= 4
    assert stalled.patience_s([RunLogs(run="run", scalars={"loss": loss})]) == stalled.PAUSE_FACTOR * 600


def test_the_silence_limit_depends_on_the_runs_own_pauses():
    hourly = stalled.patience_s([RunLogs(run="run", scalars={"loss": series(np.ones(9), every=3600)})])
    assert list(stalled.check(stalled.Silence("run", 7200, hourly))) == []
    assert [found.severity for found in stalled.check(stalled.Silence("run", 12_000, hourly))] == ["info"]


def test_a_fault_that_a_restart_replaced_is_info():
    lost = series(np.where(STEPS < 350, falling(), np.nan)[300:400], first=300)
    (found,) = examined({"loss": series(falling(), superseded=(lost,))}).findings
    assert (found.rule, found.severity, found.step_range) == ("non-finite", "info", (350, 399))


def test_an_override_names_a_loss_or_hides_one():
    assert not alarms({"objective": BLOW_UP})
    assert only({"objective": BLOW_UP, "reward": STEPS}, "diverging", overrides={"obj*": "loss"}).tag == "objective"
    assert not alarms({"loss": BLOW_UP}, overrides={"loss": "ignore"})


def test_rules_without_data_say_what_to_log():
    reasons = {skipped.rule: skipped.reason for skipped in examined({"loss": falling()}).skipped_rules}
    assert set(reasons) == {"overfitting", "vanishing-gradients", "exploding-gradients", "dead-units"}
    assert "log_gradients" in reasons["dead-units"]


@pytest.mark.parametrize("seed", range(150))
def test_no_series_breaks_a_rule(seed):
    random = np.random.default_rng(seed)
    odd = [0, 1, -1, 1e308, -1e308, 1e-320, np.nan, np.inf, -np.inf, 5, 1e4]

    def draw():
        values = random.choice(random.choice(odd, random.integers(1, 5)), random.choice([0, 1, 3, 5, 8, 9, 20, 130]))
        return series(np.sort(values) if random.random() < 0.5 else values, every=random.integers(3))

    tags = ["loss", "val_loss", "lr", "val_acc", "fps", "grad_norm", "grad_norm/a", "grad_norm/b"]
    tags += ["dead_units/a", "update_ratio/a", "box_loss", "cls_loss", "val_box_loss", "val_cls_loss", "acc", "wer"]
    for finding in examined({tag: draw() for tag in tags if random.random() < 0.6}).findings:
        assert finding.tag in tags
        assert finding.step_range[0] <= finding.step_range[1]
