"""`stepsight run` names each planted mistake by its line, and leaves healthy loops as they are."""

import functools

import pytest
from checking.cases import RUN, TRACED, names_in, planted, run_cases

import stepsight

pytestmark = pytest.mark.framework_process
SCRIPTS = ("buggy.py", "healthy.py", "deliberate.py", "in_stages.py", "libraries.py")


def is_planted(script, case):
    try:
        return bool(planted(script, case))
    except LookupError:
        return False


CASES = [(script, case) for script in SCRIPTS for case in names_in(script)]
BUGGY = [one for one in CASES if is_planted(*one)]
HEALTHY = [one for one in CASES if not is_planted(*one)]


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    @functools.cache
    def run(script, launcher=TRACED):
        folder = tmp_path_factory.mktemp("cases")
        return run_cases(script, folder, launcher), folder

    return run


@pytest.mark.parametrize(("script", "case"), BUGGY)
def test_a_mistake_gets_one_finding_at_its_line(outcomes, script, case):
    assert [(one.rule, one.source) for one in outcomes(script)[0][case].warnings] == [planted(script, case)]


@pytest.mark.parametrize(("script", "case"), HEALTHY)
def test_a_healthy_loop_gets_no_warning(outcomes, script, case):
    assert script != "buggy.py"
    assert outcomes(script)[0][case].warnings == []


@pytest.mark.parametrize("script", SCRIPTS)
def test_weights_draws_and_graphs_are_those_of_a_plain_run(outcomes, script):
    watched, plain = outcomes(script)[0], outcomes(script, ())[0]
    assert list(plain) == names_in(script)
    assert {case: one.digest for case, one in watched.items()} == {case: one.digest for case, one in plain.items()}


@pytest.mark.parametrize(
    ("case", "words"),
    [
        ("head_replaced", "`model[2][1].weight` and `model[2][1].bias` are in no optimiser"),
        ("head_replaced_for_the_next_task", "No optimiser holds `model[2][1].weight` and `model[2][1].bias`"),
        ("model_made_anew_for_the_old_optimiser", "Adam still holds the parameters of the old one"),
        ("unfrozen_and_not_added", "unfroze `model[0].weight` and `model[0].bias`"),
        ("loss_arguments_swapped", "the arguments are swapped"),
        ("labels_of_minus_one", "gets values from -1 to 1"),
        ("detached", "No gradient reaches `encoder[0].weight`"),
        ("stays_in_evaluation_mode", "`model[1]` (BatchNorm1d)"),
        ("raw_pictures", "`model[0]` (Conv2d), gets values from 0 to 255"),
        ("oversampled_before_the_split", "100 of the 240 validation samples"),
        ("bad_target_from_workers", "is infinite, which comes from sample 77 of the dataset"),
        ("bad_tensor_under_checkpointing", "step 7. It arose in the data: in batch 7 of epoch 1, `batch[0][8, 3]`"),
        ("bad_sample_after_many_steps", "step 157. It arose in the data: in batch 157 of epoch 1, `batch[0][8, 1]`"),
        ("log_of_zero", "step 9. The weights were finite. It arose in the forward pass, in `log`"),
        ("division_in_a_module", "in `div` of `model[2]` (Normalises)"),
        ("root_of_zero", "step 11. It arose in a gradient"),
        ("adam_in_half_precision", "step 2. The loss of the step before was finite, but its update, in float16,"),
        ("rate_too_high", "It had grown from"),
        ("nan_masked_too_late", "The likely cause is the data: in batch 7 of epoch 1, `batch[1][8, 0]` is NaN"),
        (
            "log_of_zero_beside_masked_targets",
            "step 9. The weights were finite. It arose in the forward pass, in `log`",
        ),
        ("empty_mask", "step 8. The weights were finite. It arose in the forward pass, in `mean`"),
        ("deviation_of_one_sample", "step 11. The weights were finite. It arose in the forward pass, in `std`"),
        ("bad_weight_of_a_loss", "step 8. It arose in the data, or in code without gradients: `mul`"),
        ("minus_infinity_in_the_data", "`batch[0][8, 1]` is infinite, which comes from sample 200"),
        ("one_class", "shape [32, 1], with a single class"),
    ],
)
def test_a_finding_says_where(outcomes, case, words):
    (finding,) = outcomes("buggy.py")[0][case].warnings
    assert words in finding.evidence


@pytest.mark.parametrize(
    ("case", "words"),
    [
        ("closure_never_clears", "at the start of the closure"),
        ("logarithms_as_the_target_of_kl", "`log_target=True`"),
        ("entropy_of_masked_actions", "multiplies 0 by `-inf`"),
        ("raw_prices_as_targets", "Standardise the targets"),
        ("transcript_too_long", "`zero_infinity=True`"),
    ],
)
def test_the_advice_fits_the_cause(outcomes, case, words):
    (finding,) = outcomes("buggy.py")[0][case].warnings
    assert words in finding.advice


@pytest.mark.parametrize(
    ("case", "words"),
    [
        ("search_without_restoring", "A search for the learning rate spoilt"),
        ("search_that_keeps_its_momentum", "A search for the learning rate spoilt"),
        ("bad_sample_after_a_search", "step 7. It arose in the data"),
        ("warm_up_overflows", "It had grown from"),
        ("root_of_a_negative_number_after_a_search", "`sqrt`"),
        ("folds_without_a_reset", "the model kept its weights. It had already been trained on 213 of the 213"),
    ],
)
def test_the_mistake_beside_a_deliberate_pattern_gets_its_own_cause(outcomes, case, words):
    (finding,) = outcomes("deliberate.py")[0][case].warnings
    assert words in finding.evidence


def curves_of(outcomes, script, case):
    """By run, each tag's series."""
    found, folder = outcomes(script)
    return [stepsight.read(folder / "logs" / run)["."] for run in found[case].record.curves]


def test_a_script_that_logs_nothing_gets_curves(outcomes):
    (curves,) = curves_of(outcomes, "healthy.py", "plain")
    assert curves["train/loss"].steps.tolist() == list(range(1, 129))
    assert set(curves["train/learning_rate"].values.round(6)) == {0.01}
    assert {"grad_norm/total", "grad_norm/0.weight", "update_ratio/4.weight", "dead_units/0.weight"} <= set(curves)


def test_the_losses_of_an_accumulation_add_up_and_scaling_is_undone(outcomes):
    for case, steps in (("accumulation", range(36, 37)), ("loss_scaling", range(60, 100))):
        (curves,) = curves_of(outcomes, "healthy.py", case)
        assert len(curves["train/loss"]) in steps
        # An untrained model guesses among four classes.
        assert curves["train/loss"].values[0] == pytest.approx(1.39, abs=0.3)


def test_a_fused_optimiser_gives_unscaled_gradients(outcomes):
    (curves,) = curves_of(outcomes, "healthy.py", "loss_scaling_fused")
    assert 0 < curves["grad_norm/total"].values.max() < 10


def test_each_fold_has_its_own_curves_and_a_gan_has_no_loss_that_must_fall(outcomes):
    for case in ("cross_validation", "folds_with_one_optimiser", "folds_with_weights_drawn_through_data"):
        assert [len(one["train/loss"]) for one in curves_of(outcomes, "healthy.py", case)] == [28] * 3
    (curves,) = curves_of(outcomes, "healthy.py", "gan")
    assert {"train/objective", "train/objective_2"} <= set(curves)
    assert "train/loss" not in curves


@pytest.mark.parametrize(
    ("case", "lengths"),
    [
        ("weights_loaded_for_each_trial", [200, 40]),
        ("layers_reset_without_a_loader", [200, 40]),
        ("weights_drawn_through_data", [200, 40]),
        ("lottery_ticket_with_a_new_optimiser", [200, 40]),
        ("one_task_after_another", [200, 40]),
        ("search_by_a_scheduler", [100, 40]),
        ("averaged_weights_swapped_in", [200]),
        ("decay_after_an_exponential_warm_up", [120]),
    ],
)
def test_a_script_that_starts_over_begins_another_training(outcomes, case, lengths):
    steps = [one["train/loss"].steps.tolist() for one in curves_of(outcomes, "deliberate.py", case)]
    assert steps == [list(range(1, length + 1)) for length in lengths]


def test_a_script_that_ends_in_nan_while_the_rate_rises_is_told_so(outcomes):
    mistakes = outcomes("deliberate.py")[0]["nothing_but_a_search"].record.mistakes
    assert [one.severity for one in mistakes if one.rule == "non-finite"] == ["info"]


def test_a_validation_in_a_training_mode_that_was_asked_for_is_only_noted(outcomes):
    mistakes = outcomes("deliberate.py")[0]["validation_in_a_function_that_always_calls_train"].record.mistakes
    assert [one.severity for one in mistakes if one.rule == "wrong-mode"] == ["info"]


@pytest.mark.parametrize("warm_up", ["1", "1000000"])
def test_a_trace_of_the_first_steps_changes_no_finding(outcomes, tmp_path, warm_up):
    """The trace and the checks both follow lines, and Python has one hook for that."""
    names = ["log_of_zero", "division_in_a_module", "detached", "softmax_layer", "raw_pictures"]
    traced = run_cases("buggy.py", tmp_path, (*RUN, "--warmup", warm_up), names)
    assert {bool(traced[name].record.traces) for name in names} == {warm_up == "1"}
    assert [traced[name].warnings[0].source for name in names] == [planted("buggy.py", name)[1] for name in names]
    assert [traced[name].warnings[0].evidence for name in names] == [
        outcomes("buggy.py")[0][name].warnings[0].evidence for name in names
    ]


def test_updates_within_the_backward_pass_are_one_step_and_can_be_traced(outcomes):
    record = outcomes("healthy.py")[0]["an_optimiser_for_each_parameter_steps_in_the_backward_pass"].record
    assert (record.steps, [one.steps for one in record.traces]) == (40, [5])


def test_a_term_that_joins_the_loss_shows_in_a_curve(outcomes):
    (curves,) = curves_of(outcomes, "deliberate.py", "term_joins_late")
    assert (curves["train/terms"].values.tolist(), curves["train/terms"].steps[-1]) == ([1, 2], 121)


def test_a_curve_that_the_script_logs_is_not_doubled(outcomes):
    (curves,) = curves_of(outcomes, "libraries.py", "lightning_logs_its_loss")
    assert "train/learning_rate" in curves
    assert "train/loss" not in curves


def test_lightnings_own_closure_and_tuner_mislead_no_finding(outcomes):
    found = outcomes("libraries.py")[0]
    assert "after each `optimizer.step()`" in found["lightning_by_hand"].warnings[0].advice
    assert found["lightning_tunes_beside_a_small_validation_set"].record.mistakes == []


def test_the_trainer_gives_a_validation_loss(outcomes):
    (curves,) = curves_of(outcomes, "libraries.py", "lora")
    assert curves["validation/loss"].steps.tolist() == [60, 120]


def test_the_report_has_the_findings_of_every_process(outcomes):
    found, folder = outcomes("buggy.py")
    reported = {one.rule for one in stepsight.diagnose(folder / "logs").findings}
    assert reported >= {one.rule for outcome in found.values() for one in outcome.warnings}


def test_values_that_arrive_late_give_what_can_still_be_known(tmp_path, monkeypatch):
    monkeypatch.setenv("READ_LATE", "1")
    expected = {
        "bad_target_from_workers": "step 5. It arose in the data: in batch 5 of epoch 1",
        "log_of_zero": f"step 9. Of the step's operators, `log` at {planted('buggy.py', 'log_of_zero')[1]} could",
        "root_of_zero": "step 11. It arose in a gradient",
        "raw_pictures": "gets values from 0 to 255",
        "logits_to_nll": "expects log-probabilities",
        "head_replaced": "are in no optimiser",
    }
    found = run_cases("buggy.py", tmp_path, names=list(expected))
    assert [case for case, words in expected.items() if words not in found[case].warnings[0].evidence] == []


def test_values_that_arrive_late_still_tell_what_is_deliberate(tmp_path, monkeypatch):
    monkeypatch.setenv("READ_LATE", "1")
    healthy = ["search_by_a_scheduler", "weights_drawn_through_data", "term_joins_late"]
    found = run_cases("deliberate.py", tmp_path, names=[*healthy, "warm_up_overflows", "folds_without_a_reset"])
    assert [case for case, outcome in found.items() if not outcome.warnings] == healthy


def test_the_health_rules_judge_a_script_that_logs_nothing(outcomes):
    assert {case: {one.rule for one in found.warnings} for case, found in outcomes("sick.py")[0].items()} == {
        "tiny_rate": {"plateau"},
        "huge_rate": {"diverging"},
        "dead_layer": {"dead-units", "plateau"},
        "trial_on_random_labels": set(),
    }
