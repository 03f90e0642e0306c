"""Newton's method for a batch of square nonlinear systems."""

from collections.abc import Callable

import numpy as np
from numpy import ndarray

type Map = Callable[[ndarray], ndarray]

ITERATIONS = 40
HALVINGS = 12
SETTLED = 1e-7
"""After a relative step this small, what is left is about its square."""


def newton(
    residual: Map, factor: Callable[[ndarray], Map], guess: ndarray, floor: ndarray
) -> ndarray:
    """Roots of `residual`, or NaN. The last axis of `guess` is the batch.

    `factor(x)` solves with the Jacobian at x. A step is halved until the next one would be shorter,
    which is the natural monotonicity test of Deuflhard (Newton Methods for Nonlinear Problems,
    2004) and needs no scaling of the equations. `floor` is the least size of each unknown.
    """
    x, value = guess, residual(guess)
    axes = tuple(range(x.ndim - 1))
    is_settled = np.zeros(x.shape[-1], bool)
    is_open = ~is_settled
    for _ in range(ITERATIONS):
        solve = factor(x)
        step = solve(value)
        scale = np.abs(x) + floor
        length = np.abs(step / scale).max(axes)
        is_settled |= is_open & (length < SETTLED)
        share = 1.0 * is_open
        is_open &= (length >= SETTLED) & np.isfinite(length)
        for _ in range(HALVINGS):
            trial = np.where(share > 0, x - share * step, x)
            if not is_open.any():
                return np.where(is_settled, trial, np.nan)
            value = residual(trial)
            is_worse = is_open & ~(
                np.abs(solve(value) / scale).max(axes) < (1 - share / 4) * length
            )
            if not is_worse.any():
                break
            share = np.where(is_worse, share / 3, share)
        # A step that rounding alone keeps from shrinking has arrived.
        is_settled |= is_worse & (length < SETTLED**0.5)
        x, is_open = trial, is_open & ~is_worse
    return np.where(is_settled, x, np.nan)
