import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def real_logs(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """What write_real_logs.py writes. Several folders of tests import this fixture, and share one copy."""
    folder = tmp_path_factory.getbasetemp() / "real-logs"
    if not folder.exists():
        unfinished = tmp_path_factory.mktemp("writing")
        script = Path(__file__).with_name("write_real_logs.py")
        done = subprocess.run([sys.executable, "-P", script, unfinished], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        unfinished.rename(folder)
    return folder
