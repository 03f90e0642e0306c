"""The laws that a measurement may follow, given its mean, its scale and its shape.

Lognormal noise is normal noise on the logarithm, which `Observation.additive` takes.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy
from numpy import ndarray
from scipy.special import ndtri

LEAST_COUNT = 1e-12
"""A mean that rounding has left just below zero still allows a count of zero."""


@dataclass(frozen=True)
class Family:
    """`arguments(mean, scale, shape)` are those of the law with this `name` in scipy.stats."""

    name: str
    arguments: Callable[[ndarray, ndarray, ndarray], tuple[ndarray, ...]]
    counts: bool = False

    @property
    def law(self) -> Any:
        return getattr(scipy.stats, self.name)

    def log_density(
        self,
        values: ndarray,
        censored: ndarray | None,
        mean: ndarray,
        scale: ndarray,
        shape: ndarray,
    ) -> ndarray:
        """Row by row. `censored` is -1 where a value is only an upper limit, and 1 for a lower."""
        values, *arguments = np.broadcast_arrays(
            values[:, None], *self.arguments(mean, scale, shape)
        )
        result = (self.law.logpmf if self.counts else self.law.logpdf)(values, *arguments)
        for side, tail in (
            ((-1, self.law.logcdf), (1, self.law.logsf)) if censored is not None else ()
        ):
            rows = censored == side
            limits = np.ceil(values[rows]) - 1 if self.counts and side < 0 else values[rows]
            result[rows] = tail(limits, *(part[rows] for part in arguments))
        return result

    def deviates(
        self,
        values: ndarray,
        censored: ndarray | None,
        mean: ndarray,
        scale: ndarray,
        shape: ndarray,
    ) -> ndarray:
        """Residuals that are standard normal if the law is right (Dunn and Smyth, 1996).

        A count, or a censored value, stands for a range of quantiles, and gets a random one.
        """
        arguments = self.arguments(mean, scale, shape)
        low, high = (self.law.cdf(values - self.counts * back, *arguments) for back in (1, 0))
        if censored is not None:
            low, high = (
                np.select([censored < 0, censored > 0], [0.0, high], low),
                np.select([censored < 0, censored > 0], [low, 1.0], high),
            )
        quantiles = low + np.random.default_rng(0).random(len(values)) * (high - low)
        return ndtri(quantiles.clip(1e-16, 1 - 1e-16))

    def draw(
        self, mean: ndarray, scale: ndarray, shape: ndarray, generator: np.random.Generator
    ) -> ndarray:
        return self.law.rvs(
            *self.arguments(mean, scale, shape), size=mean.shape, random_state=generator
        )


class _Normal(Family):
    """The usual run then has no need of scipy.stats, which is slow to import."""

    def log_density(
        self,
        values: ndarray,
        censored: ndarray | None,
        mean: ndarray,
        scale: ndarray,
        shape: ndarray,
    ) -> ndarray:
        if censored is not None:
            return super().log_density(values, censored, mean, scale, shape)
        return normal_log_density((values[:, None] - mean) / scale) - np.log(scale)

    def draw(
        self, mean: ndarray, scale: ndarray, shape: ndarray, generator: np.random.Generator
    ) -> ndarray:
        return mean + scale * generator.standard_normal(mean.shape)


def normal_log_density(standard: ndarray) -> ndarray:
    return -(np.square(standard) + np.log(2 * np.pi)) / 2


def _count(mean: ndarray) -> ndarray:
    return np.where(mean > -1e-3, np.maximum(mean, LEAST_COUNT), np.nan)


NORMAL = _Normal("norm", lambda mean, scale, _: (mean, scale))
FAMILIES = {
    "normal": NORMAL,
    "lognormal": NORMAL,
    "student_t": Family("t", lambda mean, scale, df: (df, mean, scale)),
    "poisson": Family("poisson", lambda mean, *_: (_count(mean),), counts=True),
    "negative_binomial": Family(
        "nbinom", lambda mean, _, size: (size, size / (size + _count(mean))), counts=True
    ),
}
