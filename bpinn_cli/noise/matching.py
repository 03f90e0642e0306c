"""Independent errors that give the posterior of an average over error models.

A sampler that takes only least squares can use them. In the linear model of `evidence`, they match
the average's 95% intervals along the principal axes of x, and that of the noise level's z.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy import ndarray
from scipy.special import ndtr, softmax, stdtrit

from bpinn_cli.noise.evidence import Linear
from bpinn_cli.noise.level import log_levels
from bpinn_cli.noise.likelihoods import ErrorModel
from bpinn_cli.problem.priors import Prior

REACH = 1.96
FEWEST_FREEDOMS = 2.0
"""With fewer, x would have tails as heavy as Cauchy's."""


@dataclass(frozen=True)
class Matched:
    """Minus the log likelihood is (|rows x - target|^2 + squares) / 2 sigma^2 + counts log sigma.

    `squares` and `counts` are for each noise level, and the rows go with the first.
    `distance` is the most sds by which the posterior's mean differs from x = 0.
    """

    rows: ndarray
    target: ndarray
    squares: ndarray
    counts: ndarray
    distance: float


def same_interval(shares: ndarray, means: ndarray, sds: ndarray) -> tuple[ndarray, ndarray]:
    """The means and sds of normal laws with the 95% intervals of (parts, laws) mixtures."""
    ends = []
    for side in (-REACH, REACH):
        own = means + side * sds
        low, high = own.min(0), own.max(0)
        for _ in range(30):
            middle = (low + high) / 2
            is_below = shares @ ndtr((middle - means) / sds) < ndtr(side)
            low, high = np.where(is_below, middle, low), np.where(is_below, high, middle)
        ends.append(low)
    return (ends[0] + ends[1]) / 2, (ends[1] - ends[0]) / (2 * REACH)


def matched(linear: Linear, models: Sequence[ErrorModel], shares: ndarray) -> Matched:
    verdicts = [linear.verdict(model, with_covariance=True) for model in models]
    xs, covariances = np.array([v.x for v in verdicts]), np.array([v.covariance for v in verdicts])
    # A rare and very wide model would decide the covariance, and hardly moves an interval.
    usual = shares / np.trace(covariances, axis1=1, axis2=2)
    axes = np.linalg.eigh(np.tensordot(usual, covariances, 1))[1]
    spreads = np.sqrt(((covariances @ axes) * axes).sum(1).clip(1e-30))
    mean, sds = same_interval(shares, xs @ axes, spreads)
    is_informed = sds < 1 - 1e-6
    mean, variances, axes = mean[is_informed], sds[is_informed] ** 2, axes[:, is_informed]
    roots = np.sqrt(1 / variances - 1)
    target = (mean / variances - linear.centre @ axes) / roots
    zs, z_sds = np.array([(v.z, v.z_sd) for v in verdicts]).transpose(1, 2, 0)
    counts, squares = np.array(
        [
            _freedom_and_squares(level.size, shares, z, sd)
            if isinstance(level.size, Prior)
            else (level.count, level.count * level.size**2)
            for level, z, sd in zip(linear.levels, zs, z_sds, strict=True)
        ]
    ).T
    variance = squares[0] / counts[0]
    if isinstance(linear.levels[0].size, Prior):
        variance *= (stdtrit(counts[0], ndtr(REACH)) / REACH) ** 2
    conflict = variance * float(np.square(roots * mean - target).sum())
    squares[0] = max(squares[0] - conflict, squares[0] / 10)
    counts[0] += (1 - variances).sum()
    return Matched(
        math.sqrt(variance) * (axes * roots).T,
        math.sqrt(variance) * target,
        squares,
        counts,
        float(np.abs(mean / np.sqrt(variances)).max(initial=0)),
    )


def _freedom_and_squares(
    prior: Prior, shares: ndarray, zs: ndarray, sds: ndarray
) -> tuple[float, float]:
    """That give a level the 95% interval of a mixture, by fixed-point steps from the normal limit.

    Each part has a mean and an sd of z. Its skewness is twice the sd of the level's logarithm,
    which moves both ends of its interval (Cornish and Fisher).
    """
    grid, logs, slopes = log_levels(prior)
    middles = zs + (REACH**2 - 1) / 3 * np.interp(zs, grid, slopes) * sds**2
    (z,), (sd,) = same_interval(shares, middles[:, None], sds[:, None])
    slope, gained = float(np.interp(z, grid, slopes)), max(sd**-2 - 1, 1e-3)
    freedom, variance = gained / (2 * slope**2), math.exp(2 * np.interp(z, grid, logs))
    points = z + sd * np.linspace(-12, 12, 481)
    own = np.interp(points, grid, logs)
    for _ in range(8):
        freedom = max(freedom, FEWEST_FREEDOMS)
        weights = softmax(-freedom * (own + variance * np.exp(-2 * own) / 2) - points**2 / 2)
        low, high = np.interp(ndtr([-REACH, REACH]), weights.cumsum() - weights / 2, points)
        freedom *= np.clip(gained / max((2 * REACH / (high - low)) ** 2 - 1, 1e-3), 0.5, 2)
        variance *= math.exp(np.clip(slope * (2 * z - low - high) * (1 + 1 / gained), -1, 1))
    freedom = max(freedom, FEWEST_FREEDOMS)
    return freedom, freedom * variance
