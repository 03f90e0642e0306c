"""When an answer is wrong.

If F is the true CDF and q(p) a quantile of n independent draws, then F(q(b)) - F(q(a)) is a sum of
uniform spacings, and so has the law Beta((b - a) n, (1 - b + a) n) whatever the posterior's shape.
A score is the normal deviate with the same tail probability as the mass that the reference finds.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import betainc, ndtri

from trials.arrays import Array

LEVELS = (0.025, 0.16, 0.5, 0.84, 0.975)
INTERVALS = ((0.025, 0.975), (0.16, 0.84))
"""Their masses show an error in width better than either end does."""
LEAST_ESS = 400
"""The least that bpinn accepts. Its own estimate is not used, since that is under test too."""
LIMIT = 4.4
"""Passed by chance in 1e-5 of comparisons, and a problem has fewer than about 100 of them."""
SLACK = 1e-4
"""Of a field's range. A band may be this far off, since a field that the conditions all but fix has
a band narrower than any solver's error. No measurement that bpinn accepts is finer."""
MOST_KURTOSIS = 6
"""With heavier tails, the mean of 400 draws is too far from normal to be scored."""
MOST_SCORE = 37.0
"""Where the tail probability underflows."""


@dataclass(frozen=True)
class Marginal:
    """Weighted draws of one number. The weights add up to 1."""

    draws: Array
    weights: Array
    slack: float = 0

    @cached_property
    def ess(self) -> float:
        return float(1 / (self.weights @ self.weights))

    def mass(self, low: float, high: float) -> tuple[float, float]:
        """The least and the most between two points, each of which may move by the slack."""
        least = (self.draws > low + self.slack) & (self.draws < high - self.slack)
        most = (self.draws >= low - self.slack) & (self.draws <= high + self.slack)
        return float(self.weights @ least), float(self.weights @ most)


@dataclass(frozen=True)
class Estimate:
    """What bpinn says of one number: quantiles by level, and for a field its mean."""

    quantiles: Mapping[float, float]
    mean: float | None = None


@dataclass(frozen=True)
class Discrepancy:
    score: float
    name: str

    @property
    def is_wrong(self) -> bool:
        return self.score > LIMIT


def worst_discrepancy(
    marginals: Mapping[str, Marginal], estimates: Mapping[str, Estimate]
) -> Discrepancy:
    """An estimate that is absent or not a number has the highest score."""
    scores = {name: _score(marginal, estimates.get(name)) for name, marginal in marginals.items()}
    worst = max(scores, key=scores.__getitem__)
    return Discrepancy(scores[worst], worst)


def quantile_score(marginal: Marginal, quantiles: Mapping[float, float], ess: float) -> float:
    """The highest score of these quantiles, if they came from `ess` independent draws."""
    size = 1 / (1 / ess + 1 / marginal.ess)
    spans = [(level, -np.inf, value) for level, value in quantiles.items()]
    spans += [(b - a, quantiles[a], quantiles[b]) for a, b in INTERVALS if a in quantiles]
    tail = 0.5
    for level, low, high in spans:
        least, most = np.clip(marginal.mass(low, high), 0, 1)
        inside, outside = level * size, (1 - level) * size
        tail = min(tail, betainc(inside, outside, most), betainc(outside, inside, 1 - least))
    return min(abs(float(ndtri(tail))), MOST_SCORE)


def _score(marginal: Marginal, estimate: Estimate | None) -> float:
    if (
        estimate is None
        or not np.isfinite([*estimate.quantiles.values(), estimate.mean or 0]).all()
    ):
        return MOST_SCORE
    score = quantile_score(marginal, estimate.quantiles, LEAST_ESS)
    return score if estimate.mean is None else max(score, _mean_score(marginal, estimate.mean))


def _mean_score(marginal: Marginal, mean: float) -> float:
    centre = marginal.weights @ marginal.draws
    excess = abs(mean - centre) - marginal.slack
    if excess <= 0:
        return 0.0
    variance = marginal.weights @ (marginal.draws - centre) ** 2
    if variance**2 == 0:
        return MOST_SCORE
    if marginal.weights @ (marginal.draws - centre) ** 4 > MOST_KURTOSIS * variance**2:
        return 0.0
    return min(float(excess / np.sqrt(variance * (1 / LEAST_ESS + 1 / marginal.ess))), MOST_SCORE)
