"""How a board is launched and what it reports, wherever it runs."""

import re
from typing import Annotated, Any

import msgspec

from stepsight.hub.backends.base import LONGEST_LOG, Launch
from stepsight.hub.types import Size
from stepsight.model.text import printable

BOARD_MODULE = "stepsight.board"
ENVIRONMENT = {
    "PYTHONUTF8": "1",
    "PYTHONUNBUFFERED": "1",
    # NumPy would start a spinning thread for each core, and a board does no linear algebra.
    "OPENBLAS_NUM_THREADS": "1",
}
STATUS_PATH = "/_api/status"
STATUS_WITHIN_S, ANSWERS_WITHIN_S = 5, 20
LONGEST_STATUS = 16 << 20
LONGEST_REASON = 1000
SILENT = "It stopped answering."
# The rest of its memory is for Python, for answering queries and for reading traces.
SHARE_FOR_POINTS = 0.5
BAD_USAGE = 2
# It names an address that nobody else can reach, and a key to press.
GREETING = re.compile(r"^(Stepsight \S+ at (unix|http):.*|stepsight: Other machines can connect\..*)\n", re.M)


class Status(msgspec.Struct):
    last_activity: Annotated[float, msgspec.Meta(ge=0)] | None
    problems: list[str]

    @property
    def warning(self) -> str | None:
        return printable(" ".join(map(without_variables, self.problems[:3]))[:LONGEST_REASON]) or None


def launch_file(launch: Launch, mounts: list[dict[str, Any]], **more: object) -> bytes:
    settings = {
        "mounts": mounts,
        "title": f"{launch.workspace}/{launch.name}",
        "secret": launch.secret,
        "memory_budget": int((launch.size.memory_mib << 20) * SHARE_FOR_POINTS),
    }
    return msgspec.json.encode(settings | more)


def without_variables(text: str) -> str:
    """A store's advice names environment variables, which mean nothing to a member of a hub."""
    return re.sub(r" (Check|Renew|Set) (AWS|OSS)_.*", "", text)


def shown_log(output: str) -> str:
    return printable(without_variables(GREETING.sub("", output))[-LONGEST_LOG:], keep_newlines=True)


def out_of_memory(size: Size) -> str:
    return f"It ran out of its {size.memory_gib:g} GiB of memory."


def explain_exit(status: int, log: str, size: Size) -> tuple[str, bool]:
    """The reason, and whether another launch would end in the same way."""
    last_line = log.strip().rpartition("\n")[2].removeprefix("stepsight: ")[:LONGEST_REASON]
    if "MemoryError" in last_line:
        return out_of_memory(size), False
    if status == BAD_USAGE and last_line:
        return last_line, True
    # Bubblewrap and container runtimes report a signal as a shell does.
    if status < 0 or status > 128:
        return f"It was killed by signal {-status if status < 0 else status - 128}.", False
    last_words = f": {last_line.rstrip('.')}" if status and last_line else ""
    return f"It ended with status {status}{last_words}.", False
