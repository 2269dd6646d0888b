"""Each mistake is found at its line, and the corrected pipeline gets no finding."""

import random

import numpy as np
import pytest
import tensorflow as tf
from data.helpers import Dataset, calling

from stepsight import StepsightError, data

AUTOTUNE = tf.data.AUTOTUNE


def elements(count=5000):
    return Dataset.range(count, output_type=tf.float32)


def noise(x):
    return x + tf.random.normal([])


def seeded_noise(x):
    return x + tf.random.normal([], seed=1)


def stateless_noise(seed, x):
    return x + tf.random.stateless_normal([], tf.stack([seed, 0]))


def jitter():
    return np.random.rand()


def numpy_noise(x):
    return np.float32(x + jitter())


def flip():
    layer = pytest.importorskip("keras").layers.RandomFlip()
    return lambda x: layer(tf.fill([2, 2, 1], x))


def with_seeds(ds, **options):
    return Dataset.zip(Dataset.random(seed=1, **options), ds).map(stateless_noise)


def files():
    return Dataset.from_tensor_slices(["a", "b"])


# The rule, a pipeline with the mistake, and the nearest one without.
CASES = [
    ("cache-after-random", lambda: elements().map(noise).cache(), lambda: elements().cache().map(noise)),
    ("cache-after-random", lambda: elements().map(flip()).batch(2).cache(), lambda: elements().cache().map(flip())),
    (
        "cache-after-random",
        lambda: elements().map(calling(numpy_noise, tf.float32)).cache(),
        lambda: elements().map(calling(abs, tf.float32)).cache(),
    ),
    (
        "cache-after-random",
        lambda: with_seeds(elements(), rerandomize_each_iteration=True).cache(),
        lambda: with_seeds(elements()).cache(),
    ),
    (
        "cache-after-random",
        lambda: elements().map(noise).batch(4).rebatch(2).cache(),
        lambda: elements().batch(4).rebatch(2).cache(),
    ),
    (
        "cache-after-shuffle",
        lambda: elements().shuffle(5000).cache(),
        lambda: elements().shuffle(5000).cache().shuffle(5000),
    ),
    (
        "cache-after-repeat",
        lambda: elements().repeat().filter(lambda x: x > 0).cache(),
        lambda: elements().repeat().take(9).cache(),
    ),
    ("cache-never-fills", lambda: elements().cache().batch(2).take(9).repeat(), lambda: elements().take(9).cache()),
    (
        "cache-never-fills",
        lambda: elements().cache().repeat().take(9),
        lambda: elements().cache().repeat().batch(10).take(900),
    ),
    ("cache-never-fills", lambda: elements().cache().take(4999), lambda: elements().cache().take(5000)),
    ("cache-too-large", lambda: elements(10**7).map(lambda x: tf.fill([10**6], x)).cache(), lambda: elements().cache()),
    (
        "cache-too-large",
        lambda: Dataset.range(10**9).map(lambda x: tf.zeros([9999 + x % 2])).cache(),
        lambda: elements().cache(),
    ),
    ("unkeyed-file-cache", lambda: elements().cache("somewhere"), lambda: elements().apply(data.cache("somewhere"))),
    ("split-after-shuffle", lambda: elements().shuffle(5000, seed=1).skip(9), lambda: elements().skip(9).shuffle(5000)),
    (
        "split-after-shuffle",
        lambda: elements().shuffle(5000).batch(2).take(9),
        lambda: elements().shuffle(5000).repeat().take(9),
    ),
    (
        "split-after-shuffle",
        lambda: elements().shuffle(5000).take(9),
        lambda: elements().shuffle(5000, 1, False).take(9),
    ),
    (
        "split-after-shuffle",
        lambda: elements().shuffle(5000).shard(2, 0),
        lambda: elements().shuffle(5000, seed=1).shard(2, 0),
    ),
    (
        "shuffle-after-batch",
        lambda: elements().batch(8).shuffle(999),
        lambda: elements().batch(8).shuffle(999).batch(2),
    ),
    (
        "shuffle-after-batch",
        lambda: elements().padded_batch(8).cache().shuffle(999),
        lambda: elements().batch(8).unbatch().shuffle(999),
    ),
    ("small-shuffle-buffer", lambda: elements().shuffle(100), lambda: elements(100).shuffle(100)),
    (
        "small-shuffle-buffer",
        lambda: elements().filter(lambda x: x > 0).shuffle(8),
        lambda: elements().shuffle(5000).shuffle(8),
    ),
    (
        "never-reshuffled",
        lambda: elements().shuffle(5000, 1, False),
        lambda: elements().shuffle(5000, 1, False).take(99).shuffle(99),
    ),
    ("repeated-augmentation", lambda: elements().map(seeded_noise), lambda: elements().map(seeded_noise).repeat()),
    (
        "repeated-augmentation",
        lambda: elements().enumerate().map(stateless_noise).repeat(),
        lambda: elements().repeat().enumerate().map(stateless_noise),
    ),
    (
        "repeated-augmentation",
        lambda: Dataset.zip(Dataset.counter(), elements()).map(stateless_noise),
        lambda: Dataset.zip(Dataset.counter(), elements().repeat()).map(stateless_noise),
    ),
    (
        "repeated-augmentation",
        lambda: with_seeds(elements()),
        lambda: with_seeds(elements(), rerandomize_each_iteration=True),
    ),
    (
        "repeated-augmentation",
        lambda: elements().repeat().map(lambda x: stateless_noise(1, x)),
        lambda: elements().map(flip()),
    ),
    (
        "frozen-randomness",
        lambda: elements().map(lambda x: x + jitter()),
        lambda: elements().map(calling(numpy_noise, tf.float32)),
    ),
    (
        "frozen-randomness",
        lambda: elements().map(lambda x: x * random.choice([1, 2])),
        lambda: elements().map(lambda x: x * np.random.default_rng(1).random()),
    ),
    (
        "frozen-randomness",
        lambda: elements().flat_map(lambda x: elements(np.random.randint(1, 4))),
        lambda: elements().map(lambda x: tf.numpy_function(lambda: np.random.rand(), [], tf.float64)),
    ),
    (
        "serial-map",
        lambda: elements().map(calling(abs, tf.float32)),
        lambda: elements().map(calling(abs, tf.float32), AUTOTUNE),
    ),
    ("serial-map", lambda: elements().map(noise), lambda: elements().map(tf.sqrt)),
    (
        "serial-reader",
        lambda: files().interleave(tf.data.TFRecordDataset),
        lambda: files().interleave(tf.data.TFRecordDataset, num_parallel_calls=AUTOTUNE),
    ),
    (
        "serial-reader",
        lambda: tf.data.TFRecordDataset(["a", "b"]),
        lambda: tf.data.TFRecordDataset(["a", "b"], num_parallel_reads=2),
    ),
    ("validation-shuffled", lambda: elements().shuffle(5000), lambda: elements().shuffle(5000, 1, False).take(9)),
    ("validation-augmented", lambda: elements().map(noise), lambda: elements().map(tf.sqrt)),
    (
        "validation-augmented",
        lambda: elements().map(flip()),
        lambda: Dataset.sample_from_datasets([elements(), elements()], seed=1),
    ),
]


@pytest.mark.parametrize(("rule", "wrong", "right"), CASES, ids=[case[0] for case in CASES])
@pytest.mark.usefixtures("autograph")
def test_a_rule(rule, wrong, right):
    role = "validation" if rule.startswith("validation") else "train"
    (found,) = (finding for finding in data.lint(wrong(), role=role) if finding.rule == rule)
    assert "test_lint.py:" in found.source
    assert found.advice
    assert rule not in {finding.rule for finding in data.lint(right(), role=role)}


@pytest.mark.usefixtures("autograph")
def test_the_line_is_that_of_the_stage_at_fault():
    ds = elements().map(noise, AUTOTUNE)
    ds, line = ds.cache(), (lambda: None).__code__.co_firstlineno
    (found,) = data.lint(ds.batch(2))
    assert found.source.endswith(f"test_lint.py:{line}")


def test_a_sound_pipeline_and_its_optimised_form_have_no_findings():
    ds = elements().map(tf.sqrt).cache().shuffle(5000).map(noise, AUTOTUNE).batch(32).prefetch(AUTOTUNE)
    assert data.lint(ds) == data.lint(data.optimize(ds)) == []


def test_an_unknown_role_is_refused():
    with pytest.raises(StepsightError, match="role"):
        data.lint(elements(), role="test")


@pytest.mark.usefixtures("autograph")
def test_a_callback_defined_inside_the_map_is_random_and_not_frozen():
    def augment(x):
        def draw():
            return np.random.rand()

        return tf.numpy_function(draw, [], tf.float64)

    assert [found.rule for found in data.lint(elements().map(augment, AUTOTUNE).cache())] == ["cache-after-random"]
