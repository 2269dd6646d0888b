"""What is too large to read, and the error for a file that cannot be read."""

from stepsight.model.errors import StepsightError

MAX_BYTES = 8 * 2**30
# Real traces shrink 10 to 40 times.
MAX_EXPANSION = 250
EXPANSION_CHECKED_FROM = 128 * 2**20
MAX_NOTES_BYTES = 16 * 2**20
# Picoseconds in int64 reach 106 days; this leaves room to add and subtract them.
MAX_DURATION_PS = 30 * 86400 * 10**12


class UnreadableError(StepsightError):
    """The message continues a sentence that begins with the file's name."""


def too_large() -> UnreadableError:
    return UnreadableError(f"holds more than {MAX_BYTES // 2**30} GiB, the limit for one trace. Capture fewer steps.")


def no_events() -> UnreadableError:
    return UnreadableError("holds no events: nothing ran while the profiler was on.")


def impossible_times() -> UnreadableError:
    return UnreadableError("is damaged: its events lie more than 30 days apart.")
