import numpy as np
from numpy.typing import NDArray

def envelope(
    xs: NDArray[np.float64], values: NDArray[np.float64], start: int, stop: int, columns: int, low: float, high: float
) -> NDArray[np.int64]: ...
def smooth_at(values: NDArray[np.float64], chosen: NDArray[np.int64], weight: float) -> NDArray[np.float64]: ...
