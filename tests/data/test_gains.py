"""Each change in a plan shows what was measured, or why nothing was."""

import re
import time

import tensorflow as tf
from data.helpers import Dataset, calling, values

from stepsight import data
from stepsight.data.analysis import timing
from stepsight.data.optimiser import planning
from stepsight.data.rewrites import parallel_maps


def text_of(plan):
    return " ".join(str(plan).split())


def waiting():
    return Dataset.range(40).map(calling(data.pure(lambda x: time.sleep(0.005) or x))).batch(4)


def test_a_prefetch_shows_the_time_of_the_whole_pipeline_and_no_tuner_a_factor(eager_with_gains, monkeypatch):
    monkeypatch.delattr(parallel_maps, "REWRITE")
    plan = data.plan(waiting(), epochs=1)
    (milliseconds,) = re.findall(r"Prefetch at the end: can hide the ([\d.]+) ms that one batch took", text_of(plan))
    assert float(milliseconds) >= 4 * 5
    assert [(change.rewrite, change.gain is None) for change in plan.changes] == [
        ("prefetch", True),
        ("no-tuner", False),
    ]


def test_a_cache_on_disk_shows_what_it_saves_and_is_not_written(eager_with_gains, tmp_path):
    elements = Dataset.range(40).map(lambda x: tf.fill([9], x))
    text = text_of(data.plan(elements, memory_budget=0, cache_dir=tmp_path))
    assert re.search(r"Cache on disk .*: saves the [\d.]+ .s that one element took", text)
    assert "once the cache is full" in text
    assert not list(tmp_path.iterdir())


def test_what_was_not_measured_says_why(monkeypatch):
    assert "not measured, as checkpointable=True times nothing" in text_of(data.plan(waiting(), checkpointable=True))
    monkeypatch.setattr(planning, "MEASURING_SECONDS", 0)
    text = text_of(data.plan(waiting()))
    assert "Prefetch at the end: not measured, as planning ran out of time" in text
    assert "on a sample" not in text


def test_timing_the_whole_leaves_shuffles_and_sources_alone(eager_with_gains):
    @data.pure
    def double(element):
        element *= 2
        return element

    def build():
        elements = Dataset.from_tensor_slices(tf.ones([9, 16], tf.int64) * tf.range(9, dtype=tf.int64)[:, None])
        return elements.shuffle(9, seed=1).batch(3).map(calling(double, shape=[None, 16]))

    original = build()
    assert data.plan(original, epochs=1).changes[-1].gain
    assert values(original) == values(build())


def test_optimize_spends_no_time_on_figures_that_it_does_not_print(eager_with_gains, monkeypatch):
    timed = []
    monkeypatch.setattr(timing, "element_seconds", lambda *arguments: timed.append(None))
    data.optimize(Dataset.range(9).batch(2))
    assert not timed
    data.plan(Dataset.range(9).batch(2))
    assert timed
