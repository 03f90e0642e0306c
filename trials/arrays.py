"""The shapes that the modules pass to one another."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[np.float64]
type Values = Mapping[str, Array]
"""Each constant and unknown by name, as a column of shape (draws, 1)."""
type Labels = NDArray[np.int64]
type Points = Mapping[str, NDArray[Any]]
"""Each coordinate by name, with shape (points,)."""
type Fields = dict[str, Array]
"""Each field or measured expression by name, with shape (draws, points)."""


def rounded(value: float, digits: int = 3) -> float:
    """To significant digits. Numbers are rounded before use, so files and references agree."""
    return float(f"{value:.{digits}g}")


def all_rounded(values: Array, digits: int) -> Array:
    return np.array([rounded(value, digits) for value in values])
