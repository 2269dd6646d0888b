"""The `stepsight.data` logger. It writes to standard error until the program sets up logging of its own."""

import logging
import sys


class _UntilConfigured(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        theirs = (*logging.getLogger().handlers, *logging.getLogger("stepsight").handlers, *log.handlers)
        if all(handler is self for handler in theirs):
            print(f"stepsight: {record.getMessage()}", file=sys.stderr)


log = logging.getLogger("stepsight.data")
log.addHandler(_UntilConfigured())
if log.level == logging.NOTSET and logging.getLogger("stepsight").level == logging.NOTSET:
    log.setLevel(logging.INFO)
