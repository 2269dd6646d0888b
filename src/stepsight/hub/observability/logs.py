"""What the hub writes to standard error: a few sentences for a person, or a JSON line for everything."""

import json
import logging
import socket
import sys
from datetime import UTC, datetime

from stepsight.model.text import printable

events = logging.getLogger("stepsight.events")
"""Requests and audit events, with `extra={"fields": ...}`. A path, query or header may be a secret: give none."""


def set_up(style: str) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Json() if style == "json" else _Sentences())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    logging.raiseExceptions = False  # The terminal may be gone while the hub lives on.
    logging.getLogger("stepsight").setLevel(logging.INFO)
    events.setLevel(logging.INFO if style == "json" else logging.WARNING)


class _Sentences(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return f"stepsight: {printable(record.message)}"


class _Json(logging.Formatter):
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
