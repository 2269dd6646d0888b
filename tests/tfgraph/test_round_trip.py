"""Every transformation that Stepsight claims to know is read and built again by this TensorFlow, unchanged."""

import numpy as np
import pytest
import tensorflow as tf
from data.helpers import Dataset, epochs

from stepsight.tfgraph.building import build
from stepsight.tfgraph.layouts import LAYOUTS
from stepsight.tfgraph.reading import read


def elements():
    return Dataset.range(1, 12)


def examples():
    feature = {"n": tf.train.Feature(int64_list=tf.train.Int64List(value=[1, 2]))}
    return Dataset.from_tensors([tf.train.Example(features=tf.train.Features(feature=feature)).SerializeToString()])


BUILDERS = {
    "Map": lambda: elements().map(lambda x: {"a": tf.ragged.range([x])}, name="named"),
    "ParallelMap": lambda: elements().map(lambda x: x * 2, 2),
    "FlatMap": lambda: elements().flat_map(Dataset.range),
    "Interleave": lambda: elements().interleave(Dataset.range, 3, 2),
    "ParallelInterleave": lambda: elements().interleave(Dataset.range, 3, 2, 2),
    "LegacyInterleave": lambda: tf.data.TextLineDataset([__file__] * 2, num_parallel_reads=2).take(9),
    "Filter": lambda: elements().filter(lambda x: x > 3),
    "TakeWhile": lambda: elements().take_while(lambda x: x < 5),
    "Scan": lambda: elements().scan(np.int64(3), lambda total, x: (total + x, total)),
    "GroupByWindow": lambda: elements().map(tf.range).bucket_by_sequence_length(tf.size, [5], [2, 3]),
    "Batch": lambda: elements().map(tf.range).ragged_batch(4, drop_remainder=True),
    "ParallelBatch": lambda: elements().batch(4, num_parallel_calls=2),
    "PaddedBatch": lambda: elements().map(lambda x: {"a": tf.range(x), "b": x}).padded_batch(3, None, np.int64(-1)),
    "SparseBatch": lambda: elements().map(tf.range).sparse_batch(3, [12]),
    "Unbatch": lambda: elements().batch(4).unbatch(),
    "Window": lambda: elements().window(3, 2, 2, True).flat_map(lambda window: window.batch(3)),
    "Shuffle": lambda: elements().shuffle(5, seed=1),
    "Cache": lambda: elements().shuffle(5, seed=1).cache(),
    "Prefetch": lambda: elements().prefetch(2).prefetch(tf.data.AUTOTUNE),
    "Repeat": lambda: elements().repeat(2),
    "Take": lambda: elements().take(2),
    "Skip": lambda: elements().skip(2),
    "Shard": lambda: elements().shard(3, 1),
    "Unique": lambda: elements().repeat(2).unique(),
    "IgnoreErrors": lambda: elements().map(lambda x: 9 // (x - 2)).ignore_errors(),
    "AssertCardinality": lambda: elements().filter(lambda x: x > 9).apply(tf.data.experimental.assert_cardinality(2)),
    "ParseExample": lambda: examples().apply(
        tf.data.experimental.parse_example_dataset({"n": tf.io.VarLenFeature(tf.int64)})
    ),
    "Zip": lambda: Dataset.zip({"b": elements().enumerate(), "a": Dataset.random(1, rerandomize_each_iteration=True)}),
    "Concatenate": lambda: elements().concatenate(elements().skip(9)),
    "Choose": lambda: Dataset.sample_from_datasets([elements(), elements().skip(5)], seed=1),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_rebuilt_dataset_is_a_fresh_original(layout):
    original = BUILDERS[layout]()
    root = read(original)
    assert layout in {stage.layout for stage in root.walk()}
    assert [stage.settings["why"] for stage in root.walk() if stage.kind == "Unknown"] == []
    rebuilt = build(read(build(root)))
    assert rebuilt is not original
    assert (rebuilt.element_spec, int(rebuilt.cardinality())) == (original.element_spec, int(original.cardinality()))
    assert epochs(rebuilt, 2) == epochs(original, 2)
