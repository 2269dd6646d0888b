"""Runs the scripts in `compiled_scripts/`, each of which holds many small trainings."""

import functools
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

SCRIPTS = Path(__file__).with_name("compiled_scripts")
_SHARED = ("curves_adam", "raw_pixels", "cut_gradient", "nan_gradient", "folds_without_a_reset")
_KERAS_3 = (*_SHARED, "batches_with_labels_of_minus_one", "healthy_unused_head")
# A process's environment, scripts and cases. Importing and compiling are slow, so the other backends run only the cases
# in which they take another path than TensorFlow.
PROCESSES = {
    "tensorflow": ({"KERAS_BACKEND": "tensorflow"}, "keras_fit,tf_loops,tf_datasets", ("*",)),
    "jax": (
        {"KERAS_BACKEND": "jax"},
        "keras_fit",
        (*_KERAS_3, "softmax_for_logits", "raw_batches"),
    ),
    "torch": ({"KERAS_BACKEND": "torch"}, "keras_fit", (*_KERAS_3, "nan_layer", "nan_row")),
    "tf_keras": (
        {"TF_USE_LEGACY_KERAS": "1"},
        "keras_fit",
        (
            *_SHARED,
            "unfrozen_late",
            "raw_dataset",
            "healthy_gan",
            "augmented_validation",
            "four_labels_for_a_binary_loss",
        ),
    ),
    "jax_alone": ({"KERAS_BACKEND": "jax"}, "jax_loops", ("*",)),
    "tf_held": ({"TF_USE_LEGACY_KERAS": "1"}, "held_device", ("*",)),
    "jax_held": ({"KERAS_BACKEND": "jax"}, "held_device", ("*",)),
}


@functools.cache
def _run(process, launcher, cases=()):
    settings, scripts, usual = PROCESSES[process]
    environment = os.environ | settings | {"STEPSIGHT_DEBUG": "1", "OMP_NUM_THREADS": "1"}
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, *launcher, str(SCRIPTS / "main.py"), scripts, *(cases or usual)]
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=1800)
        assert done.returncode == 0, done.stderr[-6000:]
        return json.loads(Path(folder, "results.json").read_text())


def _of_script(script, results):
    return {name.partition(".")[2]: result for name, result in results.items() if name.startswith(f"{script}.")}


def results_of(script, process="tensorflow"):
    """What each case returned, and what the checks sent while it ran."""
    # With `--optimize`, the dataset that is read may be ours, and the one that is linted must be the user's.
    flags = ("--optimize",) if process == "tensorflow" else ()
    # A trace begins by waiting for the device.
    flags += ("--warmup", "1000000") if process.endswith("_held") else ()
    return _of_script(script, _run(process, ("-m", "stepsight", "run", *flags, "--logdir", "logs")))


def plain_results_of(script, process="tensorflow", cases=("healthy_*",)):
    return _of_script(script, _run(process, (), cases))


def warnings_of(result):
    assert not result["failures"]
    return [one for one in result["findings"] if one["severity"] != "info"]


def assert_found(script, result, rule, words):
    """The case gets this one warning, on a line that is marked `# cause`."""
    (finding,) = warnings_of(result)
    assert finding["rule"] == rule
    assert words in finding["evidence"]
    file, line = finding["source"].rsplit(":", 1)
    assert file.endswith(f"{script}.py")
    assert (SCRIPTS / f"{script}.py").read_text().splitlines()[int(line) - 1].endswith("# cause")
