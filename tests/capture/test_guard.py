"""No failure of ours reaches the watched program: each function that runs inside one is made to raise, in turn."""

import ast
import contextlib
import functools
import gc
import signal
import sys
import traceback
import warnings
from pathlib import Path

import jax
import keras
import numpy as np
import pytest
import tensorflow as tf
import torch

import stepsight
from stepsight.capture.run import attach
from stepsight.capture.run.tracer import Automatic
from stepsight.capture.tracing.interrupts import interrupts_deferred
from stepsight.capture.tracing.session import Session
from stepsight.patching.guard import Guard

PACKAGE = Path(stepsight.__file__).with_name("capture")
GUARD = str(PACKAGE / "guard.py")
# All that runs outside a guard. Each only checks its arguments, or hands over to a guard or to the user's own object.
UNGUARDED = {
    "_Finder.find_spec",
    "Profiled.__iter__",
    "_Pass.__init__",
    "_Pass.__init__.<locals>.<lambda>",
    "_Pass.__next__",
    "_watched",
    "_watched.<locals>.<lambda>",
    "Profiler.__enter__",
    "Profiler.__exit__",
    "Profiler.step",
    "_guarded.<locals>.guarded",
    "FitCallback._watch.<locals>.batches",
    "_Timed.__iter__",
    "_Timed.__next__",
}
OPTIONS = {"warmup": 1, "steps": 2}
WEIGHT = torch.ones(1, requires_grad=True)


class Rows(torch.utils.data.IterableDataset):
    """Reading it twice, or skipping a read, changes what a program sees."""

    def __init__(self):
        self.rows = iter([0, 1, 2, 3, 4, None, 6])

    def __iter__(self):
        return self.rows


def train(batches):
    seen, batches = [], iter(batches)
    for _ in range(8):
        try:
            batch = next(batches)
        except (TypeError, StopIteration) as error:
            seen.append(type(error))
        else:
            (WEIGHT * batch).backward()
            seen.append(int(batch))
    return seen


@contextlib.contextmanager
def under_run(folder, *frameworks):
    automatic = Automatic(job.Orders(str(folder / "logs"), receipts=str(folder), **OPTIONS))
    try:
        yield lambda: [automatic.guard.run(automatic.attach, framework) for framework in frameworks]
    finally:
        automatic.detach()


@contextlib.contextmanager
def run_on_torch(folder):
    def program():
        attach()
        for number, _ in enumerate(torch.utils.data.DataLoader(range(9))):
            if number == 1:
                break
        for number, _ in enumerate(torch.utils.data.DataLoader(range(9))):
            with torch.autograd.profiler.emit_itt(number == 2):
                pass
        return train(torch.utils.data.DataLoader(Rows()))

    with under_run(folder, "torch") as attach:
        yield program


@contextlib.contextmanager
def run_on_tensorflow(folder):
    def program():
        attach()
        slopes = []
        for x in tf.data.Dataset.from_tensor_slices(np.arange(4.0)):
            with tf.GradientTape() as tape:
                tape.watch(x)
                y = x * x
            slopes.append(float(tape.gradient(y, x)))
        return slopes

    with under_run(folder, "tensorflow") as attach:
        yield program


@functools.cache
def model():
    made = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    made.compile(keras.optimizers.SGD(0.0), "mse")
    return made, tf.data.Dataset.from_tensor_slices((np.ones((4, 1, 1)), np.ones((4, 1, 1))))


@contextlib.contextmanager
def run_on_keras(folder):
    def program():
        attach()
        made, rows = model()
        before = int(made.optimizer.iterations.numpy())
        history = made.fit(rows, verbose=0, shuffle=False, validation_data=rows)
        return int(made.optimizer.iterations.numpy()) - before, history.history

    with under_run(folder, "keras") as attach:
        yield program


@contextlib.contextmanager
def profile(folder):
    batches = stepsight.profile(torch.utils.data.DataLoader(Rows()), folder, strict=False, **OPTIONS)
    yield lambda: train(batches)


@contextlib.contextmanager
def profiler(folder):
    def program():
        batches, seen = iter(torch.utils.data.DataLoader(range(9))), []
        with marked:
            for number in range(4):
                with contextlib.suppress(ZeroDivisionError), marked.step():
                    seen.append(float(jax.numpy.negative(next(batches).numpy())[0]) / (2 - number))
        return seen

    marked = stepsight.Profiler(folder, strict=False, framework="jax", **OPTIONS)
    yield program


@contextlib.contextmanager
def importing(folder):
    def program():
        sys.modules.pop("framework", None)
        return __import__("framework").NAME

    (folder / "framework.py").write_text("NAME = 'theirs'")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        patch.setattr(attach, "FRAMEWORKS", ("framework",))
        patch.setattr(sys, "meta_path", list(sys.meta_path))
        attach.watch_frameworks()
        yield program


def traced(scene, folder, on_call):
    """What the program gives, while `on_call` is told of each entry into a function of ours, or return to a hook."""

    def trace(frame, _event, _argument):
        file = frame.f_code.co_filename
        if file.startswith(str(PACKAGE)) and file != GUARD and frame.f_code.co_name != "<genexpr>":
            on_call(frame)

    folder.mkdir()
    with warnings.catch_warnings(action="ignore"), scene(folder) as program:
        previous = sys.gettrace()
        sys.settrace(trace)
        try:
            return program()
        finally:
            sys.settrace(previous)


def is_guarded(frame):
    callers = (caller.f_code for caller, _ in traceback.walk_stack(frame))
    return any(code.co_filename == GUARD and code.co_name in ("attempt", "_attempt") for code in callers)


def patched_by_us():
    owners = [torch.utils.data.DataLoader, torch.utils.data.dataloader._BaseDataLoaderIter, tf.data.Dataset]
    return [dict(vars(owner)) for owner in (*owners, keras.Model)]


@pytest.mark.parametrize("scene", [run_on_torch, run_on_tensorflow, run_on_keras, profile, profiler, importing])
def test_a_failure_in_any_hook_leaves_the_program_as_it_was(tmp_path, scene):
    places, unguarded = {}, set()

    def note(frame):
        if frame.f_code.co_qualname in UNGUARDED:
            return
        places[frame.f_code, frame.f_lineno] = None
        if not is_guarded(frame):
            unguarded.add(frame.f_code.co_qualname)

    # Earlier tests' garbage has finalizers of ours, and the first run fills caches.
    gc.collect()
    expected = traced(scene, tmp_path / "first", lambda _: None)
    before = patched_by_us()
    assert traced(scene, tmp_path / "clean", note) == expected
    assert not unguarded
    assert scene is importing or list((tmp_path / "clean").rglob("*.stepsight.json"))
    raised = []
    for number, place in enumerate(places):

        def fail(frame, place=place):
            if (frame.f_code, frame.f_lineno) == place:
                raised.append(place)
                raise LookupError(f"planted at {place}")

        folder = tmp_path / str(number)
        assert traced(scene, folder, fail) == expected, place
        assert (Session.recording_now, torch.autograd._profiler_enabled()) == (None, False), place
        assert jax._src.profiler._profile_state.profile_session is None, place
        assert sys.modules["tensorflow.python.profiler.profiler_v2"]._profiler is None, place
    assert len(raised) >= 0.9 * len(places) > 0
    assert patched_by_us() == before


def test_nothing_but_the_guard_hooks_into_a_program():
    hooking = {
        "setattr",
        "atexit.register",
        "weakref.finalize",
        "os.register_at_fork",
        "sys.settrace",
        "sys.setprofile",
    }
    found = set()
    for file in PACKAGE.rglob("*.py"):
        if str(file) == GUARD or file.name.startswith(("gradient", "event_writer")):
            continue
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Call) and ast.unparse(node.func) in hooking:
                found.add(f"{file.name}: {ast.unparse(node.func)}")
            for target in node.targets if isinstance(node, ast.Assign) else ():
                is_attribute = isinstance(target, ast.Attribute) and is_function(node.value, file)
                if is_attribute and not ast.unparse(target).startswith(("self.", "session.")):
                    found.add(f"{file.name}: {ast.unparse(target)}")
    assert not found


def is_function(value, file):
    return isinstance(value, ast.Lambda) or (isinstance(value, ast.Name) and f"def {value.id}(" in file.read_text())


@contextlib.contextmanager
def meddling(call):
    call.args = ("ours",)
    with contextlib.suppress(KeyError):
        yield
    raise RuntimeError("ours")


def test_the_programs_exception_passes_with_its_own_traceback():
    def fetch(_):
        raise error

    error, failures = KeyError("theirs"), []
    with pytest.raises(KeyError) as caught:
        Guard(failures.append).wrap(fetch, meddling)(1)
    frames = [frame.name for frame in traceback.extract_tb(error.__traceback__)]
    assert (caught.value, error.__context__, frames[1:], str(failures[0])) == (error, None, ["fetch"], "ours")


def test_a_hook_that_fails_leaves_the_arguments_and_is_not_tried_again():
    def hook(call):
        call.args = ("ours",)
        raise RuntimeError

    failures = []
    wrapper = Guard(failures.append).wrap(lambda given: given, hook)
    assert (wrapper(1), wrapper(2), len(failures)) == (1, 2, 1)


class Preempted(Exception):
    pass


def plain_handler(number, frame):
    del number, frame
    raise Preempted


def one_time_handler(*arguments):
    signal.signal(arguments[0], signal.SIG_IGN)
    raise Preempted


@pytest.mark.parametrize("handler", [plain_handler, one_time_handler])
@pytest.mark.parametrize("context", [contextlib.nullcontext, interrupts_deferred])
def test_what_a_signal_handler_raises_inside_our_code_is_the_programs(handler, context):
    def ours():
        with context():
            signal.raise_signal(signal.SIGUSR1)
            finished.append(True)

    finished, previous = [], signal.signal(signal.SIGUSR1, handler)
    try:
        with pytest.raises(Preempted):
            Guard(lambda _: None).run(ours)
    finally:
        signal.signal(signal.SIGUSR1, previous)
    assert bool(finished) == (context is interrupts_deferred)


def test_a_look_at_a_few_batches_does_not_leave_the_profiler_on(tmp_path):
    with under_run(tmp_path, "torch") as attach:
        attach()
        kept = iter(torch.utils.data.DataLoader(range(9)))
        assert (int(next(kept)), int(next(kept)), bool(Session.recording_now)) == (0, 1, True)
        for batch in torch.utils.data.DataLoader(range(120)):
            (WEIGHT * batch).backward()
        assert not Session.recording_now
    (receipt,) = job.read_receipts(tmp_path)
    assert (receipt.steps, receipt.is_idle) == (2, False)


def test_a_strict_capture_only_warns_of_a_fault_in_a_hook(tmp_path, monkeypatch):
    monkeypatch.setattr("stepsight.capture.tracing.loader_pace.LoaderPace.watch", None)
    with pytest.warns(UserWarning, match="training goes on.*TypeError"):
        assert list(stepsight.profile(range(9), tmp_path, framework="torch")) == list(range(9))


def test_a_warning_is_not_turned_into_an_error(tmp_path, capsys):
    with warnings.catch_warnings(action="error"):
        assert list(stepsight.profile(range(2), tmp_path, strict=False, framework="torch")) == [0, 1]
    assert "nothing was captured" in capsys.readouterr().err
