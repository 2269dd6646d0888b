import numpy as np
from numpy.typing import NDArray

MAX_TAGS: int

class TagTable:
    count: int
    def names(self, number: int) -> tuple[bytes, bytes, bytes, bytes]: ...
    def drain(self) -> list[tuple[int, NDArray[np.int64], bool, int]]: ...
