"""Hand-written TensorFlow loops under `stepsight run`."""

import pytest
from checking.compiled_runs import assert_found, plain_results_of, results_of, warnings_of

pytestmark = pytest.mark.framework_process


@pytest.mark.parametrize(
    ("name", "rule", "words"),
    [
        ("no_training_flag", "wrong-mode", "`drop` runs in inference mode"),
        ("no_training_flag_eager", "wrong-mode", "batch norm never learns"),
        ("validates_in_training_mode", "wrong-mode", "Validation calls"),
        ("raw_inputs", "input-scale", "nothing normalises"),
        ("raw_inputs_eager", "input-scale", "nothing normalises"),
        ("softmax_twice", "loss-input", "expects logits"),
        ("column_minus_vector", "loss-input", "shape (16,) and predictions of shape (16, 1)"),
        ("column_minus_vector_bare", "loss-input", "predictions of shape (480, 1)"),
        ("unfrozen_after_tracing", "untrained-parameters", "`base`"),
        (
            "nan_target",
            "non-finite",
            "The batch of step 5 has NaN in its array of shape (16, 4), first at index [6, 1]",
        ),
        ("nan_layer", "non-finite", "It arose in the layer `root`"),
    ],
)
def test_a_mistake_is_named_with_its_line(name, rule, words):
    assert_found("tf_loops", results_of("tf_loops")[name], rule, words)


@pytest.mark.parametrize("name", ["healthy_eager", "healthy_compiled", "healthy_metric", "healthy_mirrored"])
def test_the_curve_has_the_unscaled_loss_of_each_step(name):
    result = results_of("tf_loops")[name]
    (curves,) = result["trainings"].values()
    assert len(curves["train/loss"]) >= 29
    for step, value in curves["train/loss"]:
        assert value == pytest.approx(result["returned"]["losses"][step - 1])
    assert curves["grad_norm/total"]


def test_healthy_loops_get_no_warning_and_the_same_weights_and_graph():
    plain = plain_results_of("tf_loops")
    assert len(plain) == 8
    for name, expected in plain.items():
        assert not warnings_of(results_of("tf_loops")[name]), name
        assert results_of("tf_loops")[name]["returned"] == expected["returned"], name


def test_the_short_way_through_a_step_loses_no_loss_and_no_batch():
    result = results_of("tf_loops")["long_loop"]
    assert result["returned"]["long_ways"] < 500
    (curves,) = result["trainings"].values()
    assert [value for _, value in curves["train/loss"]] == pytest.approx(result["returned"]["losses"], nan_ok=True)
    assert_found("tf_loops", result, "non-finite", "The batch of step 590 has NaN")


def test_a_step_function_does_not_train_while_it_evaluates():
    result = results_of("tf_loops")["step_that_also_evaluates"]
    (curves,) = result["trainings"].values()
    assert [value for _, value in curves["train/loss"]] == pytest.approx(result["returned"]["losses"])
    assert result["returned"]["steps"] == len(result["returned"]["losses"])


def test_a_gan_is_one_training_and_folds_are_several():
    (gan,) = results_of("tf_loops")["healthy_gan"]["trainings"].values()
    assert len(gan["train/objective"]) == 30
    assert [len(fold["train/loss"]) for fold in results_of("tf_loops")["folds"]["trainings"].values()] == [30, 30]


def test_the_scripts_own_scalars_are_noticed():
    assert results_of("tf_loops")["own_scalars"]["logs"] == [["loss", "board"]]


def test_no_error_of_a_hook_reaches_the_script():
    result = results_of("tf_loops")["failing_hooks"]
    assert len(result["failures"]) > 10
    assert all(losses == result["returned"]["none"] for losses in result["returned"].values())
