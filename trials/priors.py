"""The problem file's priors, each as its text and as scipy's law."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats

from trials.arrays import Array, rounded


@dataclass(frozen=True)
class Prior:
    """Positive unknowns are sampled as logarithms, in which a product's ridge is straight.

    Such an unknown's `position` is its logarithm, and any other's is its value.
    """

    text: str
    law: Any
    is_positive: bool = True

    def value(self, position: Array) -> Array:
        return np.exp(position) if self.is_positive else position

    def position(self, value: Array) -> Array:
        return np.log(value) if self.is_positive else value

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        return self.position(self.law.rvs(size=count, random_state=rng))

    def log_density(self, position: Array) -> Array:
        """Of the position, so with the logarithm's Jacobian."""
        return self.law.logpdf(self.value(position)) + (position if self.is_positive else 0)


def normal(mean: float, sd: float) -> Prior:
    mean, sd = rounded(mean), rounded(sd, 2)
    return Prior(f"normal({mean:g}, {sd:g})", stats.norm(mean, sd), is_positive=False)


def positive_normal(mean: float, sd: float) -> Prior:
    mean, sd = rounded(mean, 2), rounded(sd, 2)
    law = stats.truncnorm(-mean / sd, np.inf, mean, sd)
    return Prior(f"normal({mean:g}, {sd:g}, lower=0)", law)


def halfnormal(sd: float) -> Prior:
    sd = rounded(sd, 2)
    return Prior(f"halfnormal({sd:g})", stats.halfnorm(scale=sd))


def lognormal(median: float, sd: float) -> Prior:
    median, sd = rounded(median, 2), rounded(sd, 2)
    return Prior(f"lognormal(log({median:g}), {sd:g})", stats.lognorm(sd, scale=median))


def uniform(low: float, high: float) -> Prior:
    low, high = rounded(low), rounded(high)
    return Prior(f"uniform({low:g}, {high:g})", stats.uniform(low, high - low), low >= 0)


def loguniform(low: float, high: float, digits: int = 2) -> Prior:
    low, high = rounded(low, digits), rounded(high, digits)
    return Prior(f"loguniform({low:g}, {high:g})", stats.loguniform(low, high))


def broad(value: float, width: float, rng: np.random.Generator) -> Prior:
    """A prior of any kind that holds a positive value off its centre, and away from its bounds.

    `width` is about the sd of the logarithm.
    """
    sd = width * rng.uniform(0.6, 1.6)
    below, above = np.exp(sd * rng.uniform(1, 3, size=2))
    centre = value * np.exp(sd * rng.uniform(-1.5, 1.5))
    kind = rng.random()
    if kind < 0.5:
        return lognormal(centre, sd)
    if kind < 0.7:
        return loguniform(value / below, value * above)
    if kind < 0.8:
        return uniform(value / below, value * above)
    if kind < 0.9 and width >= 1:
        return halfnormal(value * rng.uniform(0.7, 10))
    return positive_normal(centre, sd * max(centre, value))
