"""Requests for a trace. They pass through the log folder, which reaches the ranks on other machines too."""

import time
from pathlib import Path

import msgspec

from stepsight.model import run_record
from stepsight.model.run_record import RunRecord, TraceRequest


def request_path(logdir: Path, record: RunRecord) -> Path:
    return logdir / run_record.FOLDER / f"{record.rendezvous or record.job}{run_record.REQUEST_SUFFIX}"


def new_request(iteration: int, step_s: float, *, replaces: bool) -> TraceRequest:
    return TraceRequest(
        format=run_record.FORMAT, made=time.time(), iteration=iteration, replaces=replaces, step_s=step_s
    )


def read_request(path: Path) -> TraceRequest | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=TraceRequest)
    except (OSError, msgspec.DecodeError):
        return None
