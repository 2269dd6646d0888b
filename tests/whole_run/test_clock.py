"""How the step clock counts, given what the frameworks' hooks report."""

import threading

import pytest

from stepsight.capture.steps.clock import StepClock
from stepsight.capture.steps.monitor_link import MonitorLink
from stepsight.capture.steps.shared_state import Signal


class Source:
    """It is its own iterator."""


def counted(events, tmp_path):
    """`f` and `v` fetch from two sources, `g` is a gradient, and a capital is that optimiser's update."""
    clock, sources, evaluating = StepClock(MonitorLink(str(tmp_path / "absent"))), {"f": Source(), "v": Source()}, ""
    for event in events.replace(" ", ""):
        if event in sources:
            with clock.fetching(sources[event], sources[event], 0.0):
                evaluating += event * bool(clock.state.other_source)
        else:
            clock.report(Signal.GRADIENT if event == "g" else Signal.UPDATE, event, "torch")
    return clock.state.steps, evaluating


@pytest.mark.parametrize(
    ("events", "steps"),
    [
        pytest.param("fgA" * 5, 5, id="plain"),
        pytest.param("gA" * 5, 5, id="no loader"),
        pytest.param("fg fg fg A" * 5, 5, id="accumulation"),
        pytest.param("fff ggg A" * 5, 5, id="accumulation, fetched together"),
        pytest.param("f gA gB" * 5, 5, id="two optimisers"),
        pytest.param("fgA" * 3 + "fgB" * 4, 7, id="one model after another"),
        pytest.param("fg" * 5, 5, id="updates by hand"),
        pytest.param("fff ggg" * 5, 5, id="updates by hand, fetched together"),
        pytest.param("f" + "g" * 5, 5, id="one batch, again and again"),
        pytest.param("v" * 9 + "fgA" * 5, 5, id="a look at the data first"),
        pytest.param("fv gA" * 5, 5, id="two sources"),
        pytest.param("f" * 5, 5, id="no training"),
    ],
)
def test_a_step_is_one_update(tmp_path, events, steps):
    assert counted(events, tmp_path) == (steps, "")


def test_a_source_that_no_gradient_follows_is_evaluation(tmp_path):
    assert counted("fgA fgA vvvvv fgA vvv", tmp_path) == (3, "vvvv")


def test_the_thread_that_updates_is_the_training_thread(tmp_path):
    clock = StepClock(MonitorLink(str(tmp_path / "absent")))
    clock.report(Signal.COMPILED_CALL, "preprocess", "jax")
    trainer = threading.Thread(target=lambda: [clock.report(Signal.UPDATE, "A", "jax") for _ in range(3)])
    trainer.start()
    trainer.join()
    clock.report(Signal.COMPILED_CALL, "preprocess", "jax")
    assert (clock.state.steps, clock.state.thread) == (3, trainer.ident)
