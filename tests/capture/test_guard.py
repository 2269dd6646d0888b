"""No failure of ours reaches the watched program: each function that runs inside one is made to raise, in turn."""

import ast
import contextlib
import functools
import gc
import inspect
import itertools
import pickle
import sys
import traceback
import warnings
from pathlib import Path

import jax
import keras
import numpy as np
import optax
import pytest
import tensorflow as tf
import torch
import torch._dynamo  # An optimiser would import it, far more slowly, while every call is being traced.
from capture.watching import attach, unattached, watched
from torch.optim.optimizer import register_optimizer_step_post_hook

import stepsight
from stepsight.capture.api import loop_clock
from stepsight.capture.frameworks import adapters
from stepsight.capture.frameworks.instrumentation import Instrumentation
from stepsight.capture.monitor.launching import MonitorHandle
from stepsight.capture.run import attach as startup
from stepsight.capture.tracing.session import Session

PACKAGE = Path(stepsight.__file__).parent
GUARD = str(PACKAGE / "patching/guard.py")
IN_PROCESS = tuple(str(PACKAGE / part) for part in ("capture", "patching", "tfgraph/sites.py", "keras.py"))
# All that runs outside a guard. Each only checks its arguments, or hands over to a guard or to the user's own object.
UNGUARDED = {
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
    "watch_fetches.<locals>.batches",
    "uncompiled_listener.<locals>.hook",
    "around.<locals>.wrapper",
    "install.<locals>.after_cached_call",
    "_PostHookSetting.set_local",
    "GradientLog.guard",
    "TorchGradientLogger._hook.<locals>.hook",
    "KerasGradientLogger._apply_and_measure",
    "KerasGradientLogger._begin.<locals>.write",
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


@pytest.fixture(autouse=True)
def _without_the_lasting_hook(monkeypatch):
    """Other tests hook these for good, and a fault planted in such a hook would switch it off for them."""
    loaders = torch.utils.data.dataloader
    hooked = [(tf.data.Dataset, "__init__"), (loaders.DataLoader, "__init__"), (loaders.DataLoader, "_get_iterator")]
    for owner, name in [*hooked, (loaders._SingleProcessDataLoaderIter, "_next_data")]:
        monkeypatch.setattr(owner, name, inspect.unwrap(getattr(owner, name)))


@contextlib.contextmanager
def under_run(folder, program, *frameworks):
    with unattached(folder, **OPTIONS) as process:
        yield lambda: (attach(process, *frameworks), program())
        # After a failed trace the tracer tries again. That trace would be saved at exit.
        if (retry := Session.recording_now) and not retry.finished and not process.guard.has_failed:
            retry.close("The program ended")


def run_on_torch(folder):
    def program():
        for number, _ in enumerate(torch.utils.data.DataLoader(range(9))):
            if number == 1:
                break
        for number, _ in enumerate(torch.utils.data.DataLoader(range(3))):
            with torch.autograd.profiler.emit_itt(number == 2 and torch.profiler.itt.is_available()):
                pass
        return train(torch.utils.data.DataLoader(Rows())), optimize(range(3))

    return under_run(folder, program, torch)


def optimize(batches, prepare=lambda model, optimizer: None):
    model, steps = torch.nn.Linear(1, 1, bias=False), []
    model.weight.data.fill_(1)
    optimizer = torch.optim.SGD(model.parameters(), 1)
    prepare(model, optimizer)
    # PyTorch calls this after our hook, in the same loop over its hooks.
    with register_optimizer_step_post_hook(lambda *_: steps.append(model.weight.item())):
        for batch in batches:
            model(torch.tensor([float(batch)])).backward()
            optimizer.step()
    return steps


@tf.function
def slope_of_next(iterator):
    return tf.gradients((x := next(iterator)) * x, x)[0]


def run_on_tensorflow(folder):
    def program():
        slopes, dataset = [], tf.data.Dataset.from_tensor_slices(np.arange(4.0))
        for x in dataset:
            with tf.GradientTape() as tape:
                tape.watch(x)
                y = x * x
            slopes.append(float(tape.gradient(y, x)))
        return slopes, float(tf.function(slope_of_next.python_function, autograph=False)(iter(dataset)))

    return under_run(folder, program, tf)


@functools.cache
def model():
    made = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    made.compile(keras.optimizers.SGD(0.0), "mse", jit_compile=False)
    rows = tf.data.Dataset.from_tensor_slices((np.ones((4, 1, 1)), np.ones((4, 1, 1))))
    made.fit(rows, verbose=0, shuffle=False, validation_data=rows)
    return made, rows


def fit(*callbacks):
    made, rows = model()
    before = int(made.optimizer.iterations.numpy())
    history = made.fit(rows, verbose=0, shuffle=False, validation_data=rows, callbacks=list(callbacks))
    return int(made.optimizer.iterations.numpy()) - before, history.history


def run_on_keras(folder):
    made, _ = model()

    def program():
        made.optimizer.apply([tf.zeros_like(weight) for weight in made.trainable_weights])
        return fit()

    return under_run(folder, program, keras)


def run_on_jax(folder):
    def program():
        jax.eval_shape(lambda w: optax.apply_updates(w, jax.grad(jax.numpy.square)(w)), 1.0)
        weights = [jax.numpy.float32(1)]
        for _ in range(4):
            weights.append(optax.apply_updates(weights[-1], double(weights[-1])))
        with jax.debug_nans(True):
            weights += [double(weights[-1]), double(weights[-1])]
        # The first call of a function takes another path through JAX.
        return [float(weight) for weight in weights], float(jax.jit(lambda w: w)(weights[0]))

    return under_run(folder, program, jax, optax)


double = jax.jit(lambda x: 2 * x)


@contextlib.contextmanager
def profile(folder):
    batches = stepsight.profile(torch.utils.data.DataLoader(Rows()), folder, strict=False, **OPTIONS)
    yield lambda: train(batches)


@contextlib.contextmanager
def rest_of_the_loop(folder):
    batches = stepsight.profile(
        torch.utils.data.DataLoader(range(6)), folder, strict=False, framework="torch", **OPTIONS
    )
    with pytest.MonkeyPatch.context() as patch, contextlib.ExitStack() as cleanup:

        def instrumentation(*arguments):
            made = Instrumentation(*arguments)
            # A fault that is planted in the removal leaves hooks behind.
            cleanup.callback(made.remove)
            return made

        patch.setattr(loop_clock, "Instrumentation", instrumentation)
        patch.setattr(loop_clock, "START_AFTER_S", 0)
        patch.setattr(loop_clock, "start_monitor", lambda *_, **__: MonitorHandle(str(folder / "no monitor"), "job"))
        yield lambda: optimize(batches)
        cleanup.callback(batches._loop_clock.stop)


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
def keras_callback(folder):
    model()
    yield functools.partial(fit, stepsight.keras.Profile(folder, strict=False, **OPTIONS))


@contextlib.contextmanager
def torch_gradients(folder):
    def start_logging(model, optimizer):
        with tracing(None):
            stepsight.log_gradients(model, optimizer, folder, every=1)

    yield lambda: optimize(range(1, 3), start_logging)


@contextlib.contextmanager
def keras_gradients(folder):
    def program():
        optimizer.apply([tf.ones((2, 2))], [weight])
        return weight.numpy().tolist()

    weight, optimizer = keras.Variable(np.ones((2, 2), "float32")), keras.optimizers.SGD(1.0)
    stepsight.log_gradients(None, optimizer, folder, every=1)
    yield program


@contextlib.contextmanager
def importing(folder):
    (folder / "framework.py").write_text("NAME = 'theirs'")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        patch.setattr(adapters, "frameworks", lambda: ["framework"])
        startup.attach()
        yield lambda: __import__("framework").NAME
        del sys.modules["framework"]


# Each scenario, what it writes, and the files of ours that it must reach.
TRACE, EVENTS = "*.stepsight.json", "events.out.*"
SCENARIOS = {
    run_on_torch: (
        TRACE,
        "adapters/torch torch_compile steps/clock steps/sources monitor_link tracer profiler_conflicts",
    ),
    run_on_tensorflow: (TRACE, "adapters/tensorflow compiled_calls fetch_hooks tfgraph/sites"),
    run_on_keras: (TRACE, "adapters/keras keras_internals"),
    run_on_jax: (TRACE, "adapters/jax adapters/optax"),
    profile: (TRACE, "profiled session"),
    rest_of_the_loop: (TRACE, "loop_clock instrumentation steps/clock"),
    profiler: (TRACE, "profiler"),
    keras_callback: (TRACE, "keras_callback keras_internals"),
    torch_gradients: (EVENTS, "torch_optimizer sharding event_writer"),
    keras_gradients: (EVENTS, "keras_optimizer event_writer"),
    importing: ("framework.py", "run/attach run/process"),
}


@contextlib.contextmanager
def tracing(function):
    previous = sys.gettrace()
    sys.settrace(function)
    try:
        yield
    finally:
        sys.settrace(previous)


def traced(scenario, folder, on_call):
    """The program's result. `on_call` is told of each entry into a function of ours, and each return to a hook."""

    def trace(frame, _event, _argument):
        code = frame.f_code
        if code.co_filename.startswith(IN_PROCESS) and code.co_filename != GUARD and code.co_name != "<genexpr>":
            on_call(frame)

    folder.mkdir()
    with warnings.catch_warnings(action="ignore"), scenario(folder) as program, tracing(trace):
        return program()


def is_cleaning_up(frame):
    """These two ignore failures, and nothing comes after them to stop the profiler or to remove a hook."""
    callers = {caller.f_code.co_qualname for caller, _ in traceback.walk_stack(frame.f_back)}
    return bool(callers & {"Instrumentation.remove", "Session.fail", "Session.discard"})


def is_guarded(frame):
    callers = [caller.f_code for caller, _ in traceback.walk_stack(frame)]
    # Gradient logging guards itself with a `with`, which leaves no frame. Only the planted faults test that.
    is_gradient_logging = any("/capture/gradients/" in code.co_filename for code in callers)
    is_listener = any(code.co_qualname == "uncompiled_listener.<locals>.hook" for code in callers[1:])
    # A wrapper guards each call that it makes, but for that of the program's function.
    is_wrapped = any(
        "/patching/" in one.filename and one.name == "wrapper" and "original(" not in one.line
        for one in traceback.extract_stack(frame.f_back)
    )
    is_attempted = any(c.co_filename == GUARD and c.co_name in ("attempt", "_attempt", "run") for c in callers)
    return is_gradient_logging or is_listener or is_wrapped or is_attempted


def patched_by_us():
    data, optimizers = torch.utils.data, keras.src.optimizers.base_optimizer
    owners = [data.DataLoader, data.dataloader._BaseDataLoaderIter, torch.optim.Optimizer, torch.autograd]
    owners += [tf.data.Dataset, type(iter(model()[1])), type(slope_of_next), jax._src.api, jax._src.pjit, optax]
    owners += [keras.Model, keras.callbacks.CallbackList, optimizers.BaseOptimizer]
    return [{name: value for name, value in vars(owner).items() if callable(value)} for owner in owners]


@pytest.fixture(scope="module")
def tried():
    """The places that have failed already, for `stepsight run` and for the API. Scenarios share most of them."""
    return {True: set(), False: set()}


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_a_failure_in_any_hook_leaves_the_program_as_it_was(tmp_path, scenario, tried):
    places, unguarded, (output, files) = {}, set(), SCENARIOS[scenario]

    def note(frame):
        if frame.f_code.co_qualname in UNGUARDED or is_cleaning_up(frame):
            return
        places[frame.f_code, frame.f_lineno] = None
        if not is_guarded(frame):
            unguarded.add(frame.f_code.co_qualname)

    # Earlier tests' garbage has finalizers of ours, and the first run fills caches.
    gc.collect()
    with warnings.catch_warnings(action="ignore"), scenario(tmp_path) as program:
        expected = program()
    before = patched_by_us()
    assert traced(scenario, tmp_path / "clean", note) == expected
    assert not unguarded
    assert list((tmp_path / "clean").rglob(output))
    assert [file for file in files.split() if not any(c.co_filename.endswith(f"/{file}.py") for c, _ in places)] == []
    done = tried[scenario.__name__.startswith("run_")]
    planted, raised = [place for place in places if place not in done], []
    for number, place in enumerate(planted):

        def fail(frame, place=place):
            if (frame.f_code, frame.f_lineno) == place and not is_cleaning_up(frame):
                raised.append(place)
                raise LookupError(f"planted at {place}")

        assert traced(scenario, tmp_path / str(number), fail) == expected, place
        assert (Session.recording_now, torch.autograd._profiler_enabled()) == (None, False), place
        assert not any(value for name, value in vars(jax._src.profiler._profile_state).items() if "session" in name)
        assert sys.modules["tensorflow.python.profiler.profiler_v2"]._profiler is None, place
        assert patched_by_us() == before, place
    assert len(raised) >= 0.9 * len(planted) > 0
    done.update(raised)


def test_nothing_but_the_guard_hooks_into_a_program():
    hooking = {
        "setattr",
        "atexit.register",
        "weakref.finalize",
        "os.register_at_fork",
        "sys.settrace",
        "sys.setprofile",
        "sys.meta_path.insert",
        "wrapt.register_post_import_hook",
    }
    found = set()
    for file in itertools.chain(
        *(Path(part).rglob("*.py") if Path(part).is_dir() else [Path(part)] for part in IN_PROCESS)
    ):
        # The monitor is a process of its own.
        if str(file) == GUARD or file.is_relative_to(PACKAGE / "capture/monitor"):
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


def test_a_patched_function_can_still_be_pickled(tmp_path):
    with watched(tmp_path, jax, optax):
        assert pickle.loads(pickle.dumps(optax.apply_updates)) is optax.apply_updates


def test_a_strict_capture_only_warns_of_a_fault_in_a_hook(tmp_path, monkeypatch):
    monkeypatch.setattr("stepsight.capture.tracing.loader_pace.LoaderPace.watch", None)
    with pytest.warns(UserWarning, match="training goes on.*TypeError"):
        assert list(stepsight.profile(range(9), tmp_path, framework="torch")) == list(range(9))


def test_a_warning_is_not_turned_into_an_error(tmp_path, capsys):
    with warnings.catch_warnings(action="error"):
        assert list(stepsight.profile(range(2), tmp_path, strict=False, framework="torch")) == [0, 1]
    assert "nothing was captured" in capsys.readouterr().err
