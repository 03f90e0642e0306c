"""Laplace's approximation at the truth and its twins.

Two runs of tempering can miss the same narrow mode and still agree. The reference knows where the
data came from, so it proposes draws there too. That changes no draw's target, only its chance.
"""

import numpy as np
from scipy.optimize import least_squares

from trials.arrays import Array
from trials.reference.mixture import Mixture
from trials.reference.target import Target

STEP = 1e-7
"""Of finite differences, in prior sds: about the root of the rounding error."""


def known_modes(target: Target, rng: np.random.Generator) -> Mixture:
    problem, prior = target.problem, target.draw_prior(1000, rng)
    middle, spread = prior.mean(axis=0), prior.std(axis=0)

    def residuals(standard: Array) -> Array:
        """The data's, then those of a normal stand-in for the prior, which bounds any ridge."""
        standard = np.atleast_2d(standard)
        return np.hstack([target.residuals(middle + spread * standard), standard])

    def jacobian(standard: Array) -> Array:
        rows = residuals(np.vstack([standard, standard + STEP * np.eye(standard.size)]))
        return (rows[1:] - rows[0]).T / STEP

    centres, scales = [], []
    for twin in [{}, *problem.twins]:
        start = target.position({**problem.truth, **twin})
        if np.isfinite(target.log_prior(start[None])[0]):
            standard = (start - middle) / spread
            fit = least_squares(
                lambda z: residuals(z)[0], standard, jacobian, ftol=1e-4, max_nfev=15
            )
            centres.append(middle + spread * fit.x)
            scales.append(np.linalg.inv(fit.jac.T @ fit.jac) * np.outer(spread, spread))
    return Mixture(np.full(len(centres), 1 / len(centres)), np.array(centres), np.array(scales))
