"""Our hooks do not change what a script frees, draws, compiles or raises."""

import contextlib
import gc
import threading
import weakref

import jax
import jax.numpy as jnp
import keras
import pytest
import tensorflow as tf
import torch
import torch._dynamo
from capture.watching import NO_TRACE, watched
from torch.utils.data import DataLoader

import stepsight
from stepsight.capture.api import loop_clock
from stepsight.capture.monitor.launching import MonitorHandle

WEIGHT = torch.ones(1, requires_grad=True)


@pytest.fixture
def _no_garbage_collector():
    gc.disable()
    yield
    gc.enable()


@pytest.fixture
def _loop_clock_starts_at_once(tmp_path, monkeypatch):
    monkeypatch.setattr(loop_clock, "START_AFTER_S", 0)
    monkeypatch.setattr(loop_clock, "start_monitor", lambda *_, **__: MonitorHandle(str(tmp_path / "absent"), "job"))


class Loader(DataLoader):
    """Notes its iterator, which a `for` hides."""

    def _get_iterator(self):
        iterator = super()._get_iterator()
        self.references.append(weakref.ref(iterator))
        return iterator


class EndlessLoader(Loader):
    """Keeps one iterator for all epochs, as timm's and YOLO's loaders do."""

    def __iter__(self):
        self.iterator = super().__iter__()
        return (batch for batch in self.iterator)


def loop_and_drop(kind, batches, stop_at=None, wrap=lambda loader: loader, **options):
    """Returns the loader and its iterator, or None for each that has been freed."""
    loader = kind(range(batches), **options)
    references = loader.references = [weakref.ref(loader)]
    for number, batch in enumerate(wrap(loader)):
        (WEIGHT * batch).backward()
        if number == stop_at:
            break
    del loader
    return [reference() for reference in references]


# The loop ends before the trace, in its lead-in, during it, and after it.
@pytest.mark.parametrize("length", [1, 3, 5, 12])
@pytest.mark.parametrize("ending", ["data", "break"])
@pytest.mark.usefixtures("_no_garbage_collector")
def test_a_loader_and_its_iterator_are_freed_when_the_loop_ends(tmp_path, length, ending):
    with watched(tmp_path, torch):
        alive = loop_and_drop(Loader, length) if ending == "data" else loop_and_drop(Loader, 99, length - 1)
        assert alive == [None, None]


@pytest.mark.filterwarnings("ignore:os.fork")
@pytest.mark.parametrize(
    ("kind", "options"), [(Loader, {"num_workers": 1, "persistent_workers": True}), (EndlessLoader, {})]
)
@pytest.mark.usefixtures("_no_garbage_collector")
def test_a_loader_that_keeps_its_iterator_is_freed_too(tmp_path, kind, options):
    with watched(tmp_path, torch):
        assert loop_and_drop(kind, 12, **options) == [None, None]


@pytest.mark.parametrize("stop_at", [None, 10])
@pytest.mark.usefixtures("_no_garbage_collector", "_loop_clock_starts_at_once")
def test_profile_frees_them_and_removes_its_hooks(tmp_path, stop_at):
    before = DataLoader.__iter__
    assert loop_and_drop(Loader, 12, stop_at, lambda loader: stepsight.profile(loader, tmp_path)) == [None, None]
    assert DataLoader.__iter__ is before


@pytest.mark.usefixtures("_no_garbage_collector", "_loop_clock_starts_at_once")
def test_repeated_captures_as_in_a_notebook_leave_no_hooks(tmp_path):
    def hooked():
        return DataLoader.__iter__, torch.optim.Optimizer.__init__, type(tf.function(abs)).__call__, jax.vjp

    before, kept = hooked(), [stepsight.profile(DataLoader(range(12)), tmp_path / name) for name in "abc"]
    for number in range(3):
        for batch in kept[number]:
            (WEIGHT * batch).backward()
    assert ([one.capture.steps for one in kept], hooked() != before) == ([5] * 3, True)
    kept.clear()
    assert hooked() == before


@pytest.mark.usefixtures("_no_garbage_collector")
def test_a_tf_data_iterator_is_freed_when_its_loop_ends(tmp_path):
    with watched(tmp_path, tf):
        iterator = iter(tf.data.Dataset.range(12))
        reference = weakref.ref(iterator)
        assert len(list(iterator)) == 12
        del iterator
        assert reference() is None


class DrawingSampler(torch.utils.data.Sampler):
    """Like many samplers that bucket by length, it counts its batches by making them."""

    def __iter__(self):
        return iter(torch.randperm(12).view(-1, 1).tolist())

    def __len__(self):
        return sum(1 for _ in self)


def test_a_scripts_random_numbers_stay_the_same(tmp_path):
    def train():
        torch.manual_seed(0)
        for batch in DataLoader(range(12), batch_sampler=DrawingSampler()):
            (WEIGHT * batch).backward()
        return torch.rand(1).item()

    with watched(tmp_path, torch):
        drawn = train()
    assert drawn == train()


def train_compiled(part, wrap=lambda batches: batches):
    """Returns the graphs that Dynamo captured, its graph breaks, and the final weights."""
    graphs = []

    def backend(graph, _inputs):
        graphs.append([(node.op, node.name) for node in graph.graph.nodes])
        return graph.forward

    torch.compiler.reset()
    torch._dynamo.utils.counters.clear()
    torch.manual_seed(0)
    model = torch.nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    forward = torch.compile(model, backend=backend, fullgraph=True) if part == "model" else model
    update = torch.compile(lambda: optimizer.step(), backend=backend) if part == "optimizer" else optimizer.step

    def step(batch):
        optimizer.zero_grad()
        forward(batch).square().sum().backward()
        update()

    step = torch.compile(step, backend=backend) if part == "step" else step
    for batch in wrap(DataLoader(torch.randn(12, 4))):
        step(batch)
    breaks = dict(torch._dynamo.utils.counters["graph_break"])
    return graphs, breaks, [weight.tolist() for weight in model.parameters()]


@pytest.mark.parametrize("part", ["model", "optimizer", "step"])
@pytest.mark.usefixtures("_loop_clock_starts_at_once")
def test_torch_compile_captures_the_same_graphs(tmp_path, part):
    plain = train_compiled(part)
    assert plain[0]
    with watched(tmp_path, torch) as clock:
        assert train_compiled(part) == plain
    assert clock.state.steps == 12
    # Here the hooks come in the middle of the loop, when everything has been compiled.
    assert train_compiled(part, lambda batches: stepsight.profile(batches, tmp_path / "own")) == plain


@contextlib.contextmanager
def debugging_nans_everywhere():
    # An earlier `with jax.debug_nans(...)` on this thread has left a setting that would hide the global one.
    jax._src.api._post_hook_state.set_local(jax._src.api.config_ext.unset)
    jax.config.update("jax_debug_nans", True)
    try:
        yield
    finally:
        jax.config.update("jax_debug_nans", False)


def jax_step():
    return jax.jit(lambda weight, x: weight - jax.grad(lambda weight: weight * jnp.log(x))(weight))


@pytest.mark.parametrize("debugging", [debugging_nans_everywhere, lambda: jax.debug_nans(True)], ids=["flag", "block"])
@pytest.mark.parametrize("is_on_first", [True, False])
def test_jax_debug_nans_still_raises_and_steps_are_counted(tmp_path, debugging, is_on_first):
    step, hooks = jax_step(), watched(tmp_path, jax, warmup=NO_TRACE)
    with contextlib.ExitStack() as stack:
        if is_on_first:
            stack.enter_context(debugging())
        clock = stack.enter_context(hooks)
        if not is_on_first:
            stack.enter_context(debugging())
        for _ in range(6):
            step(1.0, 2.0)
        assert clock.state.steps == 6
        with pytest.raises(FloatingPointError, match="nan"):
            step(1.0, -2.0)


def test_steps_are_counted_after_a_block_that_changed_jaxs_checks(tmp_path):
    step = jax_step()
    with watched(tmp_path, jax, warmup=NO_TRACE) as clock:
        for _ in range(6):
            step(1.0, 2.0)
            # Some of JAX's own functions have such a block.
            with jax.debug_nans(False):
                pass
    assert clock.state.steps == 6


@pytest.mark.parametrize("is_distributed", [False, True])
def test_a_function_that_another_thread_runs_meanwhile_is_not_taken_for_a_step(tmp_path, is_distributed):
    weight, began, may_end = tf.Variable(1.0), threading.Event(), threading.Event()
    strategy = tf.distribute.MirroredStrategy(["CPU:0"]) if is_distributed else tf.distribute.get_strategy()
    wait = lambda: began.set() or may_end.wait(60)  # noqa: E731
    augment = tf.function(lambda: tf.numpy_function(wait, [], tf.bool), autograph=False)
    step = tf.function(lambda: strategy.run(lambda: tf.gradients(weight * weight, weight)), autograph=False)
    with watched(tmp_path, tf, warmup=NO_TRACE) as clock:
        thread = threading.Thread(target=lambda: [augment() for _ in range(9)])
        thread.start()
        began.wait(60)
        for _ in range(3):
            step()
        may_end.set()
        thread.join()
    assert (clock.state.steps, clock.state.thread) == (3, threading.get_ident())


def test_the_function_that_fit_traced_counts_its_steps_in_a_loop_too(tmp_path):
    rows = tf.ones((8, 2)), tf.ones((8, 1))
    with watched(tmp_path, tf, keras) as clock:
        model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
        model.compile("sgd", "mse")
        model.fit(*rows, batch_size=2, verbose=0)
        assert clock.state.steps == 4
        for _ in range(3):
            model.train_on_batch(*rows)
        assert clock.state.steps == 7
