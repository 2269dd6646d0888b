"""Hand-written JAX loops under `stepsight run`."""

import math

import pytest
from checking.compiled_runs import assert_found, plain_results_of, results_of, warnings_of

pytestmark = pytest.mark.framework_process


@pytest.mark.parametrize("name", ["healthy_jitted", "healthy_eager"])
def test_the_curve_has_the_scalar_that_was_differentiated(name):
    result = results_of("jax_loops", "jax_alone")[name]
    (curves,) = result["trainings"].values()
    assert [value for _, value in curves["train/loss"]] == result["returned"]["losses"]
    assert not warnings_of(result)


def test_the_program_and_the_weights_are_those_of_a_plain_run():
    plain = plain_results_of("jax_loops", "jax_alone", ("healthy_jitted",))["healthy_jitted"]
    assert results_of("jax_loops", "jax_alone")["healthy_jitted"]["returned"] == plain["returned"]


def test_another_scalar_is_not_taken_for_the_loss():
    assert results_of("jax_loops", "jax_alone")["loss_not_returned"]["trainings"] == {}


def test_new_parameters_begin_another_training():
    assert [len(one["train/loss"]) for one in results_of("jax_loops", "jax_alone")["seeds"]["trainings"].values()] == [
        90,
        90,
    ]


@pytest.mark.parametrize(
    ("name", "rule", "words"),
    [
        ("softmax_twice", "loss-input", "expects logits"),
        ("nan_row", "non-finite", "The batch of step 7 has NaN"),
        ("curriculum", "non-finite", "The batch of step 180 has NaN"),
        ("overflow_after_a_search", "non-finite", "The loss had grown from"),
        ("overflow_in_a_warm_up", "non-finite", "The loss had grown from"),
    ],
)
def test_a_mistake_is_named_with_its_line(name, rule, words):
    assert_found("jax_loops", results_of("jax_loops", "jax_alone")[name], rule, words)


@pytest.mark.parametrize("name", ["an_argument", "a_keyword", "a_schedule", "injected_rates", "its_name"])
def test_a_search_for_the_rate_may_end_in_nan(name):
    result = results_of("jax_loops", "jax_alone")[f"search_by_{name}"]
    assert [math.isfinite(one) for one in result["returned"]] == [False, True]
    assert not warnings_of(result)
    _, training = result["trainings"].values()
    assert training["train/learning_rate"] == [[step, 0.01] for step in range(1, 41)]
    assert training["train/loss"][-1] == [40, result["returned"][1]]


def test_parameters_that_are_replaced_begin_another_training_at_any_loss():
    trainings = results_of("jax_loops", "jax_alone")["targets_of_two_sizes"]["trainings"]
    assert [len(one["train/loss"]) for one in trainings.values()] == [40, 40]


def test_a_step_function_does_not_train_while_it_evaluates():
    result = results_of("jax_loops", "jax_alone")["step_that_also_evaluates"]
    (curves,) = result["trainings"].values()
    assert [value for _, value in curves["train/loss"]] == pytest.approx(result["returned"]["losses"])
    assert result["returned"]["steps"] == len(result["returned"]["losses"])


def test_a_batch_that_was_overwritten_is_not_called_finite():
    (finding,) = warnings_of(results_of("jax_loops", "jax_alone")["one_buffer_for_all_batches"])
    assert finding["evidence"] == "The loss became NaN at step 10."


def test_no_error_of_a_hook_reaches_the_script():
    result = results_of("jax_loops", "jax_alone")["failing_hooks"]
    assert len(result["failures"]) > 5
    assert all(one == result["returned"]["none"] for one in result["returned"].values())
