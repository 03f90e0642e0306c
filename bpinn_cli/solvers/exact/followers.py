"""Columns that are solved with their leader's Jacobian, by the chord method."""

from collections.abc import Callable

import numpy as np
from numpy import ndarray

CHORD_STEPS = 8
ACCURACY = 1e-3
"""The error left in a follower, as a share of its distance from the leader."""
SLOWEST = 0.3
"""A follower whose steps shrink less than this is too far from its leader, and fails."""


def follow(
    correction: Callable[[ndarray], ndarray],
    leaders: ndarray,
    columns: int,
    weights: ndarray | None,
) -> ndarray:
    """All the columns (n, S, C, G), from the leaders' solution. A follower that fails is NaN.

    Without `weights`, which scale the coefficients (n, G), one step is taken. That is exact to
    first order, so differences between columns are derivatives of the discrete solution (Bock's
    internal numerical differentiation).
    """
    x = leaders.repeat(columns, 2)
    step = correction(x)
    x -= step
    if weights is None:
        return x

    def length(step: ndarray) -> ndarray:
        return (np.abs(step - step[:, :, :1]).max(1) * weights[:, None]).max(0)

    first = last = length(step) + 1e-9
    for _ in range(CHORD_STEPS):
        step = correction(x)
        x -= step
        size = length(step)
        rate, last = size / last, size + 1e-9
        is_close = size * np.minimum(rate, 1) <= ACCURACY * first
        if (is_close | ~(rate < SLOWEST)).all():
            break
    return np.where(is_close, x, np.nan)
