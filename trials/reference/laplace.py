"""Laplace's approximation at the optimum nearest to each start, as a proposal."""

import numpy as np
from scipy.optimize import least_squares

from trials.arrays import Array
from trials.reference.mixture import Mixture
from trials.reference.target import Target

STEP = 1e-7
"""Of finite differences, in prior sds: about the root of the rounding error."""


def laplace(target: Target, starts: Array, rng: np.random.Generator) -> Mixture:
    """Starts that the prior rules out, or at which the solution fails, are passed over."""
    prior = target.draw_prior(1000, rng)
    middle, spread = prior.mean(axis=0), prior.std(axis=0)

    def residuals(standard: Array) -> Array:
        """The data's, then those of a normal stand-in for the prior, which bounds any ridge."""
        standard = np.atleast_2d(standard)
        return np.hstack([target.residuals(middle + spread * standard), standard])

    def jacobian(standard: Array) -> Array:
        rows = residuals(np.vstack([standard, standard + STEP * np.eye(standard.size)]))
        return (rows[1:] - rows[0]).T / STEP

    centres, scales = [], []
    for start in starts[np.isfinite(target.log_prior(starts) + target.log_likelihood(starts))]:
        standard = (start - middle) / spread
        fit = least_squares(lambda z: residuals(z)[0], standard, jacobian, ftol=1e-3, max_nfev=15)
        centres.append(middle + spread * fit.x)
        scales.append(np.linalg.inv(fit.jac.T @ fit.jac) * np.outer(spread, spread))
    return Mixture(np.full(len(centres), 1 / len(centres)), np.array(centres), np.array(scales))
