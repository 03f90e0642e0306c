"""Closed forms of linear equations that several families build on."""

import numpy as np

from trials.arrays import Array, Fields


def two_decays(a: Array, b: Array, t: Array) -> Array:
    """(exp(-a t) - exp(-b t)) / (b - a), without cancellation where the rates meet."""
    gap = np.maximum(np.abs(b - a), 1e-12 * a)
    return -np.exp(-np.minimum(a, b) * t) * np.expm1(-gap * t) / gap


def free_motion(omega: Array, decay: Array, x0: Array, v0: Array, t: Array) -> Array:
    """x_tt + 2 decay x_t + omega^2 x = 0 from (x0, v0), at any damping. All but t are columns."""
    nu = np.sqrt(np.abs(omega**2 - decay**2))
    sine = (v0 + decay * x0) / nu
    x = np.hypot(x0, sine) * np.exp(-decay * t) * np.cos(nu * t - np.arctan2(sine, x0))
    over = (decay > omega)[:, 0]
    fast = (decay + nu)[over]
    slow = omega[over] ** 2 / fast
    x[over] = x0[over] * np.exp(-slow * t) + (v0[over] + slow * x0[over]) * two_decays(
        slow, fast, t
    )
    return x


def oral_doses(ka: Array, ke: Array, times: Array, amounts: Array, t: Array) -> Fields:
    """gut_t = -ka gut and c_t = ka gut - ke c. The doses are along the first axis."""
    since, given = (t - times).clip(0), amounts * (t > times)
    return {
        "gut": (given * np.exp(-ka * since)).sum(0),
        "c": ka * (given * two_decays(ka, ke, since)).sum(0),
    }
