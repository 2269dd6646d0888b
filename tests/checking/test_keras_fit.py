"""`fit` under `stepsight run`, on Keras 3's backends and on tf_keras."""

import pytest
from checking.compiled_runs import PROCESSES, SCRIPTS, assert_found, plain_results_of, results_of, warnings_of

pytestmark = pytest.mark.framework_process

CASES = {name: cases for name, (_, scripts, cases) in PROCESSES.items() if "keras_fit" in scripts}
MISTAKES = {
    "logits_for_probabilities": ("loss-input", "has no activation"),
    "softmax_for_logits": ("loss-input", "gets probabilities from the softmax"),
    "second_output": ("loss-input", "the layer `flag`"),
    "one_unit_softmax": ("loss-input", "a single unit"),
    "one_unit_for_classes": ("loss-input", "so the loss is 0"),
    "four_labels_for_a_binary_loss": ("loss-input", "gets values from 0 to 3"),
    "batches_with_labels_of_minus_one": ("loss-input", "gets values from -1 to 1"),
    "folds_without_a_reset": ("validation-leak", "already been trained on 160 of the 160"),
    "broadcast": ("loss-input", "shape (16, 1) and predictions of shape (16, 4)"),
    "raw_pixels": ("input-scale", "from 0 to 255 reach the layer `in`"),
    "raw_batches": ("input-scale", "nothing normalises"),
    "raw_dataset": ("input-scale", "nothing normalises"),
    "cut_gradient": ("untrained-parameters", "weights of `early`"),
    "unfrozen_late": ("untrained-parameters", "base/kernel"),
    "call_without_training": ("wrong-mode", "`drop` runs in inference mode"),
    "leak": ("validation-leak", "80 of the 80"),
    "nan_row": ("non-finite", "at step 7. The training data has NaN in its inputs, first at index [100, 3]"),
    "nan_row_behind_a_relu": ("non-finite", "The training data has NaN in its inputs, first at index [100, 3]"),
    "nan_batch_behind_a_relu": ("non-finite", "The batch of step 7 has NaN in its inputs"),
    "nan_gradient": ("non-finite", "A gradient became NaN or infinite at step 1"),
    "nan_layer": ("non-finite", "The loss became NaN at step 1. It"),
    "overflow": ("non-finite", "The loss had grown"),
    "overflow_after_a_search": ("non-finite", "The loss had grown"),
    "overflow_after_a_linear_search": ("non-finite", "The loss had grown"),
    "overflow_in_a_warm_up": ("non-finite", "The loss had grown"),
    "overflow_beside_masked_targets": ("non-finite", "The loss had grown"),
    "overflow_beside_masked_batches": ("non-finite", "The loss had grown"),
    "augmented_validation": ("validation-augmented", "np.random.rand"),
}


def result_of(keras, name):
    return results_of("keras_fit", keras)[name]


def curves_of(keras, name):
    (curves,) = result_of(keras, name)["trainings"].values()
    return curves


@pytest.mark.parametrize(
    ("keras", "name"),
    [
        (keras, name)
        for keras, cases in CASES.items()
        for name in MISTAKES
        if name in cases or ("*" in cases and name != "softmax_for_logits")
    ],
)
def test_a_mistake_is_named_with_its_line(keras, name):
    assert_found("keras_fit", result_of(keras, name), *MISTAKES[name])


def test_raw_inputs_are_blamed_on_the_line_that_passes_them():
    (finding,) = warnings_of(result_of("tensorflow", "raw_pixels"))
    line = int(finding["source"].rpartition(":")[2])
    assert "model.fit(" in (SCRIPTS / "keras_fit.py").read_text().splitlines()[line - 1]


def test_tensorflow_finds_the_logits_of_its_own_softmax():
    assert not warnings_of(result_of("tensorflow", "softmax_for_logits"))


def test_an_eager_step_names_the_layer_that_made_the_nan():
    assert "It arose in the layer `root`" in warnings_of(result_of("torch", "nan_layer"))[0]["evidence"]


@pytest.mark.parametrize(
    ("keras", "optimizer"),
    [*((keras, "adam") for keras in CASES), *(("tensorflow", one) for one in ("rmsprop", "momentum", "schedule"))],
)
def test_curves_have_each_steps_own_values(keras, optimizer):
    truth, curves = result_of(keras, f"curves_{optimizer}")["returned"], curves_of(keras, f"curves_{optimizer}")
    assert [step for step, _ in curves["train/loss"]] == list(range(1, 14))
    for column, tag in ((0, "train/loss"), (1, "grad_norm/total"), (2, "update_ratio/only/kernel")):
        for step, value in curves[tag]:
            assert value == pytest.approx(truth["steps"][step - 1][column], rel=1e-3)
    assert curves["train/learning_rate"][0][1] == pytest.approx(0.01)
    assert curves["validation/loss"] == [[13, pytest.approx(truth["validation"])]]


def test_healthy_scripts_get_no_warning_and_the_same_weights():
    plain = plain_results_of("keras_fit")
    assert len(plain) == 16
    for name, expected in plain.items():
        assert not warnings_of(result_of("tensorflow", name)), name
        assert result_of("tensorflow", name)["returned"] == expected["returned"], name


@pytest.mark.parametrize("keras", ["jax", "torch"])
def test_other_backends_raise_no_false_alarm(keras):
    assert not warnings_of(result_of(keras, "healthy_unused_head"))
    assert len(curves_of(keras, "healthy_unused_head")["train/loss"]) == 30


@pytest.mark.parametrize("keras", ["tensorflow", "tf_keras"])
def test_a_gans_loss_need_not_fall(keras):
    curves = curves_of(keras, "healthy_gan")
    assert len(curves["train/objective"]) == 30
    assert "train/loss" not in curves


def test_weights_that_are_put_back_begin_another_training():
    trainings = result_of("tensorflow", "trials_with_one_model")["trainings"].values()
    assert [[step for step, _ in one["train/loss"]] for one in trainings] == [[*range(1, 41)], [*range(1, 26)]]


def test_the_validation_accuracy_is_logged_beside_the_loss():
    assert [step for step, _ in curves_of("tensorflow", "leak")["validation/accuracy"]] == [30]


def test_a_clipped_gradient_is_not_taken_for_the_gradient():
    assert not [tag for tag in curves_of("tensorflow", "healthy_regularised") if tag.startswith("grad_norm")]


def test_callbacks_that_log_are_noticed():
    assert {("epoch_loss", "train"), ("val_loss", "board")} <= set(
        map(tuple, result_of("tensorflow", "own_logs")["logs"])
    )


def test_no_error_of_a_hook_reaches_the_script():
    result = result_of("tensorflow", "failing_hooks")
    assert len(result["failures"]) == len(result["returned"]) - 1 > 10
    assert len(set(result["returned"].values())) == 1
