"""JSON has no non-finite numbers, so they become the strings that TensorBoard uses."""

import math

import numpy as np
from numpy.typing import NDArray

_SPELLINGS = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}


def json_number(number: float) -> float | str:
    return number if math.isfinite(number) else _SPELLINGS[repr(number)]


def json_numbers(numbers: NDArray[np.floating]) -> list[float | str]:
    result: list[float | str] = list(numbers.tolist())
    for index in np.flatnonzero(~np.isfinite(numbers)).tolist():
        result[index] = _SPELLINGS[repr(result[index])]
    return result
