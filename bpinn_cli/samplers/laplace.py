"""Laplace's approximation of a density that is cheap to evaluate in batches."""

from collections.abc import Callable

import numpy as np
from numpy import ndarray

from bpinn_cli.samplers.modes import SETTLED

STEP = 0.3
"""Of the differences, in sds: small for the curvature, and large beside rounding."""
LENGTHS = np.array([1.0, 2.5, 0.4, 0.15, 0.04, 0.0])


def laplace(
    log_density: Callable[[ndarray], ndarray], centre: ndarray, root: ndarray, iterations: int = 12
) -> tuple[ndarray, ndarray, float]:
    """The mode, a root of the covariance, and the log mass, by Newton's method from guesses.

    Differences are taken along the columns of the last root, so scales may differ by any factor.
    No direction is taken to be much wider than a standard normal prior.
    """
    size, height = len(centre), float(log_density(centre[None])[0])
    first, second = np.triu_indices(size, 1)
    axes = STEP * np.eye(size)
    stencil = np.vstack([axes, -axes, axes[first] + axes[second]])
    for _ in range(iterations if size else 0):
        values = log_density(centre + stencil @ root.T) - height
        if not np.isfinite(values).all():
            root = root / 4
            continue
        up, down, crossed = np.split(values, [size, 2 * size])
        curvature = np.diag(-(up + down))
        curvature[first, second] = curvature[second, first] = up[first] + up[second] - crossed
        eigenvalues, vectors = np.linalg.eigh(curvature / STEP**2)
        widest = np.square(root @ vectors).sum(0) / 2
        change = vectors / np.sqrt(np.maximum(np.abs(eigenvalues), widest))
        root, pull = root @ change, (up - down) / (2 * STEP) @ change
        trials = centre + LENGTHS[:, None] * (root @ pull)
        heights = log_density(trials)
        centre, gain, height = (
            trials[heights.argmax()],
            heights.max() - height,
            float(heights.max()),
        )
        if gain < SETTLED and np.abs(np.log(np.square(change).sum(0))).max() < 1.5:
            break
    return centre, root, height + float(np.linalg.slogdet(root)[1]) + size * np.log(2 * np.pi) / 2
