"""A map lifted out of an interleave gives the same elements; one whose elements would change stays inside."""

import numpy as np
import pytest
import tensorflow as tf
from data.helpers import Dataset, calling, checked_plan, epochs, rewrites, table_of, values

from stepsight import data

pytestmark = pytest.mark.usefixtures("eager")

FLOATS = tf.constant(np.random.default_rng(0).normal(size=300), tf.float32)


def uneven(k):
    return Dataset.range(k % 4 * 3)


def uses_its_input(k):
    fetch = data.pure(lambda shard, element: shard * 100 + element)
    return uneven(k).map(lambda i: tf.ensure_shape(tf.numpy_function(fetch, [k, i], tf.int64), []))


def two_maps_of_floats(k):
    scale = tf.cast(k, tf.float32) + 0.3
    return uneven(k).map(lambda i: tf.gather(FLOATS, i) / scale / 3).map(lambda x: {"x": x * 0.7 + 1, "y": (x, x > 0)})


def looks_up(k, table):
    return uneven(k).map(lambda i: tf.RaggedTensor.from_row_lengths([table.lookup(tf.as_string(i)), k], [0, 2]), 2)


@pytest.mark.parametrize(
    "build",
    [
        lambda: Dataset.range(9).interleave(uses_its_input, block_length=2),
        lambda: Dataset.range(9).interleave(two_maps_of_floats, 3, num_parallel_calls=2).batch(8),
        lambda: (table := table_of({"1": 7})) and Dataset.range(9).flat_map(lambda k: looks_up(k, table)),
    ],
    ids=["callback", "floats", "table"],
)
@pytest.mark.usefixtures("autograph")
def test_it_is_lifted(build):
    assert "lift" in rewrites(checked_plan(build, epochs=1))


def noisy(k):
    return uneven(k).map(lambda i: i + tf.random.uniform([], 0, 99, tf.int64, seed=1))


def carries_much(k):
    loaded = tf.range(5000, dtype=tf.int64) * k
    return uneven(k).map(lambda i: loaded[i])


def sometimes_fails(k):
    return Dataset.range(4).map(lambda i: 100 // (k * 10 + i - 981))


@pytest.mark.parametrize(
    "build",
    [
        lambda: Dataset.range(6).interleave(noisy, 2),
        lambda: Dataset.range(6).interleave(lambda k: uneven(k).map(calling(lambda i: i)), 2),
        lambda: Dataset.range(6).interleave(carries_much, 2),
        lambda: Dataset.range(6).interleave(lambda k: uneven(k).map(lambda i: i * 2).skip(1), 2),
        lambda: Dataset.range(40, 99).interleave(sometimes_fails, 2, 2).ignore_errors().batch(50),
        lambda: Dataset.range(40, 99).flat_map(sometimes_fails).take(232).batch(50),
    ],
    ids=["seeded", "impure", "large-value", "not-last", "ignore_errors", "bad-element-unread"],
)
def test_it_stays_inside(build):
    assert "lift" not in rewrites(checked_plan(build, epochs=1))


def test_a_variable_is_still_read_element_by_element():
    level = tf.Variable(0, dtype=tf.int64)
    plan = data.plan(Dataset.range(4).interleave(lambda k: uneven(k).map(lambda i: i + level), 2), epochs=1)
    assert not plan.changes


@pytest.mark.parametrize("where", ["map", "around it"])
def test_a_late_error_is_still_raised_and_takes_no_other_element(where):
    def elements(k):
        if where == "around it":
            tf.debugging.assert_less(k, tf.constant(98, tf.int64), "division by zero ahead")
            return Dataset.range(4).map(lambda i: i * 2)
        return sometimes_fails(k)

    plan = data.plan(Dataset.range(99).flat_map(elements), epochs=1)
    assert "lift" in rewrites(plan)
    with pytest.raises(tf.errors.InvalidArgumentError, match="division by zero"):
        values(plan.apply())
    assert values(plan.apply().ignore_errors()) == values(Dataset.range(99).flat_map(elements).ignore_errors())


def test_a_callback_that_writes_into_what_it_takes_from_around_it_sees_the_same():
    @data.pure
    def add(total, element):
        total += element
        return total.copy()

    def elements(k):
        total = tf.fill([16], k)
        return Dataset.range(40).map(lambda i: tf.ensure_shape(tf.numpy_function(add, [total, i], tf.int64), [16]))

    def build():
        return Dataset.range(2).flat_map(elements)

    assert epochs(data.optimize(build(), epochs=1), 1) == epochs(build(), 1)
