from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

_Numbers: TypeAlias = NDArray[np.int64]
_Small: TypeAlias = NDArray[np.uint8]

class WireError(ValueError):
    cut_off: bool
    at: int

def children(data: memoryview, start: int, end: int, number: int) -> tuple[_Numbers, _Numbers]: ...
def without(data: memoryview, starts: _Numbers, ends: _Numbers, unwanted: _Numbers) -> int: ...
def field(
    data: memoryview, starts: _Numbers, ends: _Numbers, number: int, sized: bool
) -> tuple[_Numbers, _Numbers]: ...
def events(
    data: memoryview, starts: _Numbers, ends: _Numbers, stats_field: int, wanted: _Numbers
) -> tuple[_Numbers, tuple[_Numbers, _Small, _Small, _Numbers, _Numbers]]: ...
