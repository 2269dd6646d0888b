"""Reading without TensorFlow's autotuner keeps the data, the options and the parallelism."""

import threading

import pytest
import tensorflow as tf
from data.helpers import Dataset, calling, checked_plan, epochs, rewrites, values

from stepsight import data
from stepsight.data.rewrites import parallel_maps
from stepsight.tfgraph import describe, reading
from stepsight.tfgraph.wrappers.suffixes import options_without_autotune

pytestmark = pytest.mark.usefixtures("eager")


def shuffled():
    return Dataset.range(40).map(lambda x: tf.range(x % 3)).shuffle(40, seed=1).padded_batch(4)


def with_options(build, change):
    options = tf.data.Options()
    change(options)
    return lambda: build().with_options(options)


def autotuner_runs(dataset):
    elements = iter(dataset)
    next(elements)
    return bool(tf.raw_ops.IteratorGetModelProto(iterator=elements._iterator_resource).numpy())


@pytest.mark.newer_tensorflow
def test_only_reading_it_directly_goes_without_the_autotuner():
    plan = checked_plan(shuffled)
    assert "no-tuner" in rewrites(plan)
    fast = plan.apply()
    assert autotuner_runs(fast.map(lambda x: x + 1))
    with pytest.raises(tf.errors.NotFoundError):
        autotuner_runs(fast)


def test_epochs_follow_each_other_however_they_are_read():
    fast = data.optimize(shuffled())
    first = tf.function(lambda: next(iter(fast)))
    expected = shuffled()
    assert values(fast) == values(expected)
    assert values(fast.take(-1)) == values(expected)
    assert first().numpy().tolist() == values(expected)[0]
    assert epochs(fast) == epochs(expected)


def test_a_map_that_tensorflow_would_have_parallelised_stays_parallel():
    def build():
        return Dataset.range(8).map(lambda x: tf.exp(tf.cast(tf.range(x), tf.float32)))

    plan = checked_plan(build, epochs=1)
    assert "no-tuner" in rewrites(plan)
    assert [stage.is_parallel for stage in reading.read(plan.apply()).walk() if stage.kind == "Map"] == [True]


@pytest.mark.newer_tensorflow
def test_autotune_goes_beyond_tensorflows_first_guess_of_sixteen():
    together = threading.Barrier(24, timeout=20)

    def wait(x):
        together.wait()
        return x

    def build():
        return Dataset.range(24).map(calling(wait), num_parallel_calls=tf.data.AUTOTUNE)

    roomy = with_options(build, lambda options: setattr(options.threading, "private_threadpool_size", 32))()
    assert values(roomy.with_options(options_without_autotune(24))) == list(range(24))


@pytest.mark.parametrize(
    ("build", "options"),
    [
        (with_options(shuffled, lambda options: setattr(options.autotune, "ram_budget", 2**30)), {}),
        (with_options(shuffled, lambda options: setattr(options.autotune, "enabled", True)), {}),
        (lambda: shuffled().ignore_errors().prefetch(1), {}),
        (lambda: Dataset.range(9).map(calling(lambda x: x)).prefetch(1), {}),
        (shuffled, {"checkpointable": True}),
    ],
    ids=["own-budget", "asked-for", "ignore_errors", "impure", "checkpointable"],
)
def test_the_autotuner_stays(build, options):
    assert "no-tuner" not in rewrites(checked_plan(build, **options))


def test_the_autotuner_stays_for_elements_too_large_to_hold_one_for_each_core(monkeypatch):
    monkeypatch.setattr(parallel_maps, "IN_FLIGHT_BYTES", 2**20)
    huge = Dataset.range(2).map(lambda x: tf.fill([2**18], x), tf.data.AUTOTUNE).prefetch(1)
    assert "no-tuner" not in rewrites(data.plan(huge, epochs=1))


@pytest.mark.parametrize(
    ("build", "is_rewritten"),
    [
        (shuffled, False),
        (lambda: Dataset.range(9).shuffle(9, seed=1).repeat(2).batch(4), True),
        (lambda: Dataset.range(9).shuffle(9, seed=1).take(-1).repeat(2).batch(4), True),
        (lambda: Dataset.range(9).map(tf.range, tf.data.AUTOTUNE).batch(1), True),
    ],
    ids=["plain", "shuffle-repeat", "fused-past-a-no-op", "map-batch"],
)
def test_tensorflows_own_rewrites_stay_where_they_fuse_stages(build, is_rewritten):
    options = checked_plan(build, epochs=1).apply()._stepsight_with_suffix.options()
    assert (options.experimental_optimization.apply_default_optimizations is not False) == is_rewritten


def test_it_can_be_described_and_optimised_again():
    fast = data.optimize(shuffled())
    assert describe.stages_of(fast)[-1].kind == "Prefetch"
    again = data.plan(fast)
    assert not again.notes
    assert epochs(again.apply()) == epochs(shuffled())
