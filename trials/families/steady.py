"""Boundary value problems along a line."""

import numpy as np

from trials.arrays import Array, Fields, Values, rounded
from trials.columns import Gaussian
from trials.draft import Draft
from trials.problem import Problem


def layers(draft: Draft) -> Problem:
    """A wall of two or three materials. The flux q is constant, so T = inner - q integral(dx/k)."""
    count, is_cooled = int(draft.rng.integers(2, 4)), draft.chance()
    thickness = draft.length()
    shares = (np.arange(1, count) + draft.rng.uniform(-0.3, 0.3, count - 1)) / count
    edges = [0, *(rounded(share * thickness) for share in shares), thickness]

    def resistance(p: Values, x: Array) -> Array:
        depths = np.clip(x - np.array(edges[:-1])[:, None], 0, np.diff(edges)[:, None])
        return np.hstack([1 / p[f"k{i + 1}"] for i in range(count)]) @ depths

    def solve(p: Values, x: Array) -> Fields:
        if is_cooled:
            flux = (p["inner"] - p["air"]) / (resistance(p, np.array([thickness])) + 1 / p["h"])
        else:
            flux = p["q"]
        return {"T": p["inner"] - flux * resistance(p, x)}

    typical = draft.between(0.03, 100)
    for layer in range(count):
        draft.unknown(f"k{layer + 1}", typical * draft.between(0.15, 7))
    inner = draft.known("inner", draft.rng.choice([20, 100, 373.15]), digits=5)
    drop = draft.between(3, 50)
    if is_cooled:
        draft.known("air", inner - drop, digits=4)
        draft.known("h", typical / thickness * draft.between(0.5, 5))
    else:
        draft.known("q", typical / thickness * drop)
    jumps = [f"(k{i + 1} - k{i})*step(x - {edges[i]:g})" for i in range(1, count)]
    outer = "-k*T_x = h*(T - air)" if is_cooled else "-k*T_x = q"
    return draft.problem(
        domain={"x": (0, thickness)},
        fields=["T"],
        definitions={"k": " + ".join(["k1", *jumps])},
        equations=["diff(k*T_x, x) = 0"],
        conditions={"x = 0": "T = inner", f"x = {thickness:g}": outer},
        solve=solve,
        points={"x": draft.spread(0, thickness, draft.rows(10))},
        measured=[Gaussian("T", level=(0.005, 0.1))],
    )


def fin(draft: Draft) -> Problem:
    """A rod with Robin ends. With m^2 = 4 h/(k d), T - air = A (exp(-m x) + r exp(m x - 2 m L))."""
    length = draft.length()

    def solve(p: Values, x: Array) -> Fields:
        m = np.sqrt(4 * p["h"] / (p["k"] * p["d"]))
        conductance = p["k"] * m
        reflection = (conductance - p["h"]) / (conductance + p["h"])
        echo = reflection * np.exp(-2 * m * length)
        size = (p["base"] - p["air"]) / (1 + echo + conductance / p["contact"] * (1 - echo))
        return {"T": p["air"] + size * (np.exp(-m * x) + reflection * np.exp(m * (x - 2 * length)))}

    conductivity = draft.known("k", draft.between(1, 400))
    diameter = draft.known("d", length * draft.between(0.005, 0.05))
    m = draft.between(1, 25) / length
    draft.unknown("h", m**2 * conductivity * diameter / 4, width=1.5)
    draft.unknown("contact", conductivity * m * draft.between(0.3, 5), width=1.5)
    air = draft.known("air", draft.rng.choice([0, 21.5, 295]))
    draft.known("base", air + draft.between(10, 300))
    return draft.problem(
        domain={"x": (0, length)},
        fields=["T"],
        equations=["k*T_xx = 4*h/d*(T - air)"],
        conditions={
            "x = 0": "-k*T_x = contact*(base - T)",
            f"x = {length:g}": "-k*T_x = h*(T - air)",
        },
        solve=solve,
        points={"x": draft.spread(0, min(0.9 * length, 5 / m), draft.rows(8, 1500))},
        measured=[Gaussian("T")],
    )


def cantilever(draft: Draft) -> Problem:
    """Euler and Bernoulli's beam under its weight and a load at the tip, with strain gauges or not.

    EI w = q x^2 (6 L^2 - 4 L x + x^2)/24 + P x^2 (3 L - x)/6.
    """
    length = draft.length()

    def solve(p: Values, x: Array) -> Fields:
        weight, tip, arm = p["q"] / p["EI"], p["P"] / p["EI"], length - x
        sag = weight * (x**2 * (6 * length**2 - 4 * length * x + x**2) / 24)
        return {
            "w": sag + tip * (x**2 * (3 * length - x) / 6),
            "strain": p["half_depth"] * (weight * (arm**2 / 2) + tip * arm),
        }

    load = draft.known("q", draft.amount())
    draft.unknown("EI", load * length**3 * draft.between(3, 300), width=1.5)
    draft.signed("P", load * length * draft.rng.uniform(-0.2, 1), 2 * load * length)
    draft.known("half_depth", length * draft.between(0.005, 0.05))
    gauges = Gaussian("strain", of="half_depth*w_xx")
    return draft.problem(
        domain={"x": (0, length)},
        fields=["w"],
        equations=["EI*w_xxxx = q"],
        conditions={
            "x = 0": ["w = 0", "w_x = 0"],
            f"x = {length:g}": ["w_xx = 0", "EI*w_xxx = -P"],
        },
        solve=solve,
        points={"x": draft.spread(0, 0.9 * length, draft.rows(8, 1500))},
        measured=[Gaussian("w", level=(0.003, 0.05)), *([gauges] if draft.chance() else [])],
    )
