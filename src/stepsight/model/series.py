"""The values of one tag in one run."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class Series:
    """All points of the current attempt, in step order. Points that share a step stay in the order written."""

    steps: NDArray[np.int64]
    values: NDArray[np.float64]
    wall_times: NDArray[np.float64]
    """Seconds since 1970. NaN if the log does not record them."""
    superseded: tuple["Series", ...] = ()
    """The points that each restart replaced, oldest restart first."""

    def __len__(self) -> int:
        return len(self.steps)
