"""The values of one tag in one run."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class Series:
    """Every point of the current attempt, in step order; points on one step keep the order they were written in."""

    steps: NDArray[np.int64]
    values: NDArray[np.float64]
    wall_times: NDArray[np.float64]
    """Seconds since 1970."""
    superseded: tuple["Series", ...] = ()
    """The points that each restart replaced, oldest restart first."""

    def __len__(self) -> int:
        return len(self.steps)
