"""The law of an inferred noise level, given the residuals."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, pairwise

import numpy as np
import torch
from numpy import ndarray

from bpinn_cli.problem.priors import Prior
from bpinn_cli.problem.schema import Observation

TABLED = 7.0
"""How far beyond its prior the logarithm of a level is tabled."""


@dataclass(frozen=True)
class Level:
    """The noise level of `count` rows: a known number, or with a prior the unknown `name`."""

    size: float | Prior
    count: int
    name: str = ""

    @classmethod
    def each(cls, observations: Iterable[Observation]) -> list[Level]:
        """One for each column, or one for all where they have the same number."""
        levels = [
            cls(o.sigma_prior, len(o.data.values), o.sigma_name)
            if o.infers_sigma
            else cls(o.stated_sigma or 1.0, len(o.data.values))
            for o in observations
        ]
        if all(not level.name and level.size == levels[0].size for level in levels):
            return [cls(levels[0].size, sum(level.count for level in levels))]
        return levels


def slices(counts: Iterable[int]) -> list[slice]:
    """Of consecutive parts with these lengths."""
    return [slice(*ends) for ends in pairwise(accumulate(counts, initial=0))]


def noise_moments(prior: Prior, squares: float, freedom: float) -> tuple[float, float]:
    """Of z under N(z) sigma^-freedom exp(-squares / (2 sigma^2)), on ever finer grids."""
    mean, sd = 0.0, 1.0
    for _ in range(4):
        grid = mean + sd * torch.linspace(-8, 8, 257, dtype=torch.float64)
        sigma = prior.value(grid)
        energy = grid**2 / 2 + max(freedom, 0) * sigma.log() + squares / sigma**2 / 2
        weights = (-energy).nan_to_num(-1e300).softmax(0)
        mean = float(weights @ grid)
        sd = max(float(weights @ (grid - mean) ** 2) ** 0.5, sd / 16)
    return mean, sd


def best_level(prior: Prior, squares: ndarray, count: ndarray | int) -> tuple[ndarray, ndarray]:
    """The z that maximises the same with `count` for the freedom, and its sd by the curvature."""
    grid, logs, slopes = log_levels(prior)
    z = np.interp(np.log(squares / np.maximum(count, 1)) / 2, logs, grid).clip(-4, 4)
    z = np.nan_to_num(z)
    for _ in range(6):
        slope, ratio = np.interp(z, grid, slopes), squares * np.exp(-2 * np.interp(z, grid, logs))
        # Against a bound, the level's own curvature in z acts as more prior.
        curvature = (
            1 + z * z * (slope < 0.3 * slopes.max()) + 2 * np.maximum(ratio, count) * slope**2
        )
        change = np.nan_to_num((z + (count - ratio) * slope) / curvature).clip(-2, 2)
        z = (z - change).clip(grid[0], grid[-1])
    return z, curvature**-0.5


def near_best_level(prior: Prior, squares: ndarray, count: int) -> tuple[ndarray, ndarray]:
    """The same from a table, for many sums of squares."""
    knots, z, sd = _best_levels(prior, count)
    logs = np.log(squares / count) / 2
    return np.interp(logs, knots, z), np.interp(logs, knots, sd)


@lru_cache(256)
def _best_levels(prior: Prior, count: int) -> tuple[ndarray, ndarray, ndarray]:
    grid, logs, _ = log_levels(prior)
    low, high = np.interp([-5, 5], grid, logs)
    knots = np.linspace(low - TABLED, high + TABLED, 4096)
    return knots, *best_level(prior, count * np.exp(2 * knots), count)


@lru_cache(256)
def log_levels(prior: Prior) -> tuple[ndarray, ndarray, ndarray]:
    grid = torch.linspace(-30, 30, 2401, dtype=torch.float64)
    values, slopes = prior.value_and_slope(grid)
    return (
        grid.numpy(),
        values.clamp(min=1e-150).log().numpy(),
        (slopes / values).nan_to_num().numpy(),
    )


def level_sd(prior: Prior, z: ndarray, count: int) -> ndarray:
    """Of z there, by Fisher's information."""
    grid, _, slopes = log_levels(prior)
    return (1 + 2 * count * np.interp(z, grid, slopes) ** 2) ** -0.5
