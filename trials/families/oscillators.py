"""Second order in time. A frequency that is far from known gives many false optima."""

import numpy as np
from scipy.special import ellipj

from trials.arrays import Array, Fields, Values
from trials.columns import Gaussian
from trials.draft import Draft
from trials.priors import lognormal, loguniform, uniform
from trials.problem import Problem
from trials.responses import free_motion


def ring_down(draft: Draft) -> Problem:
    """Up to 40 cycles of a damped oscillator, whose initial state is mostly left out."""

    def solve(p: Values, t: Array) -> Fields:
        omega = 2 * np.pi * p["f"]
        return {"x": free_motion(omega, p["zeta"] * omega, p["x0"], p["v0"], t)}

    frequency = draft.unknown("f", 1 / draft.duration(), width=0.3)
    cycles, size = draft.between(3, 40), draft.amount()
    draft.unknown("zeta", draft.between(0.5, 3) / (2 * np.pi * cycles))
    phase, speed = draft.rng.uniform(0, 2 * np.pi), 2 * np.pi * frequency * size
    conditions: dict[str, str | list[str]] = {}
    if draft.chance(0.7):
        draft.missing("x0", size * np.cos(phase), size)
        draft.missing("v0", speed * np.sin(phase), speed)
    else:
        draft.known("x0", size)
        draft.missing("v0", speed * np.sin(phase), speed)
        conditions["t = 0"] = "x = x0"
    last = cycles / frequency
    return draft.problem(
        domain={"t": (0, draft.horizon(last))},
        fields=["x"],
        equations=["x_tt + 4*pi*zeta*f*x_t + (2*pi*f)^2*x = 0"],
        conditions=conditions,
        solve=solve,
        points={"t": draft.spread(0, last, draft.rows(round(10 + 6 * cycles), 1500))},
        measured=[Gaussian("x")],
    )


def driven(draft: Draft) -> Problem:
    """A mass on a spring, forced from rest: the steady response plus the free motion it starts."""

    def solve(p: Values, t: Array) -> Fields:
        drive = p["omega"]
        steady = p["F"] / (p["k"] - p["m"] * drive**2 + 1j * p["c"] * drive)
        natural, decay = np.sqrt(p["k"] / p["m"]), p["c"] / (2 * p["m"])
        free = free_motion(natural, decay, -steady.real, drive * steady.imag, t)
        phase = drive[0] * t
        return {"x": free + steady.real * np.cos(phase) - steady.imag * np.sin(phase)}

    natural, mass = 1 / draft.duration(), draft.known("m", draft.amount())
    spring = draft.unknown("k", mass * natural**2)
    draft.unknown("c", 2 * mass * natural * draft.between(0.02, 0.5))
    drive = draft.known("omega", natural * draft.between(0.4, 2))
    draft.either("F", spring * draft.length())
    cycles = draft.between(3, 15)
    last = 2 * np.pi * cycles / max(natural, drive)
    return draft.problem(
        domain={"t": (0, draft.horizon(last))},
        fields=["x"],
        equations=["m*x_tt + c*x_t + k*x = F*cos(omega*t)"],
        conditions={"t = 0": ["x = 0", "x_t = 0"]},
        solve=solve,
        points={"t": draft.spread(0, last, draft.rows(round(6 * cycles), 1000))},
        measured=[Gaussian("x")],
    )


def pendulum(draft: Draft) -> Problem:
    """Wide swings from rest: sin(theta/2) = k cd(t sqrt(g/l), k), with k = sin(theta0/2)."""

    def solve(p: Values, t: Array) -> Fields:
        modulus = np.sin(p["theta0"] / 2)
        _, cn, dn, _ = ellipj(np.sqrt(p["g"] / p["l"]) * t, modulus**2)
        return {"theta": 2 * np.arcsin(modulus * cn / dn)}

    gravity = draft.known("g", 9.81 * draft.rng.choice([1, 100, 1000]))
    length = draft.unknown("l", gravity * draft.between(0.005, 1), width=0.6)
    draft.unknown("theta0", draft.rng.uniform(0.5, 2.5), prior=uniform(0, 3))
    cycles = draft.between(2, 8)
    last = 2 * np.pi * cycles * np.sqrt(length / gravity)
    return draft.problem(
        domain={"t": (0, draft.horizon(last))},
        fields=["theta"],
        equations=["theta_tt = -g/l*sin(theta)"],
        conditions={"t = 0": ["theta = theta0", "theta_t = 0"]},
        solve=solve,
        points={"t": draft.spread(0, last, draft.rows(round(6 * cycles), 120))},
        measured=[Gaussian("theta")],
    )


def aliasing(draft: Draft) -> Problem:
    """u = a cos(w t) at even steps h, which cannot tell w from any 2 pi j / h +- w."""

    def solve(p: Values, t: Array) -> Fields:
        return {"u": p["a"] * np.cos(p["w"] * t)}

    step = draft.duration()
    sampling = 2 * np.pi / step
    lowest = sampling * draft.rng.uniform(0.15, 0.4)
    prior = (
        lognormal(sampling * draft.between(0.35, 0.8), draft.between(0.4, 0.7))
        if draft.chance()
        else loguniform(0.05 * sampling, draft.rng.choice([1, 1.5, 2, 3]) * sampling)
    )
    lowest = draft.unknown("w", lowest, prior=prior)
    draft.either("a", draft.amount(), width=0.7)
    times = step * np.arange(1.0, draft.rows(8, 40) + 1)
    aliases = [j * sampling + sign * lowest for j in range(1, 16) for sign in (-1, 1)]
    return draft.problem(
        domain={"t": (0, draft.horizon(times[-1]))},
        fields=["u"],
        equations=["u_tt + w^2*u = 0"],
        conditions={"t = 0": ["u = a", "u_t = 0"]},
        solve=solve,
        points={"t": times},
        measured=[Gaussian("u", level=(0.05, 0.25))],
        twins=[{"w": alias} for alias in aliases],
    )
