"""The thread that waits for TensorFlow's tensors. Ops run asynchronously here, and an empty queue holds them up."""

import subprocess
import sys
import textwrap

import pytest

pytestmark = pytest.mark.framework_process

PRELUDE = """
import os, sys, threading
import numpy as np
import tensorflow as tf
from stepsight.checking.devices import tf_copy
from stepsight.checking.devices.tf_copy import TfCopy

gate = tf.queue.FIFOQueue(1, "float32", shapes=[()])
held = tf.function(lambda: gate.dequeue())
held.get_concrete_function()

def on_another_thread(function):
    thread = threading.Thread(target=function)
    thread.start()
    thread.join()

def values_of(copy):
    assert copy.done.wait(120)
    return [one if one is None else one.tolist() for one in copy.values]
"""


def run(script):
    code = PRELUDE + textwrap.dedent(script)
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=300)


def test_mixed_tensors_a_backlog_a_fork_and_a_failed_op():
    done = run("""
        mixed = [tf.ones((2, 1)), tf.constant(2**40), tf.constant(3.0), tf.range(70_000.0), tf.ones(1, "bfloat16")]
        assert values_of(TfCopy(mixed)) == [[[1], [1]], 2**40, 3, list(range(70_000)), [1]]

        tf.config.experimental.set_synchronous_execution(False)
        late = held()
        # The backlog is counted once the reader is held up. Until then, it may empty it at any moment.
        is_reading, to_arrays = threading.Event(), tf_copy._to_arrays
        tf_copy._to_arrays = lambda tensors: is_reading.set() or to_arrays(tensors)
        copies = [TfCopy([late])]
        assert is_reading.wait(120)
        *copies, refused = *copies, *(TfCopy([late]) for _ in range(tf_copy.MAX_BACKLOG + 1))
        assert not any(one.is_ready() for one in copies) and refused.is_ready() and refused.values == [None]
        if not (child := os.fork()):
            os._exit(tf_copy._reader.cache_info().currsize)
        assert os.waitpid(child, 0)[1] == 0
        on_another_thread(lambda: gate.enqueue(7.0))
        assert all(values_of(one) == [7] for one in copies)

        failing = held()
        copy = TfCopy([failing])
        on_another_thread(gate.close)
        assert values_of(copy) == [None]
        try:
            failing.numpy()
        except tf.errors.OutOfRangeError:
            tf.experimental.async_clear_error()
            print("The script got its error.")
        assert values_of(TfCopy([tf.constant(1.0)])) == [1]
    """)
    assert (done.returncode, done.stdout) == (0, "The script got its error.\n"), done.stderr


def test_a_read_that_never_ends_does_not_hold_up_the_exit():
    done = run("""
        tf_copy._to_arrays = lambda _: threading.Event().wait()
        TfCopy([tf.constant(1.0)])
        sys.exit(7)
    """)
    assert done.returncode == 7 and "Traceback" not in done.stderr, done.stderr
