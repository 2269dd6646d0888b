"""Logs the demo's metrics. Keras's own callback for this would need the TensorBoard package."""

from pathlib import Path
from typing import Any

import keras
import tensorflow as tf


class MetricsLogger(keras.callbacks.Callback):  # type: ignore[misc]
    def __init__(self, logdir: Path) -> None:
        super().__init__()
        self._writer = tf.summary.create_file_writer(str(logdir))
        self._step = 0

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        for name, value in logs.items():
            tf.raw_ops.WriteScalarSummary(writer=self._writer._resource, step=self._step, tag=name, value=float(value))
        self._step += 1

    def on_train_end(self, logs: Any = None) -> None:
        self._writer.close()
