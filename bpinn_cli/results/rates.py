"""How fast an error falls with the number of measurements."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Curve:
    """Positive errors at sizes, which may repeat for replicates."""

    sizes: np.ndarray
    errors: np.ndarray

    @classmethod
    def of(cls, sizes: Sequence[float], errors: Sequence[float | None]) -> Curve:
        values = np.array(errors, dtype=float)
        return cls(np.array(sizes, dtype=float)[values > 0], values[values > 0])

    def averaged(self) -> tuple[np.ndarray, np.ndarray]:
        """Each size, and the geometric mean of its errors."""
        sizes, group = np.unique(self.sizes, return_inverse=True)
        return sizes, np.exp(np.bincount(group, np.log(self.errors)) / np.bincount(group))

    def slope(self) -> tuple[float, float]:
        """Of log error on log size by least squares, and its standard error. NaN if unknown."""
        if len(set(self.sizes)) < 2:
            return np.nan, np.nan
        x, y = (values - values.mean() for values in (np.log(self.sizes), np.log(self.errors)))
        slope = x @ y / (x @ x)
        variance = np.sum((y - slope * x) ** 2) / (len(x) - 2) if len(x) > 2 else np.nan
        return float(slope), float(np.sqrt(variance / (x @ x)))
