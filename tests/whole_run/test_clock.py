"""How the step clock counts, given what the frameworks' hooks report."""

import math
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from stepsight.capture.steps import monitor_link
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


@pytest.mark.parametrize("turns", ["ab" * 10, "abc" * 7, "aabbbacc" * 3])
def test_an_optimiser_that_steps_on_the_threads_of_a_pool_loses_no_step(tmp_path, turns):
    clock = StepClock(MonitorLink(str(tmp_path / "absent")))
    with ThreadPoolExecutor(1) as a, ThreadPoolExecutor(1) as b, ThreadPoolExecutor(1) as c:
        for name in turns:
            {"a": a, "b": b, "c": c}[name].submit(clock.report, Signal.UPDATE, id(clock), "torch").result()
    assert (clock.state.steps, clock.state.iterations) == (len(turns), len(turns))


def test_the_thread_that_updates_is_the_training_thread(tmp_path):
    clock = StepClock(MonitorLink(str(tmp_path / "absent")))
    clock.report(Signal.COMPILED_CALL, "preprocess", "jax")
    trainer = threading.Thread(target=lambda: [clock.report(Signal.UPDATE, "A", "jax") for _ in range(3)])
    trainer.start()
    trainer.join()
    clock.report(Signal.COMPILED_CALL, "preprocess", "jax")
    assert (clock.state.steps, clock.state.thread) == (3, trainer.ident)


@pytest.mark.parametrize(
    ("events", "is_routine"),
    [
        ("fgA" * 90, True),
        ("fg fg A" * 90, True),
        ("fff ggg A" * 90, True),
        (("fgA" * 70 + "vvvv") * 2, True),
        ("fgA" * 70 + "fgB" * 70, True),
        ("fgA" * 70 + "f gA gB" * 20, True),
        ("gA" * 90, True),
        ("fgA" * 70 + "gA" * 5 + "ff gg A" * 5, True),
        ("f gA gB" * 90, False),
    ],
    ids=lambda value: str(value)[:12],
)
def test_the_short_way_through_an_update_counts_as_the_long_one_does(tmp_path, monkeypatch, events, is_routine):
    monkeypatch.setattr(monitor_link, "PATH_CHECK_S", math.inf)
    histories, shortcuts = [], 0
    for has_shortcut in (False, True):
        clock, parts = StepClock(MonitorLink(str(tmp_path / "absent"))), {name: Source() for name in "fvAB"}
        histories.append(history := [])
        for event in events.replace(" ", ""):
            if event in "fv":
                with clock.fetching(parts[event], parts[event], 0.0):
                    pass
            elif event == "g":
                if clock.wants_gradients:
                    clock.report(Signal.GRADIENT, "backward", "torch")
            elif has_shortcut and clock.routine_step(id(parts[event])):
                shortcuts += 1
            else:
                clock.report(Signal.UPDATE, id(parts[event]), "torch")
            state = clock.state
            history.append((state.steps, state.iterations, clock.fetches_per_step, clock.is_step_complete))
    assert histories[0] == histories[1]
    assert bool(shortcuts) == is_routine
