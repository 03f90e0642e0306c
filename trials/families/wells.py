"""Radial flow to a pumped well, over several decades of distance and time."""

from functools import cache

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.special import ive, kve

from trials.arrays import Array, Fields, Values, rounded
from trials.columns import Gaussian
from trials.draft import Draft
from trials.problem import Problem

NODES = 20
"""On Talbot's contour: about 12 digits, and more nodes would lose some to rounding."""
SPACING = 0.04
"""Of the table in log time, over which a cubic spline is within 1e-8."""


def well(draft: Draft) -> Problem:
    """A constant rate from a well of finite radius, with the head fixed on a far circle."""
    unit = float(draft.rng.choice([1, 3.28, 100]))
    radius, outer = (
        rounded(unit * draft.between(0.05, 0.5)),
        rounded(unit * draft.between(300, 3000)),
    )

    @cache
    def table(r: float) -> CubicSpline:
        grid = np.arange(np.log(1e-6 * radius**2), np.log(100 * outer**2), SPACING)
        return CubicSpline(grid, _drawdown(np.exp(grid), r, radius, outer))

    def solve(p: Values, t: Array, r: Array) -> Fields:
        log_time = np.log(p["T"] / p["S"]) + np.log(t + 1e-100)
        shape = np.zeros(log_time.shape)
        for distance in np.unique(r):
            spline, here = table(float(distance)), (r == distance) & (t > 0)
            shape[:, here] = spline(np.clip(log_time[:, here], spline.x[0], spline.x[-1]))
        return {"s": p["Q"] / (2 * np.pi * p["T"]) * shape}

    day = float(draft.rng.choice([1, 24, 1440, 86400]))
    transmissivity = draft.unknown("T", unit**2 / day * draft.between(10, 5000), width=1.5)
    storage = draft.unknown("S", draft.between(1e-5, 1e-2), width=1.5)
    draft.known("Q", transmissivity * unit * draft.between(1, 20))
    farthest = outer * draft.between(0.02, 0.15)
    last = farthest**2 * storage / transmissivity * draft.between(5, 200)
    wells, end = int(draft.rng.integers(1, 4)), draft.horizon(last)
    times = np.geomspace(last / 300, last, draft.rows(12, 1000) // wells)
    t, r = np.meshgrid(times, [rounded(farthest / 2.5**j) for j in range(wells)])
    return draft.problem(
        domain={"t": (0, end), "r": (radius, outer)},
        fields=["s"],
        equations=["S*s_t = T*(s_rr + s_r/r)"],
        conditions={
            "t = 0": "s = 0",
            f"r = {radius:g}": "-2*pi*r*T*s_r = Q",
            f"r = {outer:g}": "s = 0",
        },
        solve=solve,
        points={"t": t.ravel(), "r": r.ravel()},
        measured=[Gaussian("s", level=(0.005, 0.1))],
        probes={
            "t": np.array([0.02 * last, 0.3 * last, last, 0.95 * end]),
            "r": np.array([farthest / 2, radius, 3 * farthest, farthest]),
        },
    )


def _drawdown(time: Array, r: float, a: float, b: float) -> Array:
    """2 pi T s/Q at the times T t/S, by Abate and Valko's (2004) fixed Talbot contour.

    With q^2 = z, the Laplace transform for a well of radius a within a circle of radius b is
    [K0(q r) I0(q b) - I0(q r) K0(q b)] / (z q a [K1(q a) I0(q b) + I1(q a) K0(q b)]).
    """
    angle = np.pi * np.arange(1, NODES) / NODES
    cot = 1 / np.tan(angle)
    contour = 0.4 * NODES * np.r_[1, angle * (cot + 1j)]
    weights = np.exp(contour) * np.r_[0.5, 1 + 1j * (angle * (1 + cot**2) - cot)]
    z = contour / time[:, None]
    q = np.sqrt(z)

    def wall(order: int, at: float) -> Array:
        """I(q at) K0(q b)/I0(q b), scaled as `kve` scales K(q at)."""
        ratio = ive(order, q * at) * kve(0, q * b) / ive(0, q * b)
        return ratio * np.exp((q + q.real) * (at - b))

    head = (kve(0, q * r) - wall(0, r)) * np.exp(q * (a - r))
    transform = head / (z * q * a * (kve(1, q * a) + wall(1, a)))
    return 0.4 / time * (transform @ weights).real
