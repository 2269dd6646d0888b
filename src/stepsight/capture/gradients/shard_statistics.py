"""What one rank measured of its shard of a weight, and how such pieces add up to a layer."""

import math
from collections import defaultdict
from collections.abc import Sequence

import msgspec
import numpy as np

from stepsight.capture.gradients.log import Layer
from stepsight.capture.gradients.ranks import MAX_MESSAGE_BYTES


class Piece(msgspec.Struct, array_like=True):
    size: int
    """How many of the weight's values it accounts for."""
    norm: float | None = None
    """None without a gradient."""
    sample: bytes = b""
    """Of the gradient, in float32."""
    block: tuple[int, ...] = ()
    """Pieces in one block number their units in the same way. Their `terms`, if any, add up to the same values."""
    first_unit: int = 0
    alive: bytes = b""
    """A bit for each unit from `first_unit` on: whether any of its gradient here is not zero."""
    terms: bytes | None = None
    """In float64, a gradient that is still to be summed over ranks. Its norm needs the whole sum."""
    weight_norm: float = 0.0
    change_norm: float = 0.0
    """Both norms are of the same sample of the weights."""


def encode(pieces: dict[str, Piece]) -> bytes:
    message = msgspec.msgpack.encode(pieces)
    if len(message) > MAX_MESSAGE_BYTES:
        message = msgspec.msgpack.encode({name: msgspec.structs.replace(p, sample=b"") for name, p in pieces.items()})
    return message


def decode(message: bytes) -> dict[str, Piece]:
    return msgspec.msgpack.decode(message, type=dict[str, Piece])


def combine(name: str, shape: Sequence[int], pieces: Sequence[Piece], *, has_units: bool) -> Layer | None:
    """None unless the pieces account for each of the weight's values once."""
    dead_share = None
    if any(piece.terms is not None for piece in pieces):
        blocks = defaultdict(list)
        for piece in pieces:
            if piece.terms is None:
                return None
            blocks[piece.block].append(np.frombuffer(piece.terms))
        sample = np.concatenate([np.sum(terms, axis=0) for terms in blocks.values()])
        size, norm = len(sample), float(np.linalg.norm(sample))
    else:
        size, norm = sum(piece.size for piece in pieces), math.hypot(*(piece.norm or 0 for piece in pieces))
        is_sampled = all(piece.sample for piece in pieces if piece.norm)
        sample = np.frombuffer(b"".join(piece.sample for piece in pieces if is_sampled), np.float32).astype(np.float64)
        if has_units and any(piece.alive for piece in pieces):
            dead_share = 1 - _units_alive(pieces) / shape[0]
    if size != math.prod(shape):
        return None
    weight_norm = math.hypot(*(piece.weight_norm for piece in pieces))
    ratio = math.hypot(*(piece.change_norm for piece in pieces)) / weight_norm if weight_norm else None
    return Layer(name, norm, dead_share, sample, ratio)


def _units_alive(pieces: Sequence[Piece]) -> int:
    """One unit's weights may lie on several ranks."""
    blocks: dict[tuple[int, ...], int] = defaultdict(int)
    for piece in pieces:
        blocks[piece.block] |= int.from_bytes(piece.alive, "little") << piece.first_unit
    return sum(bits.bit_count() for bits in blocks.values())
