"""`compare` and `benchmark`."""

import collections
import time

import numpy as np
import pytest
import tensorflow as tf
from data.helpers import Dataset, calling

from stepsight import StepsightError, data

Pair = collections.namedtuple("Pair", "left right")


def of(*elements):
    return Dataset.from_tensor_slices(list(elements))


KINDS = {
    "['a'][1].right": lambda v: Dataset.from_tensors({"a": (1, Pair(2, v)), "b": None}),
    ".values": lambda v: Dataset.from_tensors(tf.ragged.constant([[1], [2, v]])),
    ".row_splits": lambda v: Dataset.from_tensors(tf.RaggedTensor.from_row_lengths([1, 2, 3], [v, 3 - v])),
    ".indices": lambda v: Dataset.from_tensors(tf.SparseTensor([[v]], [7], [4])),
    "b'a' against b'ab'": lambda v: Dataset.from_tensors(["abc"[:v], "abc"[v:]]),
    ".window": lambda v: of(1, v + 5).window(2),
    "is 1 against 2": lambda v: Dataset.from_tensors(tf.constant(v, tf.bfloat16)),
}


@pytest.mark.parametrize("ordered", [True, False])
@pytest.mark.parametrize("where", KINDS)
def test_every_kind_of_element_is_compared(where, ordered):
    build = KINDS[where]
    assert data.compare(build(1), build(1), ordered=ordered)
    result = data.compare(build(1), build(2), ordered=ordered)
    assert not result
    assert result.same_shapes
    assert result.checksums[0] != result.checksums[1]
    assert not ordered or where in result.difference


@pytest.mark.parametrize(
    ("other", "difference"),
    [
        (Dataset.range(4).batch(2), "ends after 2 batches"),
        (Dataset.range(6).batch(3), "batch 0: element has shape (2,) against (3,)"),
        (Dataset.range(6, output_type=tf.int32).batch(2), "dtype int64 against int32"),
        (Dataset.range(6).batch(2).map(lambda x: (x,)), "structure"),
    ],
)
def test_counts_shapes_dtypes_and_structure(other, difference):
    result = data.compare(Dataset.range(6).batch(2), other)
    assert not result.same_shapes
    assert difference in result.difference


def test_the_first_difference_is_the_one_shown():
    assert "batch 1: element at [1] is 4 against 9" in str(
        data.compare(of([1, 2], [3, 4], [5, 6]), of([1, 2], [3, 9], [0, 0]))
    )


def test_a_multiset_counts_repeats():
    assert data.compare(of(1, 2, 2), of(2, 1, 2), ordered=False)
    assert not data.compare(of(1, 2, 2), of(2, 1, 2))
    assert not data.compare(of(1, 2, 2), of(2, 1, 1), ordered=False)


def test_exact_means_bits_and_a_tolerance_is_for_floats():
    assert data.compare(of(np.nan), of(np.nan))
    assert not data.compare(of(0.0), of(-0.0))
    assert data.compare(of(1.0, np.nan, np.inf), of(1.001, np.nan, np.inf), tolerance=0.01)
    assert not data.compare(of(1.0), of(1.1), tolerance=0.01)
    assert not data.compare(of(1), of(2), tolerance=5)


def test_a_multiset_within_a_tolerance_finds_a_pairing_that_greedy_matching_would_miss():
    assert data.compare(of(1.0, 0.0), of(0.5, 1.5), ordered=False, tolerance=0.6)
    assert not data.compare(of(0.1, 0.0), of(0.5, 1.5), ordered=False, tolerance=0.6)


def test_later_epochs_are_compared():
    fresh, fixed = (Dataset.range(9).shuffle(9, seed=1) for _ in range(2))
    assert data.compare(fresh, fixed.cache(), epochs=2).difference.startswith("epoch 1")


def test_endless_data_needs_a_limit():
    endless = Dataset.range(3).repeat().filter(lambda x: x > 0)
    assert data.compare(endless, endless, batches=7).batches == (7, 7)
    assert data.benchmark(endless, stages=False).batches == 100
    for call in (lambda: data.compare(endless, endless), lambda: data.benchmark(endless, epochs=1)):
        with pytest.raises(StepsightError, match="endless"):
            call()


def test_a_benchmark_counts_and_finds_the_slow_stage():
    def slow(x):
        time.sleep(0.02)
        return x

    ds = Dataset.range(20).filter(lambda x: x % 2 == 0).map(calling(slow)).cache().batch(4)
    result = data.benchmark(ds, epochs=3)
    assert (result.batches, result.examples, len(result.epoch_seconds)) == (9, 30, 3)
    assert result.shapes == {"int64[4]": 6, "int64[2]": 3}
    assert result.first_epoch_seconds >= 0.2
    assert result.first_batch_seconds >= 0.08
    assert result.examples_per_second == 30 / result.seconds
    source, _, mapped, *_ = result.stages
    assert source.seconds_per_batch == pytest.approx(8 * source.seconds_per_row)
    assert (mapped.name, mapped.cached) == ("map `<lambda>`", True)
    assert mapped.seconds_per_batch == 4 * mapped.seconds_per_row >= 0.08
    assert "Later epochs" in str(result)


@pytest.mark.parametrize(
    ("ds", "message"),
    [(Dataset.range(0), "empty"), (Dataset.range(3).map(lambda x: 1 // (x - 1)), "failed at batch 1")],
)
def test_a_dataset_that_cannot_be_measured_says_why(ds, message):
    with pytest.raises(StepsightError, match=message):
        data.benchmark(ds)
