"""What `stepsight run` and the processes of its job tell each other."""

import os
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


def orders() -> Orders | None:
    text = os.environ.get(VARIABLE)
    return msgspec.json.decode(text, type=Orders) if text else None


def write_receipt(folder: str, receipt: Receipt) -> None:
    # A process may outlive the launcher, and with it the folder.
    if Path(folder).is_dir():
        partial = Path(folder, f"{os.getpid()}.partial")
        partial.write_bytes(msgspec.json.encode(receipt))
        partial.replace(partial.with_suffix(".json"))


def read_receipts(folder: str) -> list[Receipt]:
    return [msgspec.json.decode(file.read_bytes(), type=Receipt) for file in sorted(Path(folder).glob("*.json"))]
