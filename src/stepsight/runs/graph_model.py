"""A model's graph as the page draws it, whatever wrote it."""

import msgspec

LONGEST_ATTRIBUTE = 300


class Node(msgspec.Struct, omit_defaults=True):
    name: str
    """Slashes in it separate scopes."""
    op: str
    inputs: list[str] = []
    after: list[str] = []
    """Nodes that must run first, though they pass no data."""
    shape: str = ""
    attributes: dict[str, str] = {}


def shortened(text: str) -> str:
    return text if len(text) <= LONGEST_ATTRIBUTE else f"{text[:LONGEST_ATTRIBUTE]}…"


def shape_text(sizes: list[int | None]) -> str:
    return (
        " \N{MULTIPLICATION SIGN} ".join("?" if size is None or size < 0 else str(size) for size in sizes) or "scalar"
    )
