"""main.py SCRIPT,SCRIPT PATTERN...   runs the scripts' cases that match, in one process."""

import importlib
import os
import sys

import cases


def reseed():
    if keras := sys.modules.get("tf_keras" if "TF_USE_LEGACY_KERAS" in os.environ else "keras"):
        keras.utils.set_random_seed(0)


if os.environ.get("KERAS_BACKEND", "tensorflow") == "tensorflow":
    import tensorflow as tf

    # For MirroredStrategy.
    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
# Thirty steps use up most of this allowance on a fast machine, and a slow one would skip the later losses.
if loops := sys.modules.get("stepsight.checking.tensorflow.loop_parts"):
    loops.FREE_SUMS_S = 60
for script in sys.argv[1].split(","):
    importlib.import_module(script)
cases.run(sys.argv[2:], reseed)
