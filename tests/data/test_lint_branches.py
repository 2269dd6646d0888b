"""Mistakes between a pipeline's branches. TensorFlow itself says which pipelines are wrong, and lint must agree."""

import numpy as np
import pytest
import tensorflow as tf
from data.helpers import Dataset, as_written, calling

from stepsight import data

N = 40


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def severity(dataset, rule, role="train"):
    found = [finding for finding in data.lint(dataset, role=role) if finding.rule == rule]
    assert all("test_lint_branches.py:" in finding.source for finding in found)
    assert len(found) <= 1
    return found[0].severity if found else None


def cases(**by_name):
    return pytest.mark.parametrize("build", by_name.values(), ids=by_name)


def numbers(count=N):
    return Dataset.range(count)


def images(count=N, start=0):
    """Every part of an element, here and below, tells the element's number."""
    return Dataset.from_tensor_slices(
        np.arange(start, start + count, dtype="float32")[:, None, None] + np.zeros((2, 2))
    )


def labels():
    return Dataset.from_tensor_slices(np.arange(N, dtype="int32"))


def examples():
    return Dataset.from_tensor_slices((np.zeros((N, 2, 2)) + np.arange(N)[:, None, None], np.arange(N)))


def image_of(image, _):
    return image


def label_of(_, label):
    return label


def negated(x):
    return -x


def write_files(folder, count=N, name="{:02}.png"):
    tf.io.gfile.makedirs(folder)
    for number in range(count):
        tf.io.write_file(f"{folder}/{name.format(number)}", tf.io.encode_png(np.full((2, 2, 1), number, "uint8")))
    return folder


def read_image(path):
    return tf.io.decode_png(tf.io.read_file(path))


def listed(folder, count=N, name="{:02}.png", **options):
    return Dataset.list_files(f"{write_files(folder, count, name)}/*", **options).map(read_image)


def loaded(folder, **options):
    from keras.utils import image_dataset_from_directory

    return image_dataset_from_directory(write_files(folder), None, image_size=(2, 2), batch_size=8, **options)


def lines(name):
    tf.io.write_file(name, "\n".join(map(str, range(N))))
    return tf.data.TextLineDataset(name).map(tf.strings.to_number)


def two(dataset, left, right):
    return Dataset.zip(left(dataset), right(dataset))


def split_up(dataset):
    return Dataset.zip(dataset.map(image_of), dataset.map(label_of))


def lines_up(dataset):
    for element in [*dataset.as_numpy_iterator(), *dataset.as_numpy_iterator()]:
        if len({tuple(dict.fromkeys(np.abs(part).ravel().tolist())) for part in tf.nest.flatten(element)}) > 1:
            return False
    return True


@cases(
    features=lambda: Dataset.zip(images().shuffle(N), labels()),
    labels=lambda: Dataset.zip({"x": images(), "y": labels().shuffle(8)}),
    both=lambda: Dataset.zip(images().shuffle(N), labels().shuffle(N)),
    once=lambda: Dataset.zip(images().shuffle(N, 1, False), labels()),
    seeds=lambda: Dataset.zip(images().shuffle(N, seed=1), labels().shuffle(N, seed=2)),
    buffers=lambda: Dataset.zip(images().shuffle(N, seed=1), labels().shuffle(9, seed=1)),
    reshuffling=lambda: Dataset.zip(images().shuffle(N, 1, False), labels().shuffle(N, 1)),
    batched_first=lambda: Dataset.zip(images().shuffle(N, seed=1).batch(4), labels().batch(4).shuffle(N, seed=1)),
    stages=lambda: Dataset.zip(images().shuffle(N).map(negated).cache().batch(4).prefetch(1), labels().batch(4)),
    repeated=lambda: Dataset.zip(images().shuffle(N).repeat(2), labels().repeat(2)),
    one_repeated=lambda: Dataset.zip(images().shuffle(N), labels().repeat()),
    nested=lambda: Dataset.zip(Dataset.zip(images(), images()).shuffle(N), labels()),
    third=lambda: Dataset.zip((images(), images()), labels().shuffle(N)),
    shared=lambda: split_up(examples().shuffle(N)),
    shared_with_a_seed=lambda: split_up(examples().shuffle(N, seed=1).batch(4)),
    shared_whole=lambda: two(numbers().shuffle(N), lambda ds: ds, lambda ds: ds.map(negated)),
    shared_before_a_join=lambda: split_up(examples().shuffle(N).concatenate(examples())),
    one_view=lambda: two(examples(), lambda ds: ds.map(image_of).shuffle(N), lambda ds: ds.map(label_of)),
    list_files=lambda: Dataset.zip(listed("images"), listed("masks", name="mask_{:02}.png")),
    keras=lambda: Dataset.zip(loaded("images"), loaded("masks")),
    keras_one=lambda: Dataset.zip(loaded("images", seed=1), loaded("masks", shuffle=False)),
)
def test_misaligned_inputs(build):
    assert severity(build(), "zip-after-shuffle") == "error"
    assert not lines_up(build())


@cases(
    same_names=lambda: Dataset.zip(listed("small"), listed("large")),
    translations=lambda: Dataset.zip(lines("en.txt").shuffle(99), lines("de.txt").shuffle(99)),
    alike=lambda: Dataset.zip(numbers().shuffle(N), numbers().map(negated)),
    two_views=lambda: two(images().shuffle(N), lambda ds: ds.map(negated), lambda ds: ds.map(negated)),
    unfilled_cache=lambda: split_up(examples().shuffle(N).cache()),
    unknown_size=lambda: Dataset.zip(images().shuffle(N), lines("labels.txt")),
    generator=lambda: Dataset.zip(images(), Dataset.from_generator(lambda: range(N), tf.int64, ()).shuffle(N)),
)
def test_misaligned_inputs_that_seem_to_belong_together(build):
    assert severity(build(), "zip-after-shuffle") == "warning"
    assert not lines_up(build())


@cases(
    afterwards=lambda: Dataset.zip(images(), labels()).shuffle(N),
    same_seed=lambda: Dataset.zip(images().shuffle(N, seed=1), labels().map(negated).shuffle(N, seed=1)),
    seed_zero=lambda: Dataset.zip(images().shuffle(N, seed=0), labels().shuffle(N, seed=0)),
    ample_buffers=lambda: Dataset.zip(images().shuffle(N, seed=1), labels().shuffle(999, seed=1)),
    one_size_unknown=lambda: Dataset.zip(images().shuffle(99, seed=1), lines("y.txt").shuffle(999, seed=1)),
    no_buffer=lambda: Dataset.zip(images().shuffle(1), labels()),
    shared_once=lambda: split_up(examples().shuffle(N, reshuffle_each_iteration=False)),
    unshuffled_files=lambda: Dataset.zip(listed("images", shuffle=False), listed("masks", shuffle=False)),
    seeded_files=lambda: Dataset.zip(listed("images", seed=1), listed("masks", seed=1)),
    seeded_keras=lambda: Dataset.zip(loaded("images", seed=1), loaded("masks", seed=1)),
)
def test_aligned_inputs(build):
    assert severity(build(), "zip-after-shuffle") is None
    assert lines_up(build())


def is_even(x):
    return tf.reduce_all(x % 2 == 0)


def is_odd(x):
    return tf.reduce_all(x % 2 == 1)


def records(name):
    return tf.data.TFRecordDataset([f"{name}0.tfrec", f"{name}1.tfrec"])


def seeded_latent(number):
    return tf.random.stateless_normal([8], [number, 0])


def latent(_):
    return tf.random.normal([8])


@cases(
    mixup=lambda: Dataset.zip(examples().shuffle(N).batch(4), examples().shuffle(N).batch(4)),
    mixup_of_one=lambda: two(examples().shuffle(N), lambda ds: ds, lambda ds: ds),
    mixup_one_sided=lambda: two(examples(), lambda ds: ds, lambda ds: ds.shuffle(N)),
    domains=lambda: Dataset.zip(images().shuffle(N), images(start=N).shuffle(N)),
    one_domain_shuffled=lambda: Dataset.zip(images().shuffle(N), images(start=N)),
    domains_of_other_sizes=lambda: Dataset.zip(listed("horses"), listed("zebras", N + 3)),
    domains_of_other_names=lambda: Dataset.zip(listed("horses", name="n1_{}.png"), listed("zebras", name="n2_{}.png")),
    cyclegan=lambda: Dataset.zip(listed("maps/trainA"), listed("maps/trainB")),
    classes=lambda: two(images().shuffle(N), lambda ds: ds.filter(is_even), lambda ds: ds.filter(is_odd).map(negated)),
    noise=lambda: Dataset.zip(images().shuffle(N), numbers().map(latent)),
    drawn_noise=lambda: Dataset.zip(images().shuffle(N), Dataset.from_tensor_slices(tf.random.normal([N, 99]))),
    unlabelled=lambda: Dataset.zip(examples().shuffle(N), images(start=N).shuffle(N)),
    cycled=lambda: Dataset.zip(images().shuffle(N), labels().take(7).repeat()),
    uniform_noise=lambda: Dataset.zip(images().shuffle(N), Dataset.from_tensor_slices(tf.random.uniform([N, 99]))),
    seeded_noise=lambda: Dataset.zip(images().shuffle(N), numbers().map(seeded_latent)),
    records=lambda: Dataset.zip(records("monet").shuffle(N), records("photo").shuffle(N)),
    triplets=lambda: Dataset.zip(images(), images(start=N), images().shuffle(N)),
    seeds=lambda: Dataset.zip(images().shuffle(N), (Dataset.counter(), Dataset.random(1))),
    enumerated=lambda: numbers().shuffle(N).enumerate(),
    enumerated_by_hand=lambda: Dataset.zip(numbers(), images().shuffle(N)),
    constant=lambda: Dataset.zip(images().shuffle(N), Dataset.from_tensors(1).repeat(N)),
    one_class=lambda: Dataset.zip(images().shuffle(N), Dataset.from_tensor_slices([1] * N)),
)
def test_inputs_that_are_paired_at_random_on_purpose(build):
    assert severity(build(), "zip-after-shuffle") is None


def limit(place, _):
    return place % 5 != 0


def value(_, x):
    return x


def named(place, x):
    return {"value": x, "fold": place % 5}


def keeps_its_elements(dataset):
    first, *later = (sorted(np.concatenate([np.ravel(x) for x in dataset.as_numpy_iterator()])) for _ in range(4))
    return all(epoch == first for epoch in later)


def shuffled(*arguments):
    return numbers().shuffle(N, *arguments)


def folds(dataset):
    return dataset.shard(3, 0).concatenate(dataset.shard(3, 1))


@cases(
    enumerated=lambda: shuffled().enumerate().filter(limit).map(value),
    seeded=lambda: shuffled(1).map(negated).batch(2).enumerate(1).prefetch(1).filter(limit).map(value),
    compiled=lambda: shuffled().enumerate().filter(tf.function(limit)).map(value),
    renamed=lambda: shuffled().enumerate().map(named).filter(lambda e: e["fold"] > 0).map(lambda d: d["value"]),
    counter=lambda: Dataset.zip(Dataset.counter(), shuffled()).filter(limit).map(value),
    second=lambda: Dataset.zip(shuffled(), numbers()).filter(lambda _, place: place < 30).map(image_of),
    mask=lambda: Dataset.zip(shuffled(), Dataset.from_tensor_slices(np.arange(N) < 30)).filter(value).map(image_of),
    list_files=lambda: listed("images").enumerate().filter(limit).map(value),
    take_while=lambda: shuffled().enumerate().take_while(lambda place, _: place < 30).map(value),
    window=lambda: shuffled().window(4, 5).flat_map(lambda window: window),
    folds=lambda: folds(shuffled(1)),
)
def test_splits_that_leak(build):
    assert severity(build(), "split-after-shuffle") in ("warning", "error")
    assert severity(build(), "split-after-shuffle", "validation") == "error"
    assert not keeps_its_elements(build())


@cases(
    once=lambda: shuffled(1, False).enumerate().filter(limit).map(value),
    afterwards=lambda: numbers().enumerate().filter(limit).map(value).shuffle(N),
    numbered_first=lambda: numbers().enumerate().shuffle(N).filter(limit).map(value),
    cached=lambda: shuffled().cache().enumerate().filter(limit).map(value),
    cached_numbered=lambda: shuffled().enumerate().cache().filter(limit).map(value),
    by_value=lambda: shuffled().enumerate().filter(lambda _, x: x % 5 != 0).map(value),
    by_value_compiled=lambda: shuffled().enumerate().filter(tf.function(lambda _, x: x > 5)).map(value),
    swapped=lambda: shuffled().enumerate().map(lambda place, x: (x, place)).filter(limit).map(image_of),
    whole_windows=lambda: shuffled().window(4).flat_map(lambda window: window),
    folds=lambda: folds(shuffled(1, False)),
)
def test_splits_that_do_not_leak(build):
    assert severity(build(), "split-after-shuffle") is None
    assert keeps_its_elements(build())


def test_the_shuffle_before_a_sound_split_is_not_to_be_removed():
    held_out = shuffled(1, False).enumerate().filter(limit)
    assert data.lint(held_out, role="validation") == []
    assert "Keep it for the split" in next(f.advice for f in data.lint(held_out) if f.rule == "never-reshuffled")


def filled(dataset):
    list(dataset)
    return dataset


def in_turn(dataset):
    return dataset.concatenate(dataset.map(negated))


@cases(
    zipped=lambda: split_up(examples().cache("file")),
    itself=lambda: two(numbers().cache("file").batch(2), lambda ds: ds, lambda ds: ds),
    behind_memory=lambda: split_up(examples().cache("file").cache()),
    sampled=lambda: Dataset.sample_from_datasets([numbers().cache("file")] * 2, seed=1),
    built_twice=lambda: Dataset.zip(numbers().cache("file"), numbers().cache("./file")),
    one_name=lambda: Dataset.zip({"x": images().cache("file"), "y": labels().cache("file")}),
    consecutively=lambda: numbers().cache("file").map(negated).cache("file"),
    exact_shuffle=lambda: two(numbers().cache("file"), lambda ds: ds.shuffle(N), lambda ds: ds),
    small_shuffle=lambda: two(numbers().cache("file"), lambda ds: ds.shuffle(4), lambda ds: ds),
    large_shuffle_second=lambda: two(numbers().cache("file"), lambda ds: ds, lambda ds: ds.shuffle(99)),
)
def test_a_file_with_two_writers(build):
    assert severity(build(), "file-cache-read-twice") == "error"
    with pytest.raises(tf.errors.AlreadyExistsError):
        list(build())


def test_a_file_that_serves_another_caches_elements():
    joined = numbers(2).cache("file").concatenate(Dataset.range(5, 7).cache("file"))
    assert severity(joined, "file-cache-read-twice") == "error"
    assert list(joined.as_numpy_iterator()) == [0, 1, 0, 1]
    assert severity(joined, "file-cache-read-twice") == "error"


@cases(
    memory=lambda: split_up(examples().cache()),
    two_files=lambda: Dataset.zip(images().cache("x"), labels().cache("y")),
    afterwards=lambda: split_up(examples()).cache("file"),
    filled=lambda: split_up(filled(examples().cache("file"))),
    in_turn=lambda: in_turn(numbers().cache("file")),
    built_twice=lambda: numbers().map(negated).cache("file").concatenate(numbers().map(negated).cache("file")),
    large_shuffle_first=lambda: two(numbers().cache("file"), lambda ds: ds.shuffle(99), lambda ds: ds),
    ours=lambda: split_up(examples().apply(data.cache("folder"))),
)
def test_a_file_with_one_writer(build):
    dataset = build()
    assert severity(dataset, "file-cache-read-twice") is None
    assert len(list(dataset)) >= N


def sampled_then_whole(cached):
    return Dataset.zip(cached, numbers(3)).map(image_of).concatenate(cached)


@pytest.mark.parametrize("file", ["", "file"], ids=["memory", "file"])
@cases(
    shorter=lambda cached: Dataset.zip(cached, numbers(10)),
    shorter_first=lambda cached: Dataset.zip({"a": numbers(10), "b": cached.map(negated)}),
    two_short=lambda cached: Dataset.zip(cached, numbers(N - 2)),
    one_short=lambda cached: Dataset.zip(cached, numbers(N - 1)),
    one_short_first=lambda cached: Dataset.zip(numbers(N - 1), cached),
    equal=lambda cached: Dataset.zip(cached, numbers()),
    equal_first=lambda cached: Dataset.zip(numbers(), cached),
    longer=lambda cached: Dataset.zip(cached, numbers(99)),
    endless=lambda cached: Dataset.zip(cached, numbers(3).repeat()),
    unknown=lambda cached: Dataset.zip(cached, numbers(99).filter(is_even)),
    cut=lambda cached: Dataset.zip(cached, numbers(99).filter(is_even).take(5)),
    batches=lambda cached: Dataset.zip(cached.batch(4), numbers(5)),
    enough_batches=lambda cached: Dataset.zip(cached.batch(4), numbers(10)),
    small_shuffle=lambda cached: Dataset.zip(cached.shuffle(8), numbers(10)).repeat(2),
    large_shuffle=lambda cached: Dataset.zip(cached.shuffle(N), numbers(10)),
    repeated=lambda cached: Dataset.zip(cached.repeat(), numbers(10)),
    repeated_enough=lambda cached: Dataset.zip(cached.repeat(), numbers(99)),
    inner=lambda cached: Dataset.zip(cached.enumerate(), numbers(10)),
    skipped=lambda cached: Dataset.zip(cached.skip(30), numbers(10)),
    sharded=lambda cached: Dataset.zip(cached.shard(4, 0), numbers(10)),
    filtered=lambda cached: Dataset.zip(cached.filter(is_even), numbers(N // 2)),
    unbatched=lambda cached: Dataset.zip(cached.batch(4).unbatch(), numbers(N)),
    unbatched_short=lambda cached: Dataset.zip(cached.batch(4).unbatch(), numbers(9)),
    another_reader=sampled_then_whole,
    take_all=lambda cached: cached.take(N),
    take_from_a_shuffle=lambda cached: cached.shuffle(N).take(5),
    take_from_a_zip=lambda cached: cached.enumerate().take(5),
)
def test_a_cache_is_blamed_if_and_only_if_it_never_fills(build, file):
    calls = []
    counted = numbers().map(calling(lambda number: calls.append(number) or number))
    dataset = as_written(build(counted.cache(file)))
    is_blamed = severity(dataset, "cache-never-fills") is not None
    list(dataset)
    calls.clear()
    list(dataset)
    assert is_blamed == bool(calls)
