"""Runs a script's cases one after another, and writes down what the checks send to the monitor during each."""

import contextlib
import dataclasses
import fnmatch
import hashlib
import json
import sys
import time
from pathlib import Path

import numpy as np

CASES = {}


def case(function):
    CASES[f"{function.__module__}.{function.__name__}"] = function
    return function


def classes(count=480, features=8, seed=0):
    generator = np.random.default_rng(seed)
    y = generator.integers(4, size=count)
    x = np.random.default_rng(99).normal(size=(4, features))[y] + generator.normal(size=(count, features))
    return x.astype("float32"), y


def digest(arrays):
    return hashlib.sha256(b"".join(np.asarray(one).tobytes() for one in arrays)).hexdigest()


def checker():
    module = sys.modules.get("stepsight.checking.checker")
    return module and module._this_process()


def steps_counted():
    return checker().clock.state.steps


def with_each_hook_failing(train):
    """Trains once for each place where the guard runs our code, with an error there. Returns each run's result."""
    guard, places, failing = checker().guard, {}, None

    def sabotage(frame, event, _):
        if event == "call" and "/stepsight/checking/" in frame.f_code.co_filename and _is_called_by_guard(frame):
            # A generator is entered before the script's call, and again after it.
            places.setdefault(place := f"{frame.f_code.co_qualname}:{frame.f_lineno}")
            if place == failing:
                raise RuntimeError("planted")

    def sabotaged():
        sys.setprofile(sabotage)
        try:
            return train()
        finally:
            sys.setprofile(None)
            guard.has_failed = False

    results = {"none": sabotaged()}
    for failing in list(places):
        results[failing] = sabotaged()
    return results


def _is_called_by_guard(frame):
    caller = frame.f_back
    while caller.f_code.co_filename == contextlib.__file__:
        caller = caller.f_back
    return caller.f_code.co_filename.endswith("patching/guard.py") and caller.f_locals.get("self") is checker().guard


def run(patterns, before_each):
    results, sent = {}, []
    if checks := checker():
        send = checks.clock.link.send
        checks.clock.link.send = lambda message, *rest: (sent.append((current, message)), send(message, *rest))[1]
    # The checks do not expect to go on after a failure.
    for current, function in sorted(CASES.items(), key=lambda item: item[0].endswith("failing_hooks")):
        if any(fnmatch.fnmatch(current.partition(".")[2], pattern) for pattern in patterns):
            before_each()
            began = time.process_time()
            results[current] = {"returned": function(), "findings": [], "failures": [], "trainings": {}, "logs": []}
            results[current]["seconds"] = time.process_time() - began
            if checks:
                _settle(checks)
    for name, message in sent:
        _note(results[name], message)
    Path("results.json").write_text(json.dumps(results))


def _settle(checks):
    """Does what the end of the script would do, and forgets what has been reported."""
    for function in _at_exit(checks):
        checks.guard.run(function)
    checks.curves.flush()
    checks._reported.clear()
    checks._counts.clear()
    checks.curves._script_tags.clear()
    checks.guard.has_failed = False


def _at_exit(checks):
    if loops := sys.modules.get("stepsight.checking.tensorflow.tape_loops"):
        yield loops.loops_of(checks)._finish
        loops.loops_of(checks)._loop = None
    if checks.clock.on_jitted_step:
        trainings = checks.clock.on_jitted_step.args[0].__self__._trainings
        yield trainings._finish
        trainings._current = None
    if module := sys.modules.get("stepsight.checking.compiled.model_curves"):
        yield lambda: module.ModelCurves._latest and module.ModelCurves._latest.release()


def _note(result, message):
    kind = type(message).__name__
    if kind == "MistakeFound":
        result["findings"].append(dataclasses.asdict(message.finding))
    elif kind == "ChecksStopped":
        result["failures"].append(message.error)
    elif kind == "ScriptLogs":
        result["logs"].append([message.tag, message.folder and Path(message.folder).name])
    elif kind == "CurvePoints":
        curves = result["trainings"].setdefault(message.training, {})
        for _, step, values in message.points:
            for tag, value in values.items():
                curves.setdefault(tag, []).append([step, float(value)])
