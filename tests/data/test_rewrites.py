"""Each rewrite is made where it is safe, and keeps the data."""

import itertools
import threading
import time

import numpy as np
import pytest
import tensorflow as tf
from data.helpers import Dataset, calling, checked_plan, epochs, reasons, rewrites, table_of, values

from stepsight import data
from stepsight.data.analysis import sizing
from stepsight.data.rewrites import one_thread
from stepsight.tfgraph import reading

pytestmark = pytest.mark.usefixtures("eager")


def counting(calls, work=lambda x: x * 2):
    @data.pure
    def callback(x):
        calls.append(None)
        return work(x)

    return callback


def what(plan, rewrite):
    return " ".join(change.what for change in plan.changes if change.rewrite == rewrite)


@pytest.mark.parametrize("buffer", [3, 30, tf.data.UNKNOWN_CARDINALITY])
def test_a_map_after_a_shuffle_runs_once_for_each_element_and_the_order_stays(buffer):
    calls = []
    plan = checked_plan(lambda: Dataset.range(30).shuffle(buffer, seed=1).map(calling(counting(calls))).batch(4))
    assert "per element" in what(plan, "cache")
    calls.clear()
    first, second, _ = epochs(plan.apply())
    assert len(calls) == 30
    assert first != second


@pytest.mark.parametrize("between", ["map", "nothing", "identity"])
def test_shuffle_and_repeat_fuse_only_if_they_did_before(between):
    def build():
        ds = Dataset.range(6).shuffle(6, seed=1)
        ds = {"map": ds.map(lambda x: x * 3), "nothing": ds, "identity": ds.map(lambda x: x)}[between]
        return ds.repeat(2).map(lambda x: x + 1)

    assert "cache" in rewrites(checked_plan(build))


@pytest.mark.parametrize("wrap", [lambda f: f, tf.function], ids=["plain", "tf.function"])
def test_a_map_that_decodes_and_augments_is_split_and_keeps_its_seeded_draws(wrap):
    calls = []

    def build():
        tf.random.set_seed(3)

        def load(i):
            noise = tf.random.normal([])
            image = tf.cast(calling(counting(calls))(i), tf.float32) + tf.reshape(tf.range(12.0), [2, 2, 3])
            return tf.image.random_flip_left_right(image) + noise, i

        return Dataset.range(20).shuffle(20, seed=2).map(wrap(load)).batch(4)

    plan = checked_plan(build)
    assert {"split", "cache"} <= rewrites(plan)
    calls.clear()
    epochs(plan.apply())
    assert len(calls) == 20


def test_a_split_stops_at_a_keras_random_layer():
    keras = pytest.importorskip("keras")

    def build():
        layer = keras.layers.RandomFlip(seed=4)
        return Dataset.range(8).map(
            lambda i: layer(tf.exp(tf.reshape(tf.range(4.0), [2, 2, 1]) * tf.cast(i, tf.float32)))
        )

    plan = checked_plan(build)
    assert {"split", "cache"} <= rewrites(plan)
    assert "tail" not in what(plan, "parallel-map")


def test_a_split_does_not_move_the_last_bit_of_regrouped_arithmetic():
    elements = np.random.default_rng(0).normal(size=(20, 8)).astype(np.float32)
    checked_plan(
        lambda: Dataset.from_tensor_slices(elements).map(
            lambda x: tf.exp(x) * 3.3 * tf.random.uniform([], seed=1) * 1.7
        )
    )


def test_waiting_callbacks_run_on_more_threads_than_there_are_cores():
    everyone = threading.Barrier(4)
    is_measuring = [True]

    @data.pure
    def wait(x):
        time.sleep(0.001) if is_measuring else everyone.wait(timeout=20)
        return x

    ds = data.optimize(Dataset.range(4).map(calling(wait)), epochs=1)
    is_measuring.clear()
    assert values(ds) == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("callback", "dtype", "shape"),
    [
        (lambda x, s: x * 2, tf.float32, [2]),
        (lambda x, s: s + b"\0", tf.string, []),
        (lambda x, s: np.array([s, b"x"], object), tf.string, [2]),
        (lambda x, s: s.decode().upper(), tf.string, []),
        (lambda x, s: len(s) + x.ndim, tf.int64, []),
        (lambda x, s: type(x).__name__ + type(s).__name__, tf.string, []),
    ],
)
def test_chunked_callbacks_get_and_give_what_they_did(callback, dtype, shape):
    def build():
        def call(x, s):
            return {"x": x, "y": tf.ensure_shape(tf.numpy_function(callback, [x + 1, s], dtype), shape)}

        elements = np.arange(40, dtype=np.float32).reshape(20, 2), [f"é{i}" for i in range(20)]
        return Dataset.from_tensor_slices(elements).map(call)

    assert "chunk" in rewrites(checked_plan(build, assume_pure=True))


def test_a_chunked_callback_still_fails_on_a_wrong_shape():
    ds = Dataset.range(400).map(calling(data.pure(lambda i: np.zeros(1 if i == 399 else 3, np.int64)), shape=[3]))
    plan = data.plan(ds, epochs=1)
    assert "chunk" in rewrites(plan)
    with pytest.raises(tf.errors.InvalidArgumentError):
        list(plan.apply())


def test_py_function_and_results_of_varying_shape_run_in_parallel():
    def build():
        ds = Dataset.range(12).map(lambda i: tf.py_function(data.pure(lambda n: tf.range(n)), [i], tf.int64))
        return ds.map(lambda element: tf.numpy_function(data.pure(lambda x: x[::-1]), [element], tf.int64))

    assert [change.rewrite for change in checked_plan(build).changes].count("parallel-map") == 2


@pytest.mark.parametrize("cycle", [None, 1, 3])
@pytest.mark.parametrize("calls", [None, tf.data.AUTOTUNE])
def test_an_interleave_keeps_its_order_though_the_default_cycle_differs_in_parallel(cycle, calls, maps_stay_inside):
    def build():
        read = calling(data.pure(lambda x: time.sleep(0.001) or x))
        return Dataset.range(9).interleave(lambda k: Dataset.range(10 * k, 10 * k + k % 4).map(read), cycle, 2, calls)

    assert "parallel-read" in rewrites(checked_plan(build, epochs=1))


def test_parsing_and_lookups_are_vectorised():
    def example(i):
        features = {
            "x": tf.train.Feature(float_list=tf.train.FloatList(value=[i / 7, -i])),
            "name": tf.train.Feature(bytes_list=tf.train.BytesList(value=[b"Cat" if i % 2 else b"dog"])),
            "raw": tf.train.Feature(bytes_list=tf.train.BytesList(value=[bytes([i % 256, 1, 2, 3])])),
        }
        return tf.train.Example(features=tf.train.Features(feature=features)).SerializeToString()

    def build():
        table, text = table_of({"cat": 1}), tf.io.FixedLenFeature([], tf.string)

        def parse(record):
            element = tf.io.parse_single_example(
                record, {"x": tf.io.FixedLenFeature([2], tf.float32), "name": text, "raw": text}
            )
            pixels = tf.reshape(tf.io.decode_raw(element["raw"], tf.uint8), [2, 2])
            return element["x"] / 3, tf.cast(pixels, tf.float32) / 255, table.lookup(tf.strings.lower(element["name"]))

        return Dataset.from_tensor_slices([example(i) for i in range(300)]).map(parse).shuffle(9, seed=1).batch(7)

    assert "vectorise" in rewrites(checked_plan(build))


def test_features_of_varying_length_are_not_vectorised():
    """All elements that a sample sees are alike here, so only the rule can tell."""
    lists = [tf.train.Int64List(value=[1] * (2 if i == 999 else 3)) for i in range(1000)]
    features = [tf.train.Features(feature={"v": tf.train.Feature(int64_list=one)}) for one in lists]
    records = [tf.train.Example(features=one).SerializeToString() for one in features]
    spec = {"v": tf.io.FixedLenSequenceFeature([], tf.int64, allow_missing=True)}
    ds = Dataset.from_tensor_slices(records).map(lambda r: tf.size(tf.io.parse_single_example(r, spec)["v"]))
    assert values(data.optimize(ds))[-2:] == [3, 2]


def test_a_map_with_a_large_intermediate_tensor_is_not_vectorised():
    plan = data.plan(Dataset.range(9).map(lambda n: tf.fill([250_000], n)[:4]), epochs=1)
    assert "too large" in reasons(plan, "vectorise")


@pytest.mark.parametrize("drop", [False, True])
def test_a_reduction_stays_within_its_element_when_vectorised(drop):
    elements = np.arange(150).reshape(50, 3)
    plan = checked_plan(
        lambda: Dataset.from_tensor_slices(elements).map(lambda x: x - tf.reduce_max(x)).batch(16, drop)
    )
    assert "vectorise" in rewrites(plan)


@pytest.mark.parametrize("function", [lambda x: tf.maximum(x, 0.0), lambda x: tf.cast(x, tf.uint8), tf.exp, tf.sigmoid])
def test_ops_whose_simd_path_differs_are_not_vectorised(function):
    elements = np.float32([1] * 500 + [-0.0, 300.7, -1.5, 0.3] * 8)
    assert "vectorise" not in rewrites(
        checked_plan(lambda: Dataset.from_tensor_slices(elements).map(lambda x: function(x)).batch(64))
    )


@pytest.mark.parametrize("misalignment", [0, 4])
def test_nothing_holds_the_elements_of_a_generator_that_refills_its_array(misalignment):
    """TensorFlow copies an array unless it is aligned to 64 bytes, so such a generator goes wrong by chance."""

    @data.pure
    def elements():
        memory = np.zeros(128, np.uint8)
        buffer = memory[-memory.ctypes.data % 64 + misalignment :][:8].view(np.float32)
        for i in range(100):
            buffer[:] = i
            yield buffer

    plan = data.plan(Dataset.from_generator(elements, output_signature=tf.TensorSpec([2], tf.float32)))
    assert not plan.changes
    assert "yield a copy" in " ".join(str(plan).split())


def test_a_generators_arguments_and_nested_elements_survive():
    @data.pure
    def elements(start):
        for i in range(start, 600):
            yield np.full(2, i, np.float32), {"name": f"element {i}"}

    signature = tf.TensorSpec([2], tf.float32), {"name": tf.TensorSpec([], tf.string)}
    plan = data.plan(
        Dataset.from_generator(elements, args=[3], output_signature=signature).map(lambda x, d: (x[0] + 0, d))
    )
    found = [(float(x), d["name"].numpy()) for x, d in plan.apply()]
    assert found == [(i, f"element {i}".encode()) for i in range(3, 600)]


def test_a_chunked_generator_delivers_the_elements_before_its_error():
    @data.pure
    def elements():
        yield from range(300)
        raise KeyError("no more")

    plan = data.plan(Dataset.from_generator(elements, output_signature=tf.TensorSpec([], tf.int64)), epochs=1)
    assert "chunk" in rewrites(plan)
    iterator = iter(plan.apply())
    assert values(itertools.islice(iterator, 300)) == list(range(300))
    with pytest.raises(tf.errors.UnknownError, match="no more"):
        next(iterator)


def test_tokenising_runs_on_one_thread_and_float_arithmetic_does_not(monkeypatch):
    monkeypatch.setattr(one_thread, "SMALL_OP_SECONDS", 1)

    def build():
        table = table_of({"a": 1, "b": 2})
        ids = Dataset.from_tensor_slices(["a b", "b", "c a a"] * 9).map(lambda s: table.lookup(tf.strings.split(s)))
        return ids.map(lambda element: tf.cast(element, tf.float32) / 3).padded_batch(4)

    plan = checked_plan(build)
    assert [change.rewrite for change in plan.changes].count("one-thread") == 1


def test_a_map_after_an_endless_repeat_moves_ahead_of_it():
    def build():
        return Dataset.range(10).shuffle(10, seed=1).repeat().map(calling(counting([])))

    plan = data.plan(build(), memory_budget=0)
    assert {"move", "parallel-map"} <= rewrites(plan)
    assert "prefetch" not in rewrites(plan)
    exact = [Dataset.range(10).shuffle(10, seed=1).repeat().take(25).map(lambda x: x * 2), plan.apply().take(25)]
    assert epochs(exact[0]) == epochs(exact[1])


def slow_source(calls, count=50):
    @data.pure
    def elements():
        for i in range(count):
            calls.append(None)
            yield np.full(100, i)

    return Dataset.from_generator(elements, output_signature=tf.TensorSpec([100], tf.int64))


@pytest.mark.parametrize(("budget", "calls_wanted"), [(10**7, 500), (10**5, 1500)])
def test_data_that_could_not_be_counted_is_cached_only_while_it_fits(budget, calls_wanted, monkeypatch):
    monkeypatch.setattr(sizing, "COUNTING_SECONDS", 0)
    calls = []
    plan = checked_plan(lambda: slow_source(calls, 500), memory_budget=budget)
    assert "while it fits" in what(plan, "cache")
    calls.clear()
    epochs(plan.apply())
    assert len(calls) == calls_wanted


def test_the_cache_goes_to_memory_then_to_disk_then_nowhere(tmp_path):
    calls = []

    def build():
        return (
            Dataset.range(40).map(calling(counting(calls, lambda i: np.full(1000, i)), shape=[1000])).shuffle(4, seed=1)
        )

    assert "in memory" in what(checked_plan(build, memory_budget=10**6, cache_dir=tmp_path), "cache")
    assert not list(tmp_path.iterdir())
    assert "cache_dir" in reasons(checked_plan(build, memory_budget=10**5), "cache")
    plan = checked_plan(build, memory_budget=10**5, cache_dir=tmp_path)
    assert "on disk" in what(plan, "cache")
    calls.clear()
    epochs(plan.apply())
    assert len(calls) == 40


def test_a_cache_that_is_too_large_late_goes_earlier():
    def build():
        return Dataset.range(50).map(calling(counting([]))).map(lambda i: tf.fill([10_000], i))

    (change,) = (change for change in checked_plan(build, memory_budget=10**5).changes if change.rewrite == "cache")
    assert "8.4 kB" in change.why


@pytest.mark.parametrize(
    ("finish", "options", "why"),
    [
        (lambda ds: ds, {"epochs": 1}, "only once"),
        (lambda ds: ds.shuffle(5, seed=1).take(7), {}, "never fill"),
    ],
)
def test_no_cache_where_it_would_not_pay(finish, options, why):
    plan = checked_plan(lambda: finish(Dataset.range(20).map(lambda x: x * 2)), **options)
    assert "cache" not in rewrites(plan)
    assert why in reasons(plan, "cache")


def test_a_tuned_pipeline_keeps_its_stages():
    def build():
        ds = Dataset.range(20).map(lambda i: tf.exp(tf.cast(i, tf.float32)), tf.data.AUTOTUNE).cache()
        return ds.shuffle(20, seed=1).batch(4).prefetch(tf.data.AUTOTUNE)

    assert rewrites(checked_plan(build)) == {"no-tuner"}


def test_a_map_stays_behind_a_repeat_whose_shuffle_reads_another_shuffle():
    def build():
        ds = Dataset.range(6).shuffle(6, seed=1).shuffle(10, seed=2, reshuffle_each_iteration=False)
        return ds.repeat().map(calling(counting([]))).take(15)

    assert "move" not in rewrites(checked_plan(build, memory_budget=0))


@pytest.mark.parametrize("dtype", [tf.int8, tf.uint16, tf.int32, tf.bfloat16, tf.float64])
def test_small_elements_are_shuffled_and_batched_as_one_vector_and_come_back_whole(dtype):
    def build():
        elements = Dataset.range(300).map(lambda i: ({"b": tf.cast(i % 99, dtype), "a": tf.fill([2, 3], i)}, i * 2))
        return elements.shuffle(50, seed=1).batch(7)

    fast = checked_plan(build).apply()
    assert [stage.spec.dtype for stage in reading.read(fast).walk() if stage.kind == "Shuffle"] == [tf.uint8]
    assert list(next(iter(fast))[0]) == list(next(iter(build()))[0])
