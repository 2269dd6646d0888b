"""Random pipelines. The same seed builds the same pipeline again, with state of its own."""

import random
import time

import numpy as np
import tensorflow as tf
from data.helpers import Dataset, as_written, frozen, table_of

from stepsight import data

ROW = {"id": tf.TensorSpec([], tf.int64), "x": tf.TensorSpec([3], tf.float32)}


class Pipeline:
    """Rows are dicts like ROW until the last steps, so that any step can follow any other."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.variable = tf.Variable(0, dtype=tf.int64)
        self.steps = []
        self.is_endless = self.depends_on_read_ahead = False
        tf.random.set_seed(seed if self.rng.random() < 0.3 else None)
        dataset = self.ending(self.chain(depth=0))
        self.dataset = as_written(dataset) if self.depends_on_read_ahead else dataset

    def read(self):
        """Three epochs, with the variable changing between rows as a training loop's would."""
        passes = []
        for _ in range(3):
            passes.append([])
            for element in self.dataset.take(25) if self.is_endless else self.dataset:
                passes[-1].append(frozen(element))
                self.variable.assign_add(1)
        return passes

    def chain(self, depth):
        dataset = self.pick([self.slices, self.counting, self.generated, self.interleaved])()
        plain = [self.arithmetic, self.arithmetic, self.pure_python, self.pure_python, self.looked_up, self.smooth]
        ordering = [self.shuffled, self.shuffled, self.shuffled, self.repeated, self.taken, self.skipped, self.filtered]
        rare = [self.seeded_noise, self.decode_and_augment, self.stateful_python, self.reads_variable, self.cached]
        rare += [self.rebatched, self.failing, self.scanned, self.sharded, self.expanded, self.swapped, self.writing]
        joining = [self.zipped, self.concatenated, self.zipped_with_itself, self.sampled] if depth < 2 else []
        for _ in range(self.rng.randint(1, 6 - 2 * depth)):
            step = self.pick(self.rng.choices([plain, ordering, rare, joining or plain], [4, 4, 3, 1])[0])
            dataset = step(dataset, depth) if step in joining else step(dataset)
        return dataset

    def pick(self, steps):
        step = self.rng.choice(steps)
        self.steps.append(step.__name__)
        return step

    def ending(self, dataset):
        if self.rng.random() < 0.2:
            self.is_endless = self.depends_on_read_ahead = True
            dataset = self.rng.choice([self.pure_python, self.arithmetic, lambda same: same])(dataset.repeat())
        size, drop = self.rng.choice([1, 3, 8, 16]), self.rng.random() < 0.3
        endings = {
            "rows": lambda: dataset,
            "batch": lambda: dataset.batch(size, drop),
            "nested": lambda: dataset.map(lambda r: ((r["x"], {"a": r["id"]}), tf.as_string(r["id"]))).batch(
                size, drop
            ),
            "padded": lambda: dataset.map(lambda r: tf.range(r["id"] % 5)).padded_batch(size),
            "ragged": lambda: dataset.map(lambda r: tf.RaggedTensor.from_row_lengths(r["x"], [1, 2])).batch(size),
            "sparse": lambda: dataset.map(lambda r: tf.sparse.from_dense(r["x"])).batch(size),
            "batch, map": lambda: dataset.batch(size, drop).map(lambda r: r["x"] - tf.reduce_mean(r["x"])),
        }
        self.steps.append(self.rng.choice(list(endings)))
        return endings[self.steps[-1]]()

    # Sources

    def rows(self):
        count = self.rng.choice([1, 7, 20, 45])
        return {"id": np.arange(count), "x": np.random.default_rng(count).normal(size=(count, 3)).astype(np.float32)}

    def slices(self):
        return Dataset.from_tensor_slices(self.rows())

    def counting(self):
        return Dataset.range(self.rng.randint(1, 40)).map(lambda i: {"id": i, "x": tf.cast([i, i + 1, -i], tf.float32)})

    def generated(self):
        rows = self.rows()

        @data.pure
        def generate():
            for id_, x in zip(rows["id"], rows["x"], strict=True):
                yield {"id": id_, "x": x}

        return Dataset.from_generator(generate, output_signature=ROW)

    def interleaved(self):
        @data.pure
        def fetch(i):
            time.sleep(0.0002)
            return np.float32([i, 2, 3])

        def shard(k):
            load = lambda i: {"id": i, "x": tf.ensure_shape(tf.numpy_function(fetch, [i], tf.float32), [3])}  # noqa: E731
            return Dataset.range(10 * k, 10 * k + (k + 1) % 4).map(load)

        cycle, block = self.rng.choice([None, 1, 2, 3]), self.rng.choice([None, 2])
        return Dataset.range(self.rng.randint(1, 9)).interleave(shard, cycle, block)

    # Steps

    def arithmetic(self, dataset):
        k = self.rng.uniform(1, 9)
        return dataset.map(lambda r: {"id": r["id"] * 3 % 101, "x": (r["x"] + k) / k * 0.7})

    def smooth(self, dataset):
        return dataset.map(lambda r: {**r, "x": tf.sigmoid(r["x"]) - tf.reduce_sum(r["x"])})

    def swapped(self, dataset):
        return dataset.map(lambda r: r)

    def python(self, dataset, callback):
        def call(row):
            return {**row, "x": tf.ensure_shape(tf.numpy_function(callback, [row["x"]], tf.float32), [3])}

        return dataset.map(call)

    def pure_python(self, dataset):
        return self.python(dataset, data.pure(lambda x: np.tanh(x)))

    def writing(self, dataset):
        def add_one(x):
            x += 1
            return x

        if any(step in self.steps for step in ("cached", "zipped_with_itself")):
            return dataset
        fresh = dataset.map(lambda r: {**r, "x": r["x"] * 2})
        return self.python(fresh, self.rng.choice([data.pure, lambda same: same])(add_one))

    def stateful_python(self, dataset):
        calls = []

        def count(x):
            calls.append(None)
            return x + np.float32(len(calls))

        self.depends_on_read_ahead = True
        return self.python(dataset, count)

    def reads_variable(self, dataset):
        self.depends_on_read_ahead = True
        return dataset.map(lambda r: {**r, "id": r["id"] + self.variable})

    def looked_up(self, dataset):
        table = table_of({str(i): i * i for i in range(0, 50, 2)}, default=7)
        return dataset.map(lambda r: {**r, "id": table.lookup(tf.as_string(r["id"]))})

    def seeded_noise(self, dataset):
        seed, self.depends_on_read_ahead = self.rng.randint(1, 99), True
        return dataset.map(lambda r: {**r, "x": r["x"] + tf.random.normal([3], seed=seed)})

    def decode_and_augment(self, dataset):
        seed, self.depends_on_read_ahead = self.rng.randint(1, 99), True

        def load(row):
            x = tf.tanh(row["x"]) * 3.3
            return {**row, "x": tf.cond(tf.random.uniform([], seed=seed) < 0.5, lambda: x[::-1], lambda: x) * 1.7}

        return dataset.map(load)

    def shuffled(self, dataset):
        reshuffle = self.rng.random() < 0.75
        return dataset.shuffle(self.rng.choice([2, 10, 100]), self.rng.randint(1, 99), reshuffle)

    def repeated(self, dataset):
        self.depends_on_read_ahead |= self.rng.random() < 0.5
        return dataset.repeat(self.rng.choice([1, 2, 2]))

    def stopping(self):
        self.depends_on_read_ahead |= any(step in self.steps for step in ("repeated", "concatenated"))

    def taken(self, dataset):
        self.stopping()
        return dataset.take(self.rng.choice([-1, 5, 20, 30]))

    def skipped(self, dataset):
        return dataset.skip(self.rng.choice([0, 1, 4]))

    def sharded(self, dataset):
        return dataset.shard(2, 0)

    def filtered(self, dataset):
        return dataset.filter(lambda r: r["id"] % 3 != 1)

    def cached(self, dataset):
        return dataset.cache()

    def rebatched(self, dataset):
        return dataset.batch(4).unbatch()

    def expanded(self, dataset):
        return dataset.flat_map(lambda r: Dataset.from_tensors(r).repeat(r["id"] % 3))

    def scanned(self, dataset):
        return dataset.scan(np.int64(0), lambda total, r: (total + r["id"], {**r, "id": total % 50}))

    def failing(self, dataset):
        checked = dataset.map(lambda r: {**r, "id": 100 // (r["id"] % 5)})
        return self.rng.choice([lambda: checked.ignore_errors(), lambda: checked.batch(3).ignore_errors().unbatch()])()

    def merged(self, a, b):
        self.stopping()
        return Dataset.zip((a, {"b": b})).map(lambda p, q: {"id": p["id"] + q["b"]["id"], "x": p["x"] - q["b"]["x"]})

    def zipped(self, dataset, depth):
        return self.merged(dataset, self.chain(depth + 1))

    def zipped_with_itself(self, dataset, depth):
        self.depends_on_read_ahead = True
        return self.merged(self.pure_python(dataset), self.arithmetic(dataset))

    def concatenated(self, dataset, depth):
        return dataset.concatenate(self.chain(depth + 1))

    def sampled(self, dataset, depth):
        other = self.chain(depth + 1)
        self.stopping()
        return Dataset.sample_from_datasets([dataset, other], seed=5, stop_on_empty_dataset=self.rng.random() < 0.5)
