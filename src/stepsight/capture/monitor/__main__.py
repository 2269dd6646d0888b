"""`python -m stepsight.capture.monitor CONFIG`, as `launching` starts it."""

import gc
import os
import shutil
import signal
import socket
import sys
from pathlib import Path

import msgspec

from stepsight.capture.monitor.launching import MonitorConfig

# A scheduler sends these to every process of a job. The monitor stays to record how the job ends.
IGNORED_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2, signal.SIGXCPU)


def main() -> None:
    for number in IGNORED_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    config = msgspec.json.decode(sys.argv[1], type=MonitorConfig)
    with socket.socket(fileno=os.dup(config.listener)) as listener:
        folder = Path(listener.getsockname()).parent
    try:
        from stepsight.capture.monitor.server import Monitor

        monitor = Monitor(config)
        gc.freeze()
        monitor.run()
    finally:
        shutil.rmtree(folder, ignore_errors=True)


main()
