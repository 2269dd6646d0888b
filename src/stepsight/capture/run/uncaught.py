"""Passes the exception that ended a process of the job to the launcher, which does not read the job's output."""

import sys
from contextlib import suppress
from typing import NamedTuple

# Ranks fail one after another, and the first ones hold the cause.
MAX_PROCESSES = 8
# The monitor is sent these in one message, which must fit a socket's buffer.
MAX_FRAMES = 60
_SUFFIX = ".exception"


class Uncaught(NamedTuple):
    is_of_script: bool
    """Another process may have failed harmlessly, as when a script tries whether a module can be imported."""
    summary: str
    traceback: str
    kind: str
    positions: list[tuple[str, int]]
    """The file and line of its frames, outermost first."""


def note_at_exit() -> None:
    """Python keeps the exception that it has printed, so `sys.excepthook` can stay the script's own."""
    error: BaseException | None = getattr(sys, "last_value", None)
    if error is None or not _ended_process(error):
        return
    import traceback

    from stepsight.capture.run import config

    if run := config.from_environment():
        described = traceback.TracebackException.from_exception(error)
        whole = "".join(described.format())
        # A SyntaxError's place comes first, and is indented.
        summary = next(part for part in described.format_exception_only() if not part.startswith(" "))
        positions = [(_valid(one.filename), one.lineno or 0) for one in described.stack[-MAX_FRAMES:]]
        config.write_file(
            run.results, _SUFFIX, [_valid(summary.strip()), _valid(whole), _valid(type(error).__name__), positions]
        )


def read_uncaught(folder: str, script_pid: int, status: int) -> list[Uncaught]:
    """The script's own comes first, and then the earliest of the others."""
    from pathlib import Path

    import msgspec

    found = []
    for file in Path(folder).glob(f"*{_SUFFIX}"):
        with suppress(OSError, msgspec.DecodeError):
            parts = msgspec.json.decode(file.read_bytes(), type=tuple[str, str, str, list[tuple[str, int]]])
            one = Uncaught(file.stem == str(script_pid), *parts)
            # An exception ends Python with status 1.
            if status == 1 or not one.is_of_script:
                found.append((not one.is_of_script, file.stat().st_mtime_ns, one))
    return [one for *_, one in sorted(found)[:MAX_PROCESSES]]


def _ended_process(error: BaseException) -> bool:
    """Extension modules, consoles and pytest leave exceptions there too, which never reached the outermost frame."""
    if error.__traceback__ is None:
        return isinstance(error, SyntaxError)
    return error.__traceback__.tb_frame.f_back is None


def _valid(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
