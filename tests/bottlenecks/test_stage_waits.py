"""The loop's wait is charged to the stage that causes it, and the stages' waits add up to it."""

import subprocess
import sys

import pytest
from made_traces import event, write, xspace

import stepsight
from stepsight.report.difference import diff_paths
from stepsight.report.html import html_report

FETCH = "IteratorGetNextOp::DoCompute"
# The pool is given two threads, as it would have on two cores. It ends with `_exit`, since TensorFlow can hang at
# exit while it is still reading ahead through Python.
CROWDED = """
import os, sys, time, tensorflow as tf

def slow(x):
    return tf.ensure_shape(tf.numpy_function(lambda x: time.sleep(0.012) or x, [x], tf.int64), ())

def wide(dataset, function=slow):
    return dataset.map(function, num_parallel_calls=8, name="slow")

numbers = tf.data.Dataset.range(1000).map(lambda x: x + 1)
pipelines = {
    "map": wide(numbers).map(lambda x: x * 2),
    "filter": wide(numbers).filter(lambda x: x * 2 > 0),
    "cond": wide(numbers, lambda x: tf.cond(x > 0, lambda: slow(x), lambda: x)).map(lambda x: x * 2),
    "generator": wide(tf.data.Dataset.from_generator(lambda: range(1000), tf.int64, ())),
    "interleave": numbers.interleave(lambda _: numbers.map(slow, name="slow"), 8, num_parallel_calls=8).map(abs),
}
options = tf.data.Options()
options.threading.private_threadpool_size = 2
for name, dataset in pipelines.items():
    batches = iter(dataset.batch(12).with_options(options))
    next(batches)
    tf.profiler.experimental.start(os.path.join(sys.argv[1], name))
    for step in range(5):
        with tf.profiler.experimental.Trace("train", step_num=step, _r=1):
            next(batches)
    tf.profiler.experimental.stop()
os._exit(0)
"""


def loop_wait(profile):
    return sum(step.parts_ms["input"] for step in profile.per_step) / profile.steps


@pytest.fixture(scope="module")
def crowded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("crowded")
    subprocess.run([sys.executable, "-c", CROWDED, folder], check=True, capture_output=True, timeout=300)
    return folder


@pytest.mark.framework_process
@pytest.mark.parametrize("run", ["map", "filter", "cond", "generator", "interleave"])
def test_a_stage_that_fills_the_thread_pool_is_blamed_for_those_that_queue_behind_it(crowded, run):
    (profile,) = stepsight.diagnose(crowded / run).profiles
    assert profile.bottleneck.name == "slow"
    assert sum(stage.wait_ms for stage in profile.pipeline) == pytest.approx(loop_wait(profile), rel=0.15)


@pytest.mark.framework_process
def test_more_parallel_calls_are_not_advised_where_there_are_no_threads_for_them(crowded):
    (finding,) = [one for one in stepsight.diagnose(crowded / "map").findings if one.rule == "input-wait"]
    assert "on 2 elements at a time: it asks for 8" in finding.evidence
    assert "private_threadpool_size" in finding.advice
    assert "num_parallel_calls" not in finding.advice


def host(map_ms, range_ms, outside_ms=0):
    """Three steps of 100 ms, each of which waits this long in the map, the range and outside the pipeline."""
    events = []
    for start in (0, 100, 200):
        events += [
            event("train", start, 100, step_num=start // 100),
            event(FETCH, start, outside_ms + map_ms + range_ms),
            event("Iterator::Map", start, map_ms + range_ms, name="decode"),
            event("Iterator::Map::Range", start, range_ms),
        ]
    return {"/host:CPU": {"python": events}}


def test_the_stages_of_several_hosts_are_averaged_as_their_steps_are(tmp_path):
    write(tmp_path / "a.xplane.pb", xspace(host(50, 2), "a"))
    write(tmp_path / "b.xplane.pb", xspace(host(30, 10), "b"))
    (profile,) = stepsight.diagnose(tmp_path).profiles
    assert ([stage.wait_ms for stage in profile.pipeline], loop_wait(profile)) == ([6, 40], 46)
    assert profile.bottleneck == profile.pipeline[1]


def test_a_wait_that_no_stage_explains_is_listed_and_is_not_shown_as_an_improvement(tmp_path):
    before = write(tmp_path / "before/vm.xplane.pb", xspace(host(78, 2)))
    after = write(tmp_path / "after/vm.xplane.pb", xspace(host(1, 1, outside_ms=78)))
    report = stepsight.diagnose(after)
    (profile,) = report.profiles
    assert profile.bottleneck is None
    assert profile.unexplained_wait_ms == pytest.approx(76, abs=2)
    assert "no traced stage" in html_report(report)
    stages = diff_paths(before, after, lambda *_: None).stages
    assert [sum(getattr(one, side) for one in stages) for side in ("before_ms", "after_ms")] == pytest.approx([80, 80])
