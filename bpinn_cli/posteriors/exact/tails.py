"""Heavy tails, where a few rare draws decide a standard deviation."""

import numpy as np
from numpy import ndarray

from bpinn_cli.samplers.importance import Estimate, normalised
from bpinn_cli.solvers.exact.unknowns import Unknowns

SD_ERROR = 0.04
"""The relative standard error that is wanted of each sd."""


def squared_scores(estimate: Estimate, unknowns: Unknowns) -> ndarray:
    """At each point, the most that any stated number is from its mean, squared, in variances."""
    weights = normalised(estimate.log_weights)
    (live,) = np.nonzero(weights)
    z = np.concatenate([one.weighed.kept["z"] for one in estimate.rounds])[live]
    values, scores = unknowns.values(unknowns.centred(z)), np.zeros(len(weights))
    for name in unknowns.stated:
        squares = np.square(values[name] - weights[live] @ values[name])
        scores[live] = np.fmax(scores[live], squares / (weights[live] @ squares))
    return scores


def ess_for_sds(estimate: Estimate, unknowns: Unknowns) -> float:
    """The effective size at which every sd would have `SD_ERROR`, or somewhat less."""
    scores = squared_scores(estimate, unknowns)
    variance = np.square(normalised(estimate.log_weights) * (scores - 1)).sum() / 4
    return float(estimate.ess * variance / SD_ERROR**2)
