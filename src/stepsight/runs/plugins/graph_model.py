"""A model's graph as the page draws it, independent of the framework that logged it."""

import msgspec

from stepsight.wire.messages import UnreadableValueError

MAX_ATTRIBUTE_LENGTH = 300
MAX_NODES = 200_000
# Every node in a scope repeats the scope's name, so a long name would multiply the memory.
MAX_SCOPE_LENGTH = 1000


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
    if nodes > MAX_NODES:
        raise UnreadableValueError(f"This graph has more than {MAX_NODES:,} nodes, which is the most that are drawn.")
    if len(scope) > MAX_SCOPE_LENGTH:
        raise UnreadableValueError(f"A scope of this graph has a name of more than {MAX_SCOPE_LENGTH:,} characters.")


def shortened(text: str) -> str:
    return text if len(text) <= MAX_ATTRIBUTE_LENGTH else f"{text[:MAX_ATTRIBUTE_LENGTH]}…"


def shape_text(sizes: list[int | None]) -> str:
    return (
        " \N{MULTIPLICATION SIGN} ".join("?" if size is None or size < 0 else str(size) for size in sizes) or "scalar"
    )
