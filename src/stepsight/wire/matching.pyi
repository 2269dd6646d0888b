import numpy as np
from numpy.typing import NDArray

def first_indices(keys: NDArray[np.int64], wanted: NDArray[np.int64]) -> NDArray[np.int64]: ...
