"""Nonlinear travelling fronts. The conditions state the front's own start and end values."""

import numpy as np
from scipy.special import expit

from trials.arrays import Array, Fields, Values
from trials.columns import Gaussian
from trials.draft import Draft
from trials.problem import Problem, Solver


def burgers(draft: Draft) -> Problem:
    """Taylor's (1910) viscous shock, from the level U down to 0, which moves at U/2."""

    def solve(p: Values, t: Array, x: Array) -> Fields:
        return {"u": p["U"] * expit(p["U"] / (2 * p["nu"]) * (p["x0"] + p["U"] * t / 2 - x))}

    length, last = draft.length(), draft.duration()
    level = draft.either("U", 2 * length * draft.between(0.3, 0.45) / last, width=0.5)
    width = length * draft.between(0.006, 0.05)
    draft.unknown("nu", level * width / 2)
    front = "U/2*(1 - tanh(U*(x - x0 - U*t/2)/(4*nu)))"
    return _front(draft, "u_t + u*u_x = nu*u_xx", front, solve, length, last, level / 2, width)


def fisher(draft: Draft) -> Problem:
    """Ablowitz and Zeppetella's (1979) invasion front, which moves at 5 sqrt(r D/6)."""

    def solve(p: Values, t: Array, x: Array) -> Fields:
        behind = 5 * p["r"] * t / 6 - np.sqrt(p["r"] / (6 * p["D"])) * (x - p["x0"])
        return {"u": p["K"] * expit(behind) ** 2}

    length, last = draft.length(), draft.duration()
    speed, width = length * draft.between(0.3, 0.45) / last, length * draft.between(0.025, 0.08)
    rate = draft.unknown("r", 6 * speed / (5 * width), width=0.7)
    draft.unknown("D", rate * width**2 / 6)
    draft.known("K", draft.amount())
    front = "K/(1 + exp(sqrt(r/(6*D))*(x - x0) - 5*r*t/6))^2"
    return _front(draft, "u_t = D*u_xx + r*u*(1 - u/K)", front, solve, length, last, speed, width)


def _front(
    draft: Draft,
    equation: str,
    front: str,
    solve: Solver,
    length: float,
    last: float,
    speed: float,
    width: float,
) -> Problem:
    start, end = draft.known("x0", length * draft.rng.uniform(0.15, 0.25)), draft.horizon(last)
    times = end * np.array([0.1, 0.4, 0.7, 0.95])
    places = np.clip(start + speed * times + width * draft.rng.uniform(-1, 1, 4), 0, length)
    return draft.problem(
        domain={"t": (0, end), "x": (0, length)},
        fields=["u"],
        definitions={"front": front},
        equations=[equation],
        conditions={"t = 0": "u = front", "boundary": "u = front"},
        solve=solve,
        points=draft.record(last, (start, start + 0.9 * speed * last), draft.rows(60, 2000)),
        measured=[Gaussian("u")],
        probes={"t": times, "x": places},
    )
