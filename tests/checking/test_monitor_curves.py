"""The monitor's side of the curves: thinning, rewriting, and how much it takes to warn."""

import math
import random

import numpy as np
import pytest

import stepsight
from stepsight.capture.monitor.curves import MAX_POINTS, TrainingCurves, role_of
from stepsight.mistakes.causes import causes_first
from stepsight.model.finding import Finding


def points(values, tag="train/loss", first=1, step_s=0.001):
    return [(1e9 + step * step_s, step, {tag: str(value)}) for step, value in enumerate(values, first)]


def test_a_long_curve_stays_small_and_even_and_keeps_its_first_nan(tmp_path):
    curves = TrainingCurves(tmp_path, "run")
    values = [1 / step for step in range(1, 20_003)] + [math.nan] * 50
    for start in range(0, len(values), 1000):
        curves.add(points(values[start : start + 1000], first=start + 1))
        curves.write(set(), is_last=start + 1000 > len(values))
    loss = stepsight.read(tmp_path)["run"]["train/loss"]
    finite = np.isfinite(loss.values)
    assert MAX_POINTS / 2 <= len(loss) < MAX_POINTS
    assert set(np.diff(loss.steps[finite][:-1])) == {8}
    assert (loss.steps[~finite][0], len(loss.superseded)) == (20_003, 0)
    assert loss.values[0] == pytest.approx(np.mean(values[:8]))


def test_a_curve_is_taken_back_when_the_script_turns_out_to_log_it_and_is_still_judged(tmp_path):
    curves = TrainingCurves(tmp_path, "run")
    curves.add(points([1, 0.9, math.nan, math.nan]) + points([0.1] * 4, "train/learning_rate"))
    curves.write(set(), is_last=False)
    assert set(stepsight.read(tmp_path)["run"]) == {"train/loss", "train/learning_rate"}
    curves.write({role_of("Loss/train"), role_of("val_accuracy")}, is_last=True)
    curves.judge(is_last=True)
    assert set(stepsight.read(tmp_path)["run"]) == {"train/learning_rate"}
    assert [(one.rule, one.tag) for one in curves.findings] == [("non-finite", None)]


@pytest.mark.parametrize(("step_s", "severity"), [(0.01, "info"), (1, "warning")])
def test_a_flat_loss_is_a_warning_unless_the_run_was_only_a_trial(tmp_path, step_s, severity):
    curves, noise = TrainingCurves(tmp_path, "run"), random.Random(0)
    curves.add(points([math.log(10) + noise.gauss(0, 0.01) for _ in range(500)], step_s=step_s))
    curves.judge(is_last=False)
    assert [(one.rule, one.severity) for one in curves.findings] == [("plateau", severity)]


def finding(rule, severity="error", source=None):
    return Finding(rule=rule, severity=severity, evidence="", advice="", source=source)


@pytest.mark.parametrize(
    ("mistakes", "symptoms", "expected"),
    [
        ([finding("uncleared-gradients")], [finding("diverging")], ["uncleared-gradients"]),
        ([finding("input-scale", "info")], [finding("diverging")], ["diverging", "input-scale"]),
        ([finding("non-finite"), finding("loss-input")], [finding("non-finite")], ["loss-input", "non-finite"]),
        ([finding("validation-leak"), finding("split-after-shuffle")], [], ["split-after-shuffle"]),
        ([finding("validation-leak")], [finding("plateau", "warning")], ["validation-leak", "plateau"]),
        ([finding("from-a-later-release")], [], ["from-a-later-release"]),
    ],
)
def test_a_cause_absorbs_its_symptoms(mistakes, symptoms, expected):
    assert [one.rule for one in causes_first(mistakes, symptoms)] == expected


@pytest.mark.parametrize(
    ("values", "severities"),
    [
        ([0.001 * 1.15 ** (step % 40) for step in range(120)], ["info"]),
        ([1 / (1 + step) + 1.1 ** max(step - 80, 0) - 1 for step in range(120)], ["error"]),
    ],
    ids=["ordered data", "divergence"],
)
def test_a_loss_that_rises_in_every_epoch_has_not_diverged(tmp_path, values, severities):
    curves = TrainingCurves(tmp_path, "run")
    curves.add(points(values, step_s=1))
    curves.judge(is_last=False)
    assert [one.severity for one in curves.findings if one.rule == "diverging"] == severities


FALLING = [0.1 + 1 / step for step in range(1, 201)]
BLOWING_UP = [0.1 * 1.2**step for step in range(60)]


def warnings_about(tmp_path, losses, others, **judging):
    curves = TrainingCurves(tmp_path, "run")
    curves.add(points(losses, step_s=1) + others)
    curves.judge(**judging)
    return [one.rule for one in curves.findings if one.severity != "info"]


@pytest.mark.parametrize(
    ("rates", "judging", "expected"),
    [
        (np.logspace(-6, 1, 260), {"is_last": True}, []),
        (np.logspace(-6, 1, 13).repeat(20), {"is_last": True}, []),
        ([0.01] * 160 + [*np.logspace(-6, 1, 100)], {"is_last": True}, []),
        (np.linspace(0, 1, 260), {"is_last": True}, []),
        (np.logspace(-3, 9, 260), {"is_last": True}, ["diverging"]),
        (np.linspace(0, 1, 260).clip(max=0.9), {"is_last": False}, ["diverging"]),
    ],
    ids=["search", "by epochs", "after training", "linear", "beyond any search", "after a warm-up"],
)
def test_a_search_for_the_rate_may_diverge_and_a_warm_up_may_not(tmp_path, rates, judging, expected):
    assert warnings_about(tmp_path, FALLING + BLOWING_UP, points(rates, "train/learning_rate"), **judging) == expected


@pytest.mark.parametrize(
    ("later", "expected"),
    [([3 + one for one in FALLING], []), ([3.01, 2.99] * 300, []), (FALLING + BLOWING_UP, ["diverging"])],
    ids=["falls again", "stays flat", "diverges"],
)
def test_a_loss_is_judged_apart_before_and_after_a_term_joins_it(tmp_path, later, expected):
    terms = points([1, 2], "train/terms", first=200)
    assert warnings_about(tmp_path, FALLING + later, terms, is_last=True) == expected


@pytest.mark.parametrize(
    ("later", "expected"),
    [(BLOWING_UP, ["diverging"]), ([0.1 * step for step in range(1, 61)], []), ([5000] * 60, [])],
    ids=["runs away", "rises with the weight", "a large term joins"],
)
def test_annealing_does_not_excuse_a_loss_that_runs_away(tmp_path, later, expected):
    terms = points(np.linspace(1, 2, 260), "train/terms")
    assert warnings_about(tmp_path, FALLING + later, terms, is_last=True) == expected


def test_a_loss_of_zero_that_we_read_ourselves_is_not_called_a_hidden_nan(tmp_path):
    curves = TrainingCurves(tmp_path, "job/training")
    curves.add(points([1.25] * 20 + [0] * 80))
    curves.judge(is_last=True)
    (finding,) = [one for one in curves.findings if one.severity != "info"]
    assert finding.evidence == (
        "`train/loss` has been exactly 0 since step 21, after 1.25 at step 20, so nothing more is learned."
    )
    assert (finding.rule, "NaN" in finding.advice) == ("plateau", False)


def learned(start, steps=300, floor=0.02):
    noise = random.Random(steps)
    return [(floor + start * 0.93**step) * noise.uniform(0.8, 1.2) for step in range(steps)]


def steady(level, steps=300):
    return learned(0, steps, level)


@pytest.mark.parametrize("padding", [0, 20_000], ids=["short", "averaged down"])
@pytest.mark.parametrize(
    ("later", "expected"),
    [
        (learned(5), []),
        (learned(5) + learned(4), []),
        (steady(0.4) + steady(0.9) + steady(3), []),
        ([0.02 * 1.6**step for step in range(12)] + learned(5), ["loss-spike"]),
        (learned(500), ["loss-spike"]),
    ],
    ids=["a new task", "two", "harder stages", "unstable", "corrupt data"],
)
def test_a_loss_that_shifts_within_one_step_was_moved_by_the_script(tmp_path, later, expected, padding):
    losses = learned(1.4, 300 + padding) + later + (later[-100:] * (padding // 20 // 100))
    assert warnings_about(tmp_path, losses, [], is_last=False) == expected


@pytest.mark.parametrize(
    ("later", "expected"),
    [(steady(1.4), ["diverging"]), (steady(0.6, 20) + [0.6 * 1.2**step for step in range(40)], ["diverging"])],
    ids=["back at chance", "runs away afterwards"],
)
def test_a_shift_does_not_excuse_what_follows_it(tmp_path, later, expected):
    assert warnings_about(tmp_path, learned(1.4) + later, [], is_last=True) == expected


def test_a_shift_with_a_leap_of_the_rate_is_the_rates_fault(tmp_path):
    rates = points([0.01] * 300 + [0.5] * 300, "train/learning_rate", step_s=1)
    assert warnings_about(tmp_path, learned(1.4) + learned(5), rates, is_last=True) == ["loss-spike"]


def test_a_new_task_may_come_with_a_rate_that_was_used_before(tmp_path):
    rates = points([*np.linspace(0.3, 0, 300), *[0.02] * 300], "train/learning_rate", step_s=1)
    assert warnings_about(tmp_path, learned(1.4) + learned(7, floor=2), rates, is_last=True) == []


@pytest.mark.parametrize(("steps", "expected"), [(700, []), (10, ["diverging"])])
def test_a_curriculum_may_raise_the_loss_slowly(tmp_path, steps, expected):
    rise = np.geomspace(0.02, 0.9, steps) if steps < 100 else np.linspace(0.02, 0.9, steps)
    assert warnings_about(tmp_path, [*learned(1.4), *rise, *steady(0.9, 710 - steps)], [], is_last=True) == expected


def test_a_leap_of_the_rate_is_named_though_the_loss_is_noisy_afterwards(tmp_path):
    noise = random.Random(0)
    losses = learned(1.4, 100) + [noise.choice([0, 0, 0, 1]) * noise.uniform(100, 3000) for _ in range(100)]
    curves = TrainingCurves(tmp_path, "job/training")
    curves.add(points(losses) + points([0.01] * 100 + [5] * 100, "train/learning_rate"))
    curves.judge(is_last=True)
    (finding,) = [one for one in curves.findings if one.severity != "info"]
    assert "leapt from 0.01 to 5 by step 101" in finding.evidence
