"""How well a posterior predicts its data, and how far it lies from another."""

import math
import warnings
from dataclasses import dataclass

import numpy as np
import ot
import torch
from arviz_stats.base import array_stats
from numpy import ndarray
from scipy.special import logsumexp

from bpinn_cli.analysis.distances import Law, distances

LARGEST_PARETO_K = 0.7
"""Beyond this, importance sampling cannot stand in for fitting without the measurement."""
FEWEST_DRAWS = 25
"""With fewer there is no tail to smooth."""


@dataclass(frozen=True)
class LeaveOneOut:
    """The expected log predictive density, by Pareto-smoothed importance sampling.

    See Vehtari, Gelman and Gabry (2017). `doubtful` counts the rows where that is unreliable.
    """

    elpd: float
    se: float
    doubtful: int

    @classmethod
    def of(cls, log_likelihood: ndarray, total: int) -> LeaveOneOut:
        """From (rows, draws), where the rows are a random part of `total` measurements."""
        rows, draws = log_likelihood.shape
        if draws < FEWEST_DRAWS:
            return cls(math.nan, math.nan, 0)
        # A row that no draw changes has no tail, and needs no weights.
        varies = np.ptp(log_likelihood, axis=1) > 1e-3
        each, shapes = log_likelihood.mean(1), np.zeros(0)
        if varies.any():
            own = log_likelihood[varies]
            with warnings.catch_warnings(action="ignore"):
                weights, shapes = array_stats.psislw(own, axis=-1)
            each[varies] = logsumexp(weights + own, axis=1) - logsumexp(weights, axis=1)
        doubtful = int(np.sum(shapes > LARGEST_PARETO_K))
        return cls(total * float(each.mean()), total * float(each.std()) / rows**0.5, doubtful)


def separation(draws: ndarray, other: ndarray) -> dict[str, float]:
    """`w2` and `tvd` between two sets of (draws, parameters), as the metrics define them."""
    one, two = torch.from_numpy(draws), torch.from_numpy(other)
    found = distances(one, Law.normal("other", two.mean(0), torch.atleast_2d(two.T.cov())))
    if draws.shape[1] == 1:
        found["w2"] = math.sqrt(ot.emd2_1d(draws, other))
    return {key: found[key] for key in ("w2", "tvd")}
