"""What `stepsight run` passes to the processes of its job, and what they report back."""

import os
from contextlib import suppress
from pathlib import Path

import msgspec

VARIABLE = "STEPSIGHT_RUN"


class OptimizeFlags(msgspec.Struct):
    assume_pure: bool = False
    reseed: bool = False
    cache_dir: str | None = None


class RunConfig(msgspec.Struct):
    logdir: str
    warmup: int | None
    """None lets the monitor choose typical steps."""
    steps: int
    results: str
    """A folder in which each process keeps one RunResult."""
    monitor: str
    """The monitor's socket."""
    optimize: OptimizeFlags | None = None


class RunResult(msgspec.Struct):
    traces: dict[str, int] = {}
    """Each trace file, with its number of steps."""
    problems: list[str] = []
    is_idle: bool = False
    """The captured loop was not seen to compute anything."""
    staging: str | None = None
    """Set during a capture: the folder that it is being written to."""
    has_unsaved_trace: bool = False
    unsupported: list[str] = []
    """A sentence for each framework that was imported and is too old."""


def from_environment() -> RunConfig | None:
    """None outside a job, and in a process that has outlived its launcher or runs on another machine."""
    text = os.environ.get(VARIABLE)
    config = msgspec.json.decode(text, type=RunConfig) if text else None
    return config if config and Path(config.results).is_dir() else None


def write_result(folder: str, result: RunResult) -> None:
    write_file(folder, ".json", result)


def write_file(folder: str, suffix: str, content: object) -> None:
    # A process may outlive the launcher, which removes the folder.
    with suppress(FileNotFoundError):
        partial = Path(folder, f"{os.getpid()}.partial")
        partial.write_bytes(msgspec.json.encode(content))
        partial.replace(partial.with_suffix(suffix))


def read_results(folder: str) -> list[RunResult]:
    """There is one for each process that imported a framework."""
    results = []
    for file in sorted(Path(folder).glob("*.json")):
        # Another release of Stepsight, in the script's environment, may have written it.
        with suppress(OSError, msgspec.DecodeError):
            results.append(msgspec.json.decode(file.read_bytes(), type=RunResult))
    return results
