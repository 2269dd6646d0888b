"""A model's graph as the page draws it, whatever wrote it."""

import msgspec

from stepsight.wire.messages import UnreadableValueError

LONGEST_ATTRIBUTE = 300
MOST_NODES = 200_000
# Each of a scope's nodes repeats its name.
LONGEST_SCOPE = 1000


class Node(msgspec.Struct, omit_defaults=True):
    name: str
    """Slashes in it separate scopes."""
    op: str
    inputs: list[str] = []
    after: list[str] = []
    """Nodes that must run first, though they pass no data."""
    shape: str = ""
    attributes: dict[str, str] = {}


def check_size(nodes: int, scope: str = "") -> None:
    if nodes > MOST_NODES:
        raise UnreadableValueError(f"This graph has more than {MOST_NODES:,} nodes, which is the most that are drawn.")
    if len(scope) > LONGEST_SCOPE:
        raise UnreadableValueError(f"A scope of this graph has a name of more than {LONGEST_SCOPE:,} characters.")


def shortened(text: str) -> str:
    return text if len(text) <= LONGEST_ATTRIBUTE else f"{text[:LONGEST_ATTRIBUTE]}…"


def shape_text(sizes: list[int | None]) -> str:
    return (
        " \N{MULTIPLICATION SIGN} ".join("?" if size is None or size < 0 else str(size) for size in sizes) or "scalar"
    )
