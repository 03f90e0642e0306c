"""Autonomous ordinary equations without a closed form, marched for all draws at once.

The steps are fixed, so their error is not controlled here. The reference measures it against
scipy's solver, at the truth and at the posterior's extremes, and refines until it is small.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.integrate import solve_ivp
from scipy.interpolate import make_interp_spline

from trials.arrays import Array, Fields, Values

type Slope = Callable[[NDArray[Any]], NDArray[Any]]
"""Of real or complex states."""

TOLERANCE = 1e-11
"""Of scipy's solver, relative. Thousands of times below any posterior's relative width."""
LATE = 10
"""A stiff system spends as many steps evenly over its record as on this many e-folds of time."""

RODAS_A = (
    (),
    (1.544,),
    (0.9466785280815826, 0.2557011698983284),
    (3.314825187068521, 2.896124015972201, 0.9986419139977817),
    (1.221224509226641, 6.019134481288629, 12.53708332932087, -0.687886036105895),
    (1.221224509226641, 6.019134481288629, 12.53708332932087, -0.687886036105895, 1),
)
RODAS_C = (
    (),
    (-5.6688,),
    (-2.430093356833875, -0.2063599157091915),
    (-0.1073529058151375, -9.594562251023355, -20.47028614809616),
    (7.496443313967647, -10.24680431464352, -33.99990352819905, 11.7089089320616),
    (8.083246795921522, -7.981132988064893, -31.52159432874371, 16.31930543123136, -6.058818238834),
)


@dataclass(frozen=True)
class Integrated:
    """y_t = rates(values, *y) from start(values), with `fields` naming what follows from y.

    A stiff system has two states, and `fastest` is a time well below its shortest scale. Its steps
    then grow geometrically from that time, and level off towards the end.
    """

    rates: Callable[..., list[Array]]
    start: Callable[[Values], list[Array]]
    fields: Callable[..., Fields]
    end: float
    fastest: float | None = None
    steps: int = 40
    _interpolations: dict[bytes, Array] = field(default_factory=dict, init=False, compare=False)

    def __call__(self, values: Values, t: Array) -> Fields:
        slope, state = self._system(values)
        step = _runge_kutta if self.fastest is None else _rosenbrock
        grid = self._grid()
        path = np.empty((len(state), grid.size, state.shape[1]))
        path[:, 0] = state
        for index, size in enumerate(np.diff(grid), 1):
            path[:, index] = state = step(slope, state, size)
        if (key := t.tobytes()) not in self._interpolations:
            spline = make_interp_spline(self._clock(grid), np.eye(grid.size), k=5)
            self._interpolations[key] = spline(self._clock(t)).T
        return self.fields(values, *(part.T @ self._interpolations[key] for part in path))

    def refined(self) -> Integrated:
        return replace(self, steps=self.steps * 3 // 2)

    def exact(self, values: Values) -> Callable[[Array], Fields]:
        """The same by scipy, for one draw, as a function of time."""
        slope, state = self._system(values)
        solution = solve_ivp(
            lambda _, y: slope(y[:, None])[:, 0],
            (0, self.end),
            state[:, 0],
            method="DOP853" if self.fastest is None else "LSODA",
            rtol=TOLERANCE,
            atol=1e-9 * TOLERANCE * np.abs(state).max(),
            dense_output=True,
        )
        return lambda t: self.fields(values, *solution.sol(t)[:, None])

    def _system(self, values: Values) -> tuple[Slope, Array]:
        flat = {name: column[:, 0] for name, column in values.items()}
        return lambda y: np.array(self.rates(flat, *y)), np.array(self.start(flat))

    def _clock(self, t: Array) -> Array:
        """The time in which the steps are even."""
        return t if self.fastest is None else np.log1p(t / self.fastest) + LATE * t / self.end

    def _grid(self) -> Array:
        fine = np.r_[0, np.geomspace(self.fastest or self.end / 2, self.end, 1000)]
        fine = np.union1d(fine, np.linspace(0, fine[1], 100))
        ticks = self._clock(fine)
        return np.interp(np.linspace(0, ticks[-1], self.steps + 1), ticks, fine)


def _runge_kutta(slope: Slope, y: Array, h: float) -> Array:
    """The classical method of order 4."""
    k1 = slope(y)
    k2 = slope(y + h / 2 * k1)
    k3 = slope(y + h / 2 * k2)
    return y + h / 6 * (k1 + 2 * (k2 + k3) + slope(y + h * k3))


def _rosenbrock(slope: Slope, y: Array, h: float) -> Array:
    """RODAS (Hairer and Wanner, 1996): L-stable, and of order 4 however stiff the system is.

    Stage i solves (4/h - J) g_i = slope(y + sum a_ij g_j) + sum c_ij g_j / h.
    """
    tiny = 1e-100  # A complex step gives the Jacobian's columns to full precision.
    (a, c), (b, d) = (-slope(y + nudge[:, None]).imag / tiny for nudge in 1j * tiny * np.eye(2))
    a, d = a + 4 / h, d + 4 / h
    first, second = np.array([[d, -c], [-b, a]]) / (a * d - b * c)
    stages = np.empty((len(RODAS_A), y.size))
    for index, (a_row, c_row) in enumerate(zip(RODAS_A, RODAS_C, strict=True)):
        offset, carried = (np.array([a_row, c_row]) @ stages[:index]).reshape(2, *y.shape)
        right = slope(y + offset) + carried / h
        stages[index] = (first * right[0] + second * right[1]).ravel()
    return y + offset + stages[-1].reshape(y.shape)
