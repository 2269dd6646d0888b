"""Times a whole pipeline rather than one stage, on the probe's samples in place of its sources and full caches."""

from __future__ import annotations

from dataclasses import replace

import tensorflow as tf

from stepsight.data.analysis.flow import CACHES
from stepsight.data.analysis.probing import Probe, calls_python
from stepsight.tfgraph import building
from stepsight.tfgraph.stage import Stage

_SHUFFLED_ELEMENTS = 8
"""Filling a buffer is no part of the time for an element."""
_COUNTING = ("Take", "Skip", "Repeat", "AssertCardinality")
"""These count on the real data's length."""
_SLOW_ELEMENT_SECONDS = 0.01


def element_seconds(probe: Probe, root: Stage, *ways: tf.data.Options) -> list[float] | None:
    """The time for each element that it yields, under each of these options; None if that cannot be measured."""
    sample = probe.sample(root)
    if sample is None or probe.seconds_left <= 0 or (dataset := _on_samples(probe, root)) is None:
        return None

    def timed(options: tf.data.Options, expected: float) -> float | None:
        return probe.time(dataset.with_options(options), sample.taking(expected), warmed_up=True)

    # The sample's own time is that of the last stage alone, so the first trial goes element by element.
    if (rough := timed(ways[0], _SLOW_ELEMENT_SECONDS)) is None:
        return None
    if rough > _SLOW_ELEMENT_SECONDS / 2:
        rounds = [[rough, *(timed(way, rough) for way in ways[1:])]]
    else:
        # Much of that may have been Python's time. A comparison gets two rounds, as short trials vary.
        rounds = [[timed(way, rough) for way in ways] for _ in ways]
    whole = [[seconds for seconds in times if seconds] for times in rounds if all(times)]
    return [min(times) for times in zip(*whole, strict=True)] or None


def _on_samples(probe: Probe, stage: Stage, *, copied: bool = False) -> tf.data.Dataset | None:
    """With `copied`, a callback reads it, and must not write into the samples."""
    if stage.sealed or not stage.inputs or stage.kind in CACHES:
        return probe.feed(stage, copied=copied)
    copied = calls_python(stage) or (copied and stage.kind not in ("Batch", "Copy"))
    inputs = [_on_samples(probe, upstream, copied=copied) for upstream in stage.inputs]
    if any(dataset is None for dataset in inputs):
        return None
    if stage.kind in _COUNTING:
        return inputs[0]
    if stage.kind == "Shuffle":
        settings = {key: value for key, value in stage.settings.items() if key != "seed_generator"}
        stage = replace(stage, settings=settings | {"buffer_size": _SHUFFLED_ELEMENTS})
    return building.build_on(stage, *inputs)
