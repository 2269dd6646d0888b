from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

_Numbers: TypeAlias = NDArray[np.int64]
_Small: TypeAlias = NDArray[np.uint8]

class WireError(ValueError):
    cut_off: bool
    at: int

def children(data: memoryview, start: int, end: int, number: int, most: int) -> tuple[_Numbers, _Numbers] | None: ...
def next_events(
    data: memoryview, start: int, end: int, unwanted: _Numbers, most: int, others: _Numbers
) -> tuple[_Numbers, _Numbers, int]: ...
def field(
    data: memoryview, starts: _Numbers, ends: _Numbers, number: int, sized: bool
) -> tuple[_Numbers, _Numbers]: ...
def events(
    data: memoryview, starts: _Numbers, ends: _Numbers, stats_field: int, wanted: _Numbers
) -> tuple[_Numbers, tuple[list[int], tuple[_Numbers, _Small, _Numbers, _Numbers]]]: ...
