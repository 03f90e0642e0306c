"""Importance weights."""

import numpy as np
from numpy.typing import NDArray

from trials.arrays import Array


def normalised(log_weights: Array) -> Array:
    weights = np.exp(log_weights - log_weights.max())
    return weights / weights.sum()


def effective_size(weights: Array) -> float:
    """Kish's (sum w)^2 / sum w^2."""
    return float(weights.sum() ** 2 / (weights @ weights))


def resample(weights: Array, count: int, rng: np.random.Generator) -> NDArray[np.intp]:
    """Systematic resampling."""
    total = np.cumsum(weights)
    return np.searchsorted(total, (np.arange(count) + rng.random()) / count * total[-1])
