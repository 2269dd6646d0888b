"""The code that a plan prints runs without Stepsight, and yields the same data."""

import runpy
import time

import numpy as np
import pytest
import tensorflow as tf
from data.helpers import Dataset, as_written, epochs

from stepsight import data

ELEMENTS = np.arange(60, dtype=np.float32).reshape(20, 3)


@data.pure
def wait(x):
    time.sleep(0.001)
    return x


def fetch(x):
    return tf.ensure_shape(tf.numpy_function(wait, [x], x.dtype), x.shape)


def load(x):
    image = tf.squeeze(tf.exp(x / 60)[None, :, None, None] * tf.ones([1, 3, 2, 1]), axis=0)
    return {"image": tf.image.random_flip_up_down(image, seed=3), "x": x}


def shard(k):
    return Dataset.range(k).map(fetch)


def chunked():
    return Dataset.from_tensor_slices(ELEMENTS).shuffle(9, seed=1).map(fetch).repeat(2).batch(4, drop_remainder=True)


def vectorised():
    ds = (
        Dataset.from_tensor_slices((ELEMENTS, ELEMENTS[:, 0]))
        .map(lambda x, y: (x * 2, y))
        .map(lambda x, y: {"z": x - y})
    )
    return as_written(ds.skip(1).shuffle(9, seed=1))


def split():
    return Dataset.from_tensor_slices(ELEMENTS).map(load).batch(3)


def interleaved():
    return Dataset.range(6).interleave(shard).filter(lambda x: x != 1).enumerate(5).padded_batch(4)


def joined():
    both = Dataset.range(9).map(fetch)
    return Dataset.zip({"a": both, "b": both.concatenate(Dataset.range(2)).skip(1)}).batch(2)


def from_files():
    files = Dataset.list_files(__file__, seed=1)
    return files.interleave(tf.data.TextLineDataset).map(tf.strings.split).ragged_batch(16)


def shuffled_into_ragged_batches():
    return Dataset.range(9).map(tf.range).shuffle(9, seed=1).ragged_batch(4)


def made_in_a_loop():
    return Dataset.zip(tuple(Dataset.range(9).map(lambda x: x * k) for k in (2, 3)))  # noqa: B023


def resampled():
    ds = Dataset.range(40).map(lambda x: tf.cast(x % 4 == 0, tf.int32))
    return ds.rejection_resample(lambda y: y, [0.4, 0.6], initial_dist=[0.6, 0.4], seed=1).batch(4)


def from_a_csv_helper():
    ds = tf.data.experimental.make_csv_dataset("elements.csv", 2, num_epochs=1, shuffle_seed=1)
    return ds.map(lambda element: element["a"] * element["b"])


@pytest.mark.parametrize(
    "build",
    [chunked, vectorised, split, interleaved, joined, from_files, shuffled_into_ragged_batches, made_in_a_loop,
     resampled, from_a_csv_helper],
)  # fmt: skip
@pytest.mark.usefixtures("autograph")
def test_pasted_code_yields_the_same(build, eager, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "elements.csv").write_text("a,b\n1,2\n3,4\n5,6\n")
    plan = data.plan(build())
    assert plan.changes
    assert plan.code.splitlines()[-1] in str(plan)
    names = {name: value for name, value in globals().items() if name != "data"}
    exec(plan.code, names)
    assert epochs(names["ds"]) == epochs(build()), plan.code


@pytest.mark.parametrize("label_mode", ["int", "categorical", None])
def test_pasted_code_lists_a_keras_loaders_files_again(label_mode, tmp_path, eager):
    keras = pytest.importorskip("keras")
    for number in range(12):
        (folder := tmp_path / "abc"[number % 3]).mkdir(exist_ok=True)
        (folder / f"{number}.png").write_bytes(tf.io.encode_png(np.full((4, 4, 3), number, np.uint8)).numpy())
    options = {"label_mode": label_mode, "image_size": (2, 2), "batch_size": 4, "validation_split": 0.25, "seed": 1}

    def build():
        return keras.utils.image_dataset_from_directory(tmp_path, subset="training", **options)

    plan = data.plan(build())
    assert "map in `image_dataset_from_directory`" in str(plan)
    names = {"tf": tf, "keras": keras, "tmp_path": tmp_path, "options": options}
    exec(plan.code, names)
    assert epochs(names["ds"]) == epochs(build()), plan.code


SCRIPT = """
import keras, numpy as np, pathlib
import tensorflow as tf
from stepsight import data

def scaled(x, y):
    return x / 255, y

def from_a_helper(count):
    elements = np.arange(count)
    offset = count + 1
    return tf.data.Dataset.from_tensor_slices(elements).map(lambda x: x * 2 + offset)

@data.pure
def look_up(x):
    return np.float32([x, 1])

def augmented(x):
    return tf.ensure_shape(tf.numpy_function(look_up, [x], tf.float32), [2]) + tf.random.normal([2], seed=1)

def build():
{}
    return ds
"""
LOADED = 'keras.utils.image_dataset_from_directory("images", image_size=(2, 2), batch_size=4, seed=1, verbose=False'
BOTH = f'train, valid = {LOADED}, validation_split=0.25, subset="both")'


@pytest.mark.parametrize(
    "lines",
    [
        [BOTH, "ds = train.map(scaled)"],
        [BOTH, "ds = valid.map(scaled)"],
        [f"ds = {LOADED}, labels=list(range(12)))"],
        [f"ds = {LOADED}, label_mode='categorical')", "ds = ds.map(scaled)"],
        ['_, ds = keras.utils.text_dataset_from_directory("texts", seed=1, validation_split=0.25, subset="both")'],
        ["ds = keras.utils.timeseries_dataset_from_array(np.arange(30.0), np.arange(30), 4)", "ds = ds.map(scaled)"],
        ["ds = from_a_helper(9).concatenate(from_a_helper(5)).batch(2)"],
        ["ds = tf.data.Dataset.zip(tuple(tf.data.Dataset.from_tensor_slices(c) for c in ([1], [3]))).map(scaled)"],
        ["elements = tf.data.Dataset.range(40).batch(8).rebatch(4)", "ds = elements.map(lambda x: x * 2)"],
        ["ds = tf.data.Dataset.range(9).map(augmented).batch(3)"],
    ],
    ids=["both-train", "both-valid", "own-labels", "nested", "texts", "series", "helper", "loop", "unknown", "split"],
)
def test_pasted_code_needs_no_name_that_the_script_lacks(lines, tmp_path, eager, monkeypatch):
    pytest.importorskip("keras")
    monkeypatch.chdir(tmp_path)
    for number in range(12):
        folder = f"{'abc'[number % 3]}{'/deeper' * (number % 2)}"
        tf.io.write_file(f"images/{folder}/{number}.png", tf.io.encode_png(np.full((4, 4, 3), number, np.uint8)))
        tf.io.write_file(f"texts/{folder}/{number}.txt", f"word {number}")
    (script := tmp_path / "train.py").write_text(SCRIPT.format("\n".join(f"    {line}" for line in lines)))
    names = runpy.run_path(str(script))
    build = names["build"]
    plan = data.plan(build())
    assert plan.changes
    exec(plan.code, names)
    assert epochs(names["ds"]) == epochs(build()), plan.code


def test_a_plan_that_cannot_be_written_out_says_so(eager):
    def helper(elements):
        return Dataset.from_tensor_slices(elements)

    plan = data.plan(Dataset.zip(helper(np.arange(999)), helper(np.ones(999))).map(lambda x, y: x * 2))
    assert plan.changes
    assert plan.code.startswith("# Plain tf.data cannot be written for this plan, because of from_tensor_slices")
    assert "\n" not in plan.code
