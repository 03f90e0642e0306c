"""The exact posterior of the clean data under independent errors, without bpinn."""

import numpy as np
from numpy import ndarray
from scipy.integrate import cumulative_simpson
from scipy.optimize import least_squares

from trials.coverage.equations import MEDIANS, PRIOR_SD
from trials.coverage.sets import DataSet

GRID = np.linspace(-8, 8, 97)
"""In standard errors from the best fit. Student's tails need that reach at 15 rows."""


def exact_widths(data: DataSet) -> dict[str, float]:
    """Of the 95% intervals. A loguniform noise level integrates to (sum of squares)^(-n/2)."""
    t, x, values = data.t.ravel(), data.x.ravel(), data.clean.ravel()

    def residuals(log_k: ndarray, log_a: ndarray) -> ndarray:
        return data.equation.solution(t, x, np.exp(log_k), np.exp(log_a)) - values

    best = least_squares(lambda logs: residuals(*logs), np.log(list(data.truth.values())))
    variances = np.diag(np.linalg.inv(best.jac.T @ best.jac)) * np.mean(best.fun**2)
    axes = best.x[:, None] + np.sqrt(variances)[:, None] * GRID
    squares = np.square(residuals(axes[0, :, None, None], axes[1, None, :, None])).sum(-1)
    priors = np.square((axes - np.log(list(MEDIANS.values()))[:, None]) / PRIOR_SD) / 2
    energy = len(values) / 2 * np.log(squares) + priors[0, :, None] + priors[1]
    density = np.exp(energy.min() - energy)
    widths = {}
    for name, axis, marginal in zip(MEDIANS, axes, (density.sum(1), density.sum(0)), strict=True):
        below = cumulative_simpson(marginal, initial=0)
        low, high = np.exp(np.interp([0.025, 0.975], below / below[-1], axis))
        widths[name] = float(high - low)
    return widths
