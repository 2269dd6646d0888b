"""Several workers get the shares of an optimised dataset that they would get of the original."""

import json
import os
import socket
import subprocess
import sys

import pytest
import tensorflow as tf
from data.helpers import Dataset, reasons, rewrites, values
from tensorflow.python.data.experimental.ops.distribute import _AutoShardDataset
from tensorflow.python.ops import gen_experimental_dataset_ops

from stepsight import data
from stepsight.tfgraph import reading

WORKER = """
import tensorflow as tf
from stepsight import data

strategy = tf.distribute.MultiWorkerMirroredStrategy()

def parse(text):
    return tf.strings.to_number(text, tf.int64) * 2

def lines():
    return tf.data.TextLineDataset([f"{shard}.txt" for shard in range(4)])

def shares(dataset):
    distributed = strategy.experimental_distribute_dataset(dataset)
    return [[strategy.experimental_local_results(b)[0].numpy().tolist() for b in distributed] for _ in range(2)]

for build, is_cached in (
    (lambda: lines().map(parse).shuffle(50, seed=1).batch(36), False),
    (lambda: lines().map(parse).batch(36, drop_remainder=True), False),
    (lambda: tf.data.Dataset.range(100).map(lambda n: n * 3).batch(36), True),
):
    plan = data.plan(build())
    assert ("cache" in {change.rewrite for change in plan.changes}) == is_cached, plan
    assert shares(plan.apply()) == shares(build()), plan
"""


@pytest.fixture
def shards(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for shard in range(4):
        (tmp_path / f"{shard}.txt").write_text("".join(f"{number}\n" for number in range(shard, 200, 4)))
    return lambda: tf.data.TextLineDataset([f"{shard}.txt" for shard in range(4)]).map(tf.strings.to_number)


@pytest.mark.framework_process
def test_two_real_workers_each_get_their_share(shards, tmp_path):
    (tmp_path / "worker.py").write_text(WORKER)
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as two:
        cluster = {"worker": [f"127.0.0.1:{server.getsockname()[1]}" for server in (one, two)]}
    workers = []
    for index in range(2):
        config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
        with (tmp_path / f"{index}.log").open("w") as log:
            workers.append(
                subprocess.Popen([sys.executable, "worker.py"], env=os.environ | {"TF_CONFIG": config}, stderr=log)
            )
    try:
        assert [worker.wait(200) for worker in workers] == [0, 0], (tmp_path / "0.log").read_text()[-2000:]
    finally:
        for worker in workers:
            worker.kill()


def test_sharding_that_nothing_announced_gets_the_original(shards, eager):
    """As Keras does it for JAX on several hosts."""

    def share(dataset):
        return values(_AutoShardDataset(dataset.rebatch(4), num_workers=2, index=1, num_replicas=2))

    plan = data.plan(shards().batch(8))
    assert "cache" in rewrites(plan)
    assert share(plan.apply()) == share(shards().batch(8))


def test_a_single_worker_gets_every_element(shards, eager):
    fast = data.optimize(shards().batch(8))
    assert values(_AutoShardDataset(fast, num_workers=1, index=0)) == values(shards().batch(8))


def test_a_worker_that_shards_for_itself_keeps_its_cache(shards, eager, monkeypatch):
    monkeypatch.setenv("TF_CONFIG", json.dumps({"cluster": {"worker": ["127.0.0.1:1", "127.0.0.1:2"]}}))
    assert "auto_shard_policy OFF" in reasons(data.plan(shards()), "cache")
    options = tf.data.Options()
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    assert "cache" in rewrites(data.plan(shards().with_options(options)))


def test_the_data_service_is_sent_no_python_of_ours(eager, monkeypatch):
    sent = []
    monkeypatch.setattr(
        gen_experimental_dataset_ops,
        "register_dataset_v2",
        lambda dataset, **_: sent.append(tf.raw_ops.DatasetToGraphV2(input_dataset=dataset, external_state_policy=1)),
    )
    fast = data.optimize(Dataset.range(9).map(lambda n: n * 2))
    assert "cache" in [stage.label for stage in reading.read(fast).walk()]
    tf.data.experimental.service.register_dataset("grpc://127.0.0.1:1", fast.batch(2), compression=None)
    assert b"PyFunc" not in sent[0].numpy()


def test_a_snapshot_of_the_result_is_that_of_the_original(eager, tmp_path):
    elements = Dataset.range(9).map(lambda n: n * 2)
    assert (
        values(data.optimize(elements).snapshot(str(tmp_path)))
        == values(elements.snapshot(str(tmp_path)))
        == values(elements)
    )
    assert len(list(tmp_path.iterdir())) == 1


@pytest.mark.parametrize("workers", [1, 2])
def test_a_pipeline_without_files_that_tensorflow_shards_by_file(tmp_path, workers):
    @data.pure
    def numbers():
        yield from range(24)

    source = Dataset.from_generator(numbers, output_signature=tf.TensorSpec((), tf.int64))
    original = source.flat_map(lambda n: Dataset.from_tensors(n).repeat(n % 3)).map(lambda n: n * 2).batch(5)
    plan = data.plan(original, memory_budget=1, cache_dir=tmp_path)
    assert "cache" in rewrites(plan)
    shares = (_AutoShardDataset(one.rebatch([3, 2]), workers, 0, 2) for one in (original, plan.apply()))
    assert values(next(shares)) == values(next(shares))
