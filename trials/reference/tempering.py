"""Sequential Monte Carlo from the prior, through prior x likelihood^power (Del Moral et al., 2006).

It only has to find the posterior's modes and shapes. Importance sampling then weighs them.
"""

import numpy as np
from scipy.optimize import brentq

from trials.arrays import Array
from trials.reference.mixture import Mixture
from trials.reference.target import Target
from trials.reference.weights import effective_size, normalised, resample

KEPT = 0.5
"""The share of the effective size that a rise in power keeps: the customary choice."""
COMPONENTS = 6
"""Enough for a few modes or a bent ridge, with some hundred particles to each."""
MOST_STAGES = 80
"""Several times what a sharp posterior needs. Beyond it the particles are used as they are."""


def temper(target: Target, count: int, rng: np.random.Generator) -> Array:
    """Particles of equal weight, of shape (count, unknowns)."""
    points = target.draw_prior(count, rng)
    fits, power = target.log_likelihood(points), 0.0
    for _ in range(MOST_STAGES):
        rise = _rise(fits[np.isfinite(fits)], 1 - power)
        kept = resample(normalised(rise * fits), count, rng)
        points, fits, is_last = points[kept], fits[kept], rise == 1 - power
        power += rise
        mixture = Mixture.around(points, COMPONENTS, rng)
        for is_local in (False, True, False):
            if is_local:
                proposed, log_ratio = points + _differences(points, rng), np.zeros(count)
            else:
                proposed = mixture.draw(count, rng)
                log_ratio = mixture.log_density(points) - mixture.log_density(proposed)
            new_fits = target.log_likelihood(proposed)
            log_ratio += target.log_prior(proposed) - target.log_prior(points)
            accepted = np.log(rng.random(count)) < log_ratio + power * (new_fits - fits)
            points[accepted], fits[accepted] = proposed[accepted], new_fits[accepted]
        if is_last:
            break
    return points


def _rise(fits: Array, most: float) -> float:
    def surplus(log_rise: float) -> float:
        return effective_size(normalised(np.exp(log_rise) * fits)) - KEPT * fits.size

    if surplus(np.log(most)) >= 0:
        return most
    return float(np.exp(brentq(surplus, -740, np.log(most), xtol=0.01)))


def _differences(points: Array, rng: np.random.Generator) -> Array:
    """Differential evolution's steps (ter Braak, 2006), over scales that reach narrow basins."""
    sizes = 10 ** rng.uniform(-2.5, 0, (len(points), 1))
    return sizes * (rng.permutation(points) - rng.permutation(points))
