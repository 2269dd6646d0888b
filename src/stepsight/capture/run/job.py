"""What `stepsight run` and the processes of its job tell each other."""

import os
from contextlib import suppress
from pathlib import Path

import msgspec

VARIABLE = "STEPSIGHT_RUN"


class Orders(msgspec.Struct):
    logdir: str
    warmup: int
    steps: int
    receipts: str
    """A folder, in which each process keeps one file."""


class Receipt(msgspec.Struct):
    trace: str | None = None
    steps: int = 0
    troubles: list[str] = []
    is_idle: bool = False
    """The captured loop was not seen to compute anything."""
    staging: str | None = None
    """Set during a capture: the folder that it is being written to."""
    unsupported: list[str] = []
    """A sentence for each framework that was imported and is too old."""


def orders() -> Orders | None:
    text = os.environ.get(VARIABLE)
    return msgspec.json.decode(text, type=Orders) if text else None


def write_receipt(folder: str, receipt: Receipt) -> None:
    # A process may outlive the launcher, and with it the folder.
    with suppress(FileNotFoundError):
        partial = Path(folder, f"{os.getpid()}.partial")
        partial.write_bytes(msgspec.json.encode(receipt))
        partial.replace(partial.with_suffix(".json"))


def read_receipts(folder: str) -> list[Receipt]:
    """There is one for each process that imported a framework."""
    receipts = []
    for file in sorted(Path(folder).glob("*.json")):
        # Another release of Stepsight, in the script's environment, may have written it.
        with suppress(OSError, msgspec.DecodeError):
            receipts.append(msgspec.json.decode(file.read_bytes(), type=Receipt))
    return receipts
