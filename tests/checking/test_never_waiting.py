"""The loop goes on while its device is held up, and the checks catch up afterwards."""

import pytest
from checking.compiled_runs import assert_found, results_of, warnings_of

pytestmark = pytest.mark.framework_process


@pytest.mark.parametrize(
    ("process", "name"),
    [
        ("tf_held", "returned_loss"),
        ("tf_held", "summed_loss"),
        ("jax_held", "returned_loss"),
    ],
)
def test_losses_arrive_after_a_loop_that_never_waited(process, name):
    result = results_of("held_device", process)[name]
    assert result["returned"]["blocked_at"] is None, result["returned"]["blocked_at"]
    assert not warnings_of(result)
    (curves,) = result["trainings"].values()
    # A sum is read at some steps only.
    assert len(curves["train/loss"]) == 30 or name == "summed_loss"
    for step, value in curves["train/loss"]:
        assert value == pytest.approx(result["returned"]["losses"][step - 1], rel=1e-3)
    assert process == "jax_held" or curves["grad_norm/total"]


@pytest.mark.parametrize("process", ["tf_held", "jax_held"])
def test_the_next_model_does_not_wait_for_the_last_values_of_the_one_before(process):
    result = results_of("held_device", process)["two_models"]
    assert result["returned"]["blocked_at"] is None, result["returned"]["blocked_at"]
    for curves, losses in zip(result["trainings"].values(), result["returned"]["losses"], strict=True):
        assert [value for _, value in curves["train/loss"]] == pytest.approx(losses, rel=1e-3, nan_ok=True)
    if process == "tf_held":
        assert_found("held_device", result, "non-finite", "The batch of step 20 has NaN")


def test_a_custom_steps_running_mean_is_recognised_from_values_that_come_late():
    result = results_of("held_device", "tf_held")["tracked_loss"]
    (curves,) = result["trainings"].values()
    assert [value for _, value in curves["train/loss"]] == pytest.approx(result["returned"]["losses"], rel=1e-3)


@pytest.mark.parametrize(
    ("name", "rule", "words"),
    [
        ("raw_inputs", "input-scale", "nothing normalises"),
        ("nan_row", "non-finite", "The batch of step 7 has NaN in its array of shape (16, 8), first at index [4, 3]"),
    ],
)
def test_a_mistake_is_found_without_waiting(name, rule, words):
    result = results_of("held_device", "tf_held")[name]
    assert result["returned"]["blocked_at"] is None, result["returned"]["blocked_at"]
    assert_found("held_device", result, rule, words)
