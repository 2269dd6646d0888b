import numpy as np
from numpy.typing import NDArray

MOST_TRACKS: int

class TrackTable:
    count: int
    def names(self, number: int) -> tuple[bytes, bytes, bytes, bytes]: ...
    def drain(self) -> list[tuple[int, NDArray[np.int64], bool, int]]: ...
