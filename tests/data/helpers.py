"""Ways to look at what a pipeline yields that do not go through Stepsight."""

import itertools

import numpy as np
import tensorflow as tf

from stepsight import data

Dataset = tf.data.Dataset


def frozen(element):
    """An element's exact contents, as something that == compares."""
    arrays = (np.asarray(leaf) for leaf in tf.nest.flatten(element, expand_composites=True))
    return tuple((a.dtype, a.shape, a.tolist() if a.dtype.kind in "OS" else a.tobytes()) for a in arrays)


def epochs(dataset, count=3, limit=None):
    return [[frozen(element) for element in itertools.islice(dataset, limit)] for _ in range(count)]


def values(dataset):
    return [element.numpy().tolist() for element in dataset]


def rewrites(plan):
    return {change.rewrite for change in plan.changes}


def reasons(plan, rewrite):
    return " ".join(item.why for item in plan.declined if item.rewrite == rewrite)


def checked_plan(build, **options):
    """Plan a pipeline, and compare three epochs of the result with a freshly built original."""
    original = build()
    plan = data.plan(original, **options)
    optimised = plan.apply()
    assert not [note for note in plan.notes if "did not behave" in note]
    assert optimised.element_spec == original.element_spec
    assert int(optimised.cardinality()) == int(original.cardinality())
    assert optimised.options() == original.options()
    assert epochs(optimised) == epochs(build()), str(plan)
    return plan


def calling(callback, dtype=tf.int64, shape=()):
    """A map function that hands each element to Python."""
    return lambda element: tf.ensure_shape(tf.numpy_function(callback, [element], dtype), shape)


def as_written(dataset):
    """Turn off the read-ahead that TensorFlow adds, which makes some originals depend on timing."""
    options = tf.data.Options()
    options.experimental_optimization.apply_default_optimizations = False
    options.experimental_optimization.shuffle_and_repeat_fusion = True
    return dataset.with_options(options)


def table_of(entries, default=-1):
    keys, numbers = list(entries), tf.constant(list(entries.values()), tf.int64)
    return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, numbers), default)
