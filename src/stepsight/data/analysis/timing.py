"""Times a whole pipeline, with the probe's samples in place of its sources and of its full caches."""

from __future__ import annotations

from dataclasses import replace

import tensorflow as tf

from stepsight.data.analysis.flow import CACHES
from stepsight.data.analysis.probing import Probe, calls_python
from stepsight.tfgraph import building
from stepsight.tfgraph.stage import Stage

_SHUFFLED_ELEMENTS = 8
"""A tiny shuffle buffer, so that filling it does not count towards the time per element."""
_COUNTING = ("Take", "Skip", "Repeat", "AssertCardinality")
"""Stages that are left out of a trial, because they depend on the real data's length."""
_SLOW_ELEMENT_SECONDS = 0.01
"""At this expected pace, the probe reads one element per call."""


def element_seconds(probe: Probe, root: Stage, *ways: tf.data.Options) -> list[float] | None:
    """The pipeline's time per element under each of these options. None if it cannot be measured."""
    sample = probe.sample(root)
    if sample is None or probe.seconds_left <= 0 or (dataset := _on_samples(probe, root)) is None:
        return None

    def timed(options: tf.data.Options, expected: float) -> float | None:
        return probe.time(dataset.with_options(options), sample.taking(expected), warmed_up=True)

    # The sample's time covers only the last stage, so the first trial assumes slow elements and reads one at a time.
    if (rough := timed(ways[0], _SLOW_ELEMENT_SECONDS)) is None:
        return None
    if rough > _SLOW_ELEMENT_SECONDS / 2:
        rounds = [[rough, *(timed(way, rough) for way in ways[1:])]]
    else:
        # Much of the first trial may have been Python's overhead. A comparison gets two rounds, as short trials vary.
        rounds = [[timed(way, rough) for way in ways] for _ in ways]
    whole = [[seconds for seconds in times if seconds] for times in rounds if all(times)]
    return [min(times) for times in zip(*whole, strict=True)] or None


def _on_samples(probe: Probe, stage: Stage, *, copied: bool = False) -> tf.data.Dataset | None:
    """The pipeline rebuilt on samples. `copied` protects the samples from a callback that writes into its input."""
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
