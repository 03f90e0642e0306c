"""Second order in time along a line, with both ends held."""

from collections.abc import Callable

import numpy as np

from trials.arrays import Array, Fields, Values
from trials.columns import Gaussian
from trials.draft import Draft
from trials.problem import Problem, Solver
from trials.responses import free_motion


def echo(draft: Draft) -> Problem:
    """A plucked bump splits and reflects: d'Alembert's solution, with the bump extended oddly.

    The bump is below 1e-10 of its height at the ends, so it meets their conditions.
    """
    length = draft.length()

    def solve(p: Values, t: Array, x: Array) -> Fields:
        def extended(place: Array) -> Array:
            place = place - 2 * length * np.round(place / (2 * length))
            return np.sign(place) * np.exp(-(((np.abs(place) - p["x0"]) / p["width"]) ** 2))

        return {"u": p["height"] / 2 * (extended(x - p["c"] * t) + extended(x + p["c"] * t))}

    crossing = draft.duration()
    draft.unknown("c", length / crossing, width=0.5)
    draft.either("height", draft.amount())
    draft.known("x0", length * draft.rng.uniform(0.44, 0.56))
    draft.known("width", length * draft.between(0.06, 0.09))
    last = crossing * draft.between(0.6, 1.5)
    return draft.problem(
        domain={"t": (0, draft.horizon(last)), "x": (0, length)},
        fields=["u"],
        equations=["u_tt = c^2*u_xx"],
        conditions={
            "t = 0": ["u = height*exp(-((x - x0)/width)^2)", "u_t = 0"],
            "boundary": "u = 0",
        },
        solve=solve,
        points=draft.record(last, (0.1 * length, 0.9 * length), draft.rows(60, 1000)),
        measured=[Gaussian("u")],
    )


def string(draft: Draft) -> Problem:
    """A damped string, whose mode j has the frequency c j pi/L."""
    length, period = draft.length(), draft.duration()
    draft.unknown("c", 2 * length / period, width=0.4)
    solve = _two_modes(length, lambda p, wavenumber: p["c"] * wavenumber)
    equation = "u_tt + damping*u_t = c^2*u_xx"
    return _released(draft, equation, ["u = 0"], solve, length, period, draft.between(1.5, 5))


def vibrating_beam(draft: Draft) -> Problem:
    """A damped beam on two supports, whose mode j has the frequency sqrt(EI/mass) (j pi/L)^2."""
    length, period = draft.length(), draft.duration()
    mass = draft.known("mass", draft.between(0.01, 1000))
    draft.unknown("EI", mass * (2 * length**2 / (np.pi * period)) ** 2, width=0.8)
    solve = _two_modes(length, lambda p, wavenumber: np.sqrt(p["EI"] / p["mass"]) * wavenumber**2)
    equation, ends = "mass*(u_tt + damping*u_t) + EI*u_xxxx = 0", ["u = 0", "u_xx = 0"]
    return _released(draft, equation, ends, solve, length, period, draft.between(1, 3))


def _two_modes(length: float, frequency: Callable[[Values, float], Array]) -> Solver:
    def solve(p: Values, t: Array, x: Array) -> Fields:
        times, index = np.unique(t, return_inverse=True)

        def mode(wavenumber: float, size: Array) -> Array:
            motion = free_motion(frequency(p, wavenumber), p["damping"] / 2, size, 0 * size, times)
            return motion[:, index] * np.sin(wavenumber * x)

        return {"u": mode(np.pi / length, p["a1"]) + mode(2 * np.pi / length, p["a2"])}

    return solve


def _released(
    draft: Draft,
    equation: str,
    ends: list[str],
    solve: Solver,
    length: float,
    period: float,
    cycles: float,
) -> Problem:
    last, size = cycles * period, draft.either("a1", draft.amount())
    draft.signed("a2", size * draft.rng.uniform(-0.6, 0.6), size)
    draft.unknown("damping", draft.between(0.5, 4) / last)
    shape = f"u = a1*sin(pi*x/{length:g}) + a2*sin(2*pi*x/{length:g})"
    return draft.problem(
        domain={"t": (0, draft.horizon(last)), "x": (0, length)},
        fields=["u"],
        equations=[equation],
        conditions={"t = 0": [shape, "u_t = 0"], "boundary": ends},
        solve=solve,
        points=draft.record(last, (0.1 * length, 0.85 * length), draft.rows(120, 800)),
        measured=[Gaussian("u")],
    )
