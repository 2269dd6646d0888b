"""Logging to standard error: plain text for people, or JSON lines that also cover requests and audit events."""

import json
import logging
import socket
import sys
from datetime import UTC, datetime

from stepsight.model.text import printable

events = logging.getLogger("stepsight.events")
"""Logs requests and audit events, with `extra={"fields": ...}`. Never log a path, query or header: it may be secret."""


def set_up(style: str) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_JsonFormatter() if style == "json" else _TextFormatter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    logging.raiseExceptions = False  # The hub may outlive its terminal.
    logging.getLogger("stepsight").setLevel(logging.INFO)
    events.setLevel(logging.INFO if style == "json" else logging.WARNING)


class _TextFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return f"stepsight: {printable(record.message)}"


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "host": socket.gethostname(),
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line)
