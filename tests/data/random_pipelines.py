"""Random pipelines. The same seed builds the same pipeline again, with state of its own."""

import random
import time

import numpy as np
import tensorflow as tf
from data.helpers import Dataset, as_written, table_of

from stepsight import data

# fmt: off
DTYPES = [tf.bool, tf.int8, tf.int16, tf.int32, tf.int32, tf.int32, tf.int64, tf.uint8, tf.uint16, tf.uint32, tf.uint64,
          tf.float16, tf.bfloat16, tf.float32, tf.float64, tf.complex64, tf.complex128, tf.string]
# fmt: on


class Pipeline:
    """Elements are dicts until the last steps, so that any step can follow any other: an id, three floats, and a
    payload.

    Some originals depend on timing themselves, through TensorFlow's own read-ahead. Those are built without it.
    """

    def __init__(self, seed, folder, *, has_bad_elements=False, is_stopped=False, files_only=False, with_state=True):
        self.rng = random.Random(seed)
        self.folder, self.has_bad_elements, self.is_stopped = folder, has_bad_elements, is_stopped
        self.files_only, self.with_state = files_only, with_state
        self.dtype, self.is_uneven = self.rng.choice(DTYPES), self.rng.random() < 0.25
        self.variable = tf.Variable(0, dtype=tf.int64)
        self.steps, self.files = [], {}
        self.is_endless = self.depends_on_read_ahead = False
        tf.random.set_seed(seed if self.rng.random() < 0.3 else None)
        dataset = self.ending(self.chain(depth=0))
        if is_stopped:
            self.stopping()
        self.dataset = as_written(dataset) if self.depends_on_read_ahead else dataset

    def chain(self, depth):
        in_files = [self.records, self.lines]
        anywhere = [self.slices, self.slices, self.counting, self.generated, self.interleaved, self.listed, *in_files]
        dataset = self.pick(in_files if self.files_only else anywhere)()
        plain = [self.arithmetic, self.arithmetic, self.pure_python, self.looked_up, self.smooth, self.tokenised]
        ordering = [self.shuffled, self.shuffled, self.shuffled, self.repeated, self.taken, self.skipped, self.filtered]
        rare = [self.cached, self.rebatched, self.ignoring, self.scanned, self.sharded, self.expanded, self.swapped]
        rare += [self.cached_in_a_file, self.prefetched, self.parallel]
        if self.with_state:
            rare += [self.seeded_noise, self.stateful_python, self.reads_variable, self.writing]
            plain += [self.decode_and_augment]
        joining = [self.zipped, self.concatenated, self.zipped_with_itself, self.sampled] if depth < 1 else []
        steps = [
            self.rng.choice(self.rng.choices([plain, ordering, rare, joining or plain], [5, 4, 3, 0.7])[0])
            for _ in range(self.rng.randint(1, 4 - 2 * depth))
        ]
        if not depth and self.rng.random() < 0.12:
            steps = [self.arithmetic, self.shuffled]
        if self.has_bad_elements and not depth:
            steps.insert(self.rng.randint(0, len(steps)), self.rng.choice([self.failing, self.failing_python]))
        for step in steps:
            self.steps.append(step.__name__)
            dataset = step(dataset, depth) if step in joining else step(dataset)
        return dataset

    def pick(self, steps):
        step = self.rng.choice(steps)
        self.steps.append(step.__name__)
        return step

    def ending(self, dataset):
        if self.rng.random() < 0.12:
            self.is_endless = self.depends_on_read_ahead = True
            self.steps.append("endless")
            dataset = self.shuffled(dataset) if self.rng.random() < 0.5 else dataset
            dataset = self.rng.choice([self.pure_python, self.arithmetic, lambda same: same])(dataset.repeat())
        size, drop = self.rng.choice([1, 3, 8, 8, 16]), self.rng.random() < 0.3
        even = dataset.map(lambda r: {**r, "v": r["v"][:1]}) if self.is_uneven else dataset
        endings = {
            "elements": lambda: dataset,
            "batch": lambda: even.batch(size, drop),
            "batch, prefetch": lambda: even.batch(size, drop).prefetch(0 if self.depends_on_read_ahead else 2),
            "nested": lambda: even.map(lambda r: ((r["x"], {"a": r["v"]}), tf.as_string(r["id"]))).batch(size, drop),
            "padded": lambda: dataset.map(lambda r: tf.range(r["id"] % 5)).padded_batch(size),
            "ragged": lambda: dataset.map(lambda r: tf.RaggedTensor.from_row_lengths(r["x"], [1, 2])).batch(size),
            "sparse": lambda: dataset.map(lambda r: tf.sparse.from_dense(r["x"])).batch(size),
            "batch, map": lambda: even.batch(size, drop).map(lambda r: (r["x"] - tf.reduce_mean(r["x"]), r["v"])),
        }
        self.steps.append(self.rng.choice([*endings, "batch", "batch"]))
        self.is_batched = self.steps[-1] != "elements"
        return endings[self.steps[-1]]()

    # Sources

    def count(self):
        return self.rng.choice([1, 7, 14, 20, 20, 300 if self.rng.random() < 0.1 else 45])

    def element(self, number, x=None):
        """An uneven payload is up to 400 times as long in later elements as in the first."""
        payload = tf.range(number, number + (1 + number % 3 + number // 18 % 2 * 400 if self.is_uneven else 2)) % 100
        payload = tf.as_string(payload) if self.dtype == tf.string else tf.cast(payload, self.dtype)
        x = tf.cast([number, number + 1, -number], tf.float32) / 7 if x is None else x
        return {"id": number, "x": x, "v": tf.ensure_shape(payload, [None if self.is_uneven else 2])}

    def columns(self):
        count = self.count()
        numbers = np.arange(2 * count).reshape(count, 2) % 100
        payload = tf.as_string(numbers) if self.dtype == tf.string else tf.cast(numbers, self.dtype)
        x = np.random.default_rng(count).normal(size=(count, 3)).astype(np.float32)
        return {"id": np.arange(count), "x": x, "v": payload.numpy()}

    def widened(self, dataset):
        return dataset.map(lambda r: self.element(r["id"], r["x"])) if self.is_uneven else dataset

    def slices(self):
        return self.widened(Dataset.from_tensor_slices(self.columns()))

    def counting(self):
        return Dataset.range(self.count()).map(self.element)

    def generated(self):
        columns, bad = self.columns(), self.rng.randint(0, 400) if self.has_bad_elements else None

        @data.pure
        def generate():
            for id_, x in zip(columns["id"], columns["x"], strict=True):
                yield id_, x[:2] if id_ == bad else x

        signature = tf.TensorSpec([], tf.int64), tf.TensorSpec([3], tf.float32)
        return Dataset.from_generator(generate, output_signature=signature).map(self.element)

    def interleaved(self):
        bad = self.rng.choice([-1, 21, 50]) if self.has_bad_elements else -1

        @data.pure
        def fetch(i):
            time.sleep(0.0001)
            return np.float32([i, 2, 3 // int(i != bad)])

        def shard(k):
            load = lambda i: (i, tf.ensure_shape(tf.numpy_function(fetch, [i], tf.float32), [3]))  # noqa: E731
            return Dataset.range(10 * k, 10 * k + (k + 1) % 4).map(load)

        return self.mixed(Dataset.range(self.rng.randint(1, 9)), shard).map(self.element)

    def mixed(self, inputs, opener):
        inputs = self.shuffled(inputs) if self.rng.random() < 0.3 else inputs
        if self.rng.random() < 0.3:
            return inputs.flat_map(opener)
        return inputs.interleave(opener, self.rng.choice([None, 1, 2, 3]), self.rng.choice([None, 2]))

    def written(self, count, write):
        """Files that `change_files` writes again, with other numbers."""
        paths = [str(self.folder / f"{len(self.files)}-{number}") for number in range(count)]
        self.files |= {path: (write, number) for number, path in enumerate(paths)}
        for path in paths:
            write(path, self.files[path][1], 0)
        return paths

    def change_files(self):
        for path, (write, number) in list(self.files.items())[::2]:
            write(path, number, 1)

    def records(self):
        lengths, is_cut = [self.count() // 2 for _ in range(4)], self.has_bad_elements and self.rng.random() < 0.5

        def write(path, number, version):
            with tf.io.TFRecordWriter(path) as writer:
                for i in range(lengths[number] + 1):
                    writer.write(str(number + 4 * i + version))
            with open(path, "ab") as file:  # noqa: PTH123
                file.write(b"damaged" * 3 * (is_cut and number == 1))

        paths = self.written(4, write)
        if self.rng.random() < 0.5:
            return self.parsed(tf.data.TFRecordDataset(paths))
        return self.parsed(self.mixed(Dataset.from_tensor_slices(paths), tf.data.TFRecordDataset))

    def lines(self):
        lengths = [self.count() // 2 + 1 for _ in range(2)]

        def write(path, number, version):
            tf.io.write_file(path, "".join(f"{number + 2 * i + version}\n" for i in range(lengths[number])))

        return self.parsed(tf.data.TextLineDataset(self.written(2, write)))

    def listed(self):
        paths = self.written(
            self.rng.choice([3, 12]), lambda path, n, version: tf.io.write_file(path, str(n + version))
        )
        names = Dataset.from_tensor_slices(paths)
        return self.parsed((self.shuffled(names) if self.rng.random() < 0.6 else names).map(tf.io.read_file))

    def parsed(self, texts):
        if self.rng.random() < 0.3:
            texts = self.shuffled(texts)
        if self.rng.random() < 0.5:
            return texts.map(lambda text: self.element(tf.strings.to_number(text, tf.int64)))
        return texts.map(lambda text: tf.strings.to_number(text, tf.int64)).map(self.element)

    # Steps

    def arithmetic(self, dataset):
        k = self.rng.choice([1.3, 7.1])
        return dataset.map(lambda r: {**r, "id": r["id"] * 3 % 101, "x": (r["x"] + k) / k * 0.7})

    def smooth(self, dataset):
        return dataset.map(lambda r: {**r, "x": tf.sigmoid(r["x"]) - tf.reduce_sum(r["x"])})

    def tokenised(self, dataset):
        def count(element):
            words = tf.strings.split(tf.strings.join([tf.as_string(element["id"]), " a b"]))
            return {**element, "id": element["id"] + tf.size(words, tf.int64)}

        return dataset.map(count)

    def swapped(self, dataset):
        return dataset.map(lambda r: r)

    def python(self, dataset, callback):
        def call(element):
            return {**element, "x": tf.ensure_shape(tf.numpy_function(callback, [element["x"]], tf.float32), [3])}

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

        def load(element):
            x = tf.tanh(element["x"]) * 3.3
            return {**element, "x": tf.cond(tf.random.uniform([], seed=seed) < 0.5, lambda: x[::-1], lambda: x) * 1.7}

        return dataset.map(load)

    def shuffled(self, dataset):
        self.steps.append("seeds")
        return dataset.shuffle(self.rng.choice([2, 10, 100]), self.rng.randint(1, 99), self.rng.random() < 0.75)

    def repeated(self, dataset):
        self.depends_on_read_ahead |= self.rng.random() < 0.5
        return dataset.repeat(self.rng.choice([1, 2, 2]))

    def stopping(self):
        """Called for a stage that stops early, after which unused read-ahead could start a pass or fill a cache."""
        late = any(step in self.steps for step in ("repeated", "concatenated", "cached", "cached_in_a_file"))
        self.depends_on_read_ahead |= late

    def taken(self, dataset):
        self.stopping()
        return dataset.take(self.rng.choice([-1, 5, 20, 30]))

    def skipped(self, dataset):
        # A skip that meets an error starts counting again, and may never end.
        return dataset if self.has_bad_elements else dataset.skip(self.rng.choice([0, 1, 4]))

    def sharded(self, dataset):
        return dataset if self.has_bad_elements else dataset.shard(2, 0)

    def filtered(self, dataset):
        return dataset.filter(lambda r: r["id"] % 3 != 1)

    def prefetched(self, dataset):
        return dataset.prefetch(0)

    def parallel(self, dataset):
        """Only where reading ahead cannot change the original."""
        is_plain = self.steps[0] in ("slices", "counting", "records", "lines") and "seeds" not in self.steps
        return dataset.map(lambda r: {**r, "x": -r["x"]}, 2 if is_plain and len(self.steps) == 2 else None)

    def cached(self, dataset):
        return dataset.cache()

    def cached_in_a_file(self, dataset):
        """Only one reader may write such a cache, and Stepsight's own refuses randomness and state."""
        if self.is_stopped or len(self.steps) > 2 or self.has_bad_elements:
            return dataset
        self.depends_on_read_ahead = True
        return dataset.apply(data.cache(self.folder / "kept", depends_on=[]))

    def rebatched(self, dataset):
        return dataset if self.is_uneven else dataset.batch(4).unbatch()

    def expanded(self, dataset):
        return dataset.flat_map(lambda r: Dataset.from_tensors(r).repeat(r["id"] % 3))

    def scanned(self, dataset):
        return dataset.scan(np.int64(0), lambda total, r: (total + r["id"], {**r, "id": total % 50}))

    def failing(self, dataset):
        """A map that fails, often only on elements that a sample does not reach."""
        period, bad = self.rng.choice([13, 1000, 1000]), self.rng.choice([5, 6, 12, 18, 27, 33, 42, 250])
        self.depends_on_read_ahead |= "cached" in self.steps
        return dataset.map(lambda r: {**r, "id": r["id"] + 100 // (r["id"] % period - bad) // 1000 % 1})

    def failing_python(self, dataset):
        bad = self.rng.choice([5, 6, 12, 18, 27, 33, 42])
        check = data.pure(lambda number: number + 0 * (1 // int(number != bad)))
        return dataset.map(lambda r: {**r, "id": tf.ensure_shape(tf.numpy_function(check, [r["id"]], tf.int64), [])})

    def ignoring(self, dataset):
        checked = dataset.map(lambda r: {**r, "id": 100 // (r["id"] % 5)})
        is_batched = not self.is_uneven and self.rng.random() < 0.5
        return checked.batch(3).ignore_errors().unbatch() if is_batched else checked.ignore_errors()

    def merged(self, a, b):
        self.stopping()
        both = Dataset.zip((a, {"b": b}))
        return both.map(lambda p, q: {**p, "id": p["id"] + q["b"]["id"], "x": p["x"] - q["b"]["x"]})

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
