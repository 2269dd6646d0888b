import gc
import os
from pathlib import Path

import pytest

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
# Idle threads that spin would take the cores from the other workers.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("PYTHONPATH", str(Path(__file__).with_name("startup")))
# Workers start that way too, but they profile steps, where a rare and long collection would show.
gc.set_threshold(700)
# A worker takes whole files, so the longest must not come last.
LONGEST_FILES = (
    "test_kubernetes.py",
    "test_kubernetes_lifecycle.py",
    "test_libraries.py",
    "test_run.py",
    "test_run_keras.py",
    "test_sampler.py",
    "test_random_pipelines.py",
    "test_replicas.py",
)


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.name not in LONGEST_FILES)


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("STEPSIGHT_NO_SKIPS") and reporter and reporter.stats.get("skipped"):
        reporter.write_line("\nTests were skipped, and STEPSIGHT_NO_SKIPS forbids that.", red=True)
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
