"""Every transformation that Stepsight claims to know is read and built again by this TensorFlow, unchanged."""

import numpy as np
import pytest
import tensorflow as tf
from data.helpers import Dataset, epochs

from stepsight.tfgraph.building import build
from stepsight.tfgraph.layouts import LAYOUTS
from stepsight.tfgraph.reading import read


def numbers():
    return Dataset.range(1, 12)


def examples():
    feature = {"n": tf.train.Feature(int64_list=tf.train.Int64List(value=[1, 2]))}
    return Dataset.from_tensors([tf.train.Example(features=tf.train.Features(feature=feature)).SerializeToString()])


BUILDERS = {
    "Map": lambda: numbers().map(lambda x: {"a": tf.ragged.range([x])}, name="named"),
    "ParallelMap": lambda: numbers().map(lambda x: x * 2, 2),
    "FlatMap": lambda: numbers().flat_map(Dataset.range),
    "Interleave": lambda: numbers().interleave(Dataset.range, 3, 2),
    "ParallelInterleave": lambda: numbers().interleave(Dataset.range, 3, 2, 2),
    "LegacyInterleave": lambda: tf.data.TextLineDataset([__file__] * 2, num_parallel_reads=2).take(9),
    "Filter": lambda: numbers().filter(lambda x: x > 3),
    "TakeWhile": lambda: numbers().take_while(lambda x: x < 5),
    "Scan": lambda: numbers().scan(np.int64(3), lambda total, x: (total + x, total)),
    "GroupByWindow": lambda: numbers().map(tf.range).bucket_by_sequence_length(tf.size, [5], [2, 3]),
    "Batch": lambda: numbers().map(tf.range).ragged_batch(4, drop_remainder=True),
    "ParallelBatch": lambda: numbers().batch(4, num_parallel_calls=2),
    "PaddedBatch": lambda: numbers().map(lambda x: {"a": tf.range(x), "b": x}).padded_batch(3, None, np.int64(-1)),
    "SparseBatch": lambda: numbers().map(tf.range).sparse_batch(3, [12]),
    "Unbatch": lambda: numbers().batch(4).unbatch(),
    "Window": lambda: numbers().window(3, 2, 2, True).flat_map(lambda window: window.batch(3)),
    "Shuffle": lambda: numbers().shuffle(5, seed=1),
    "Cache": lambda: numbers().shuffle(5, seed=1).cache(),
    "Prefetch": lambda: numbers().prefetch(2).prefetch(tf.data.AUTOTUNE),
    "Repeat": lambda: numbers().repeat(2),
    "Take": lambda: numbers().take(2),
    "Skip": lambda: numbers().skip(2),
    "Shard": lambda: numbers().shard(3, 1),
    "Unique": lambda: numbers().repeat(2).unique(),
    "IgnoreErrors": lambda: numbers().map(lambda x: 9 // (x - 2)).ignore_errors(),
    "AssertCardinality": lambda: numbers().filter(lambda x: x > 9).apply(tf.data.experimental.assert_cardinality(2)),
    "ParseExample": lambda: examples().apply(
        tf.data.experimental.parse_example_dataset({"n": tf.io.VarLenFeature(tf.int64)})
    ),
    "Zip": lambda: Dataset.zip({"b": numbers().enumerate(), "a": Dataset.random(1, rerandomize_each_iteration=True)}),
    "Concatenate": lambda: numbers().concatenate(numbers().skip(9)),
    "Choose": lambda: Dataset.sample_from_datasets([numbers(), numbers().skip(5)], seed=1),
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


def test_a_saved_dataset_is_read_as_a_source_of_files(tmp_path):
    numbers().save(str(tmp_path))
    (source,) = (stage for stage in read(Dataset.load(str(tmp_path))).walk() if not stage.inputs)
    assert (source.kind, source.settings["paths"].numpy().tolist()) == ("Files", [bytes(tmp_path)])
