"""A dataset that is read without TensorFlow's tuner, while its options, and all that is built on it, keep the tuner."""

from __future__ import annotations

from typing import Any

import tensorflow as tf
from tensorflow.python.data.ops import dataset_ops


def options_without_tuner(parallelism: int, *, as_written: bool = False) -> tf.data.Options:
    """AUTOTUNE then means `parallelism`, or the size of TensorFlow's pool if that is less.

    With `as_written`, TensorFlow does not rewrite the pipeline either, which it does by building all of it again.
    """
    options = tf.data.Options()
    options.autotune.enabled = False
    options.autotune.initial_parallelism = parallelism
    if as_written:
        options.experimental_optimization.apply_default_optimizations = False
    return options


class UntunedDataset(dataset_ops._RestructuredDataset):  # type: ignore[misc]
    def __init__(self, dataset: tf.data.Dataset, options: tf.data.Options) -> None:
        super().__init__(dataset, dataset.element_spec)
        # Both share their shuffles and caches, so epochs follow each other however they are read.
        self._stepsight_untuned = dataset.with_options(options)

    def __iter__(self) -> Any:
        return iter(self._stepsight_untuned)
