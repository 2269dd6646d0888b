import numpy as np
from numpy.typing import NDArray

def separators(data: memoryview, opening: int, most: int) -> NDArray[np.int64] | None: ...
