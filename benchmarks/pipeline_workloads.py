"""Pipelines to optimise, each as a beginner writes it and as TensorFlow's performance guide would have it.

Each function takes a folder for its files and a `Style`, and returns the dataset.
"""

import time
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tensorflow as tf

Dataset = tf.data.Dataset


@dataclass(frozen=True)
class Style:
    """The guide's recipe: AUTOTUNE everywhere, a cache before shuffling and randomness, a prefetch at the end."""

    tuned: bool

    @property
    def calls(self):
        return tf.data.AUTOTUNE if self.tuned else None

    def cache(self, ds):
        return ds.cache() if self.tuned else ds

    def finish(self, ds):
        return ds.prefetch(tf.data.AUTOTUNE) if self.tuned else ds


def written(folder: Path, name: str, count: int, contents):
    paths = [folder / f"{name}-{index:03d}" for index in range(count)]
    for index, path in enumerate(paths):
        if not path.exists():
            contents(path, np.random.default_rng(index))
    return [str(path) for path in paths]


def in_python(callback, dtype, shape):
    return lambda *row: tf.ensure_shape(tf.numpy_function(callback, row, dtype), shape)


def waiting_callback(folder, style):
    def look_up(row):
        time.sleep(0.002)
        return row * 0.5

    rows = np.random.default_rng(0).random((640, 3), np.float32)
    ds = Dataset.from_tensor_slices(rows).map(in_python(look_up, tf.float32, [3]), style.calls)
    return style.finish(style.cache(ds).shuffle(640, seed=1).batch(32))


def slow_storage(folder, style):
    def download(shard, index):
        time.sleep(0.01)
        return np.full(128, shard * index, np.float32)

    def read(shard):
        return Dataset.range(10).map(lambda index: in_python(download, tf.float32, [128])(shard, index))

    return style.finish(Dataset.range(20).interleave(read, cycle_length=8, num_parallel_calls=style.calls).batch(16))


def photos(folder):
    def draw(path, rng):
        picture = tf.image.resize(rng.uniform(20, 235, (6, 6, 3)), (360, 480)) + rng.uniform(-15, 15, (360, 480, 1))
        path.write_bytes(tf.io.encode_jpeg(tf.cast(picture, tf.uint8)).numpy())

    return Dataset.from_tensor_slices(written(folder, "photo", 256, draw))


def decode(path):
    return tf.image.resize(tf.io.decode_jpeg(tf.io.read_file(path), 3), (128, 128))


def augment(image):
    return tf.image.random_flip_left_right(tf.image.random_crop(image, (112, 112, 3)))


def decode_then_augment(folder, style):
    ds = style.cache(photos(folder).map(decode, style.calls)).shuffle(256, seed=1)
    return style.finish(ds.map(augment, style.calls).batch(32))


def decode_and_augment_in_one(folder, style):
    ds = photos(folder).shuffle(256, seed=1).map(lambda path: augment(decode(path)), style.calls)
    return style.finish(ds.batch(32))


def tf_examples(folder, style):
    def fill(path, rng):
        with tf.io.TFRecordWriter(str(path)) as writer:
            for values in rng.random((3000, 24)):
                feature = {"x": tf.train.Feature(float_list=tf.train.FloatList(value=values))}
                writer.write(tf.train.Example(features=tf.train.Features(feature=feature)).SerializeToString())

    def parse(record):
        return tf.io.parse_single_example(record, {"x": tf.io.FixedLenFeature([24], tf.float32)})["x"] - 0.5

    ds = Dataset.from_tensor_slices(written(folder, "examples", 6, fill))
    ds = ds.interleave(tf.data.TFRecordDataset, cycle_length=3, num_parallel_calls=style.calls)
    return style.finish(style.cache(ds.map(parse, style.calls)).shuffle(2000, seed=1).batch(128))


def csv_lines(folder, style):
    files = written(folder, "table", 1, lambda path, rng: np.savetxt(path, rng.random((15_000, 10)), "%.4f", ","))
    ds = tf.data.TextLineDataset(files).map(lambda line: tf.stack(tf.io.decode_csv(line, [0.0] * 10)), style.calls)
    return style.finish(style.cache(ds).shuffle(2000, seed=1).batch(128))


def tokenising(folder, style):
    def compose(path, rng):
        path.write_text("\n".join(" ".join(map(str, rng.integers(0, 5000, n))) for n in rng.integers(4, 50, 8000)))

    words = tf.lookup.KeyValueTensorInitializer([str(n) for n in range(4000)], np.arange(1, 4001))
    table = tf.lookup.StaticHashTable(words, 0)
    ds = tf.data.TextLineDataset(written(folder, "text", 1, compose))
    ds = ds.map(lambda line: table.lookup(tf.strings.split(line)), style.calls)
    return style.finish(style.cache(ds).shuffle(2000, seed=1).padded_batch(64))


def busy_python(folder, style):
    def digest(seed):
        return np.int64(sum(zlib.crc32(bytes([seed % 256, n % 256])) for n in range(6000)))

    ds = Dataset.range(300).map(in_python(lambda seed: digest(int(seed)), tf.int64, []), style.calls)
    return style.finish(style.cache(ds).shuffle(300, seed=1).batch(32))


def python_generator(folder, style):
    def rows():
        yield from np.random.default_rng(0).random((4000, 32), np.float32)

    ds = Dataset.from_generator(rows, output_signature=tf.TensorSpec([32], tf.float32))
    return style.finish(style.cache(ds.map(lambda x: x * 2, style.calls)).shuffle(500, seed=1).batch(64))


def already_tuned(folder, style):
    return (
        photos(folder).map(decode, tf.data.AUTOTUNE).cache().shuffle(256, seed=1).batch(32).prefetch(tf.data.AUTOTUNE)
    )


EPOCHS = {
    waiting_callback: 2,
    slow_storage: 1,
    decode_then_augment: 4,
    decode_and_augment_in_one: 4,
    tf_examples: 3,
    csv_lines: 3,
    tokenising: 3,
    busy_python: 2,
    python_generator: 3,
    already_tuned: 10,
}
RANDOM = (decode_then_augment, decode_and_augment_in_one)
