"""Conduction in two space dimensions: holes, materials and corners (Carslaw and Jaeger, 1959)."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from trials.arrays import Array, Fields, Points, Values, rounded
from trials.columns import Gaussian
from trials.draft import Draft
from trials.families.diffusion import heated_share
from trials.problem import Problem

type Mask = NDArray[np.bool]
type Box = dict[str, tuple[float, float]]


def _scattered(draft: Draft, box: Box, count: int, holds: Callable[..., Mask]) -> Points:
    points = {name: draft.rng.uniform(*ends, 40 * count) for name, ends in box.items()}
    return {name: values[holds(**points)][:count] for name, values in points.items()}


def _anywhere(**points: Array) -> Mask:
    return np.isfinite(points["x"])


def _round(problem: Problem, radius: float) -> Problem:
    ball = {"ball": {"coordinates": ["x", "y"], "radius": radius}}
    return replace(problem, sections={**problem.sections, "domain": ball})


def annulus(draft: Draft) -> Problem:
    """A pipe's wall, heated through its bore and cooled by a film outside."""
    outer = draft.length()
    inner, box = rounded(outer * draft.between(0.1, 0.6), 2), dict.fromkeys("xy", (-outer, outer))

    def solve(p: Values, x: Array, y: Array) -> Fields:
        resistance = 1 / (p["h"] * outer) + np.log(outer / np.hypot(x, y)) / p["k"]
        return {"T": p["air"] + p["q"] * inner * resistance}

    def holds(x: Array, y: Array) -> Mask:
        return (1.01 * inner < np.hypot(x, y)) & (np.hypot(x, y) < 0.99 * outer)

    k = draft.unknown("k", draft.between(0.05, 400))
    draft.unknown("h", k / outer * draft.between(0.5, 5))
    draft.known("q", k / inner * draft.between(5, 100))
    draft.known("air", float(draft.rng.choice([0, 20, 293])))
    problem = draft.problem(
        domain=box,
        fields=["T"],
        shapes={"bore": f"disc([0, 0], {inner})"},
        holes=["bore"],
        equations=["laplacian(T) = 0"],
        conditions={"bore": "k*normal_diff(T) = q", "elsewhere": "-k*normal_diff(T) = h*(T - air)"},
        solve=solve,
        points=_scattered(draft, box, draft.rows(12, 600), holds),
        probes=_scattered(draft, box, 4, holds),
        measured=[Gaussian("T")],
    )
    return _round(problem, outer)


def two_materials(draft: Draft) -> Problem:
    """A wall of two layers. One face is heated unevenly, and the other is held at zero."""
    width = draft.length()
    height, joint = (rounded(width * draft.between(*ends), 2) for ends in ((1, 4), (0.25, 0.75)))
    box, wave = {"x": (0.0, width), "y": (0.0, height)}, np.pi / height

    def solve(p: Values, x: Array, y: Array) -> Fields:
        ratio, beyond, before = p["k2"] / p["k1"], width - np.maximum(x, joint), (joint - x).clip(0)
        even = beyond / p["k2"] + before / p["k1"]
        # The cosine's amplitude and its flux, carried from the cold face and across the joint.
        level, flux = np.sinh(wave * beyond), ratio * np.cosh(wave * (width - joint))
        uneven = level * np.cosh(wave * before) + flux * np.sinh(wave * before)
        inflow = np.sinh(wave * (width - joint)) * np.sinh(wave * joint) + flux * np.cosh(
            wave * joint
        )
        return {"T": p["q"] * (even + np.cos(wave * y) * uneven / (p["k1"] * wave * inflow))}

    first = draft.unknown("k1", draft.between(0.05, 50))
    draft.unknown("k2", first * draft.between(0.05, 20))
    draft.known("q", first / width * draft.between(5, 100))
    return draft.problem(
        domain=box,
        fields=["T"],
        shapes={"lining": f"rectangle([{joint}, 0], [{width}, {height}])"},
        definitions={"k": "k1 + (k2 - k1)*inside(lining)"},
        equations=["div(k*grad(T)) = 0"],
        conditions={
            "x = 0": f"-k*T_x = q*(1 + cos(pi*y/{height}))",
            f"x = {width}": "T = 0",
            "elsewhere": "normal_diff(T) = 0",
        },
        solve=solve,
        points=_scattered(draft, box, draft.rows(12, 600), _anywhere),
        measured=[Gaussian("T")],
    )


def inclusion(draft: Draft) -> Problem:
    """A round inclusion in a disc, whose rim is held at an even gradient."""
    outer = draft.length()
    radius, box = rounded(outer * draft.between(0.25, 0.7), 2), dict.fromkeys("xy", (-outer, outer))

    def solve(p: Values, x: Array, y: Array) -> Fields:
        contrast = (1 - p["ratio"]) / (1 + p["ratio"])
        near = radius**2 / np.maximum(x**2 + y**2, radius**2)
        return {"V": p["E"] * x * (1 + contrast * near) / (1 + contrast * (radius / outer) ** 2)}

    def holds(x: Array, y: Array) -> Mask:
        return np.hypot(x, y) < 0.99 * outer

    draft.unknown("ratio", draft.between(0.1, 10))
    draft.either("E", draft.amount() / outer)
    problem = draft.problem(
        domain=box,
        fields=["V"],
        shapes={"grain": f"disc([0, 0], {radius})"},
        equations=["div((1 + (ratio - 1)*inside(grain))*grad(V)) = 0"],
        conditions={"boundary": "V = E*x"},
        solve=solve,
        points=_scattered(draft, box, draft.rows(20, 600), holds),
        probes=_scattered(draft, box, 4, holds),
        measured=[Gaussian("V")],
    )
    return _round(problem, outer)


def l_shape(draft: Draft) -> Problem:
    """The singular solution at a re-entrant corner, and a source whose own is a polynomial."""
    side = draft.length()
    box = dict.fromkeys("xy", (-side, side))

    def solve(p: Values, x: Array, y: Array) -> Fields:
        a, b = x / side, y / side
        singular = (((a + 1j * b) * np.exp(-0.25j * np.pi)) ** (2 / 3)).real
        return {"u": p["edge"] * singular + p["q"] / p["k"] * a * b * (1 - a**2) * (1 - b**2)}

    def holds(x: Array, y: Array) -> Mask:
        return (x > 0) | (y > 0)

    edge, k = draft.unknown("edge", draft.amount()), draft.unknown("k", draft.between(0.05, 50))
    draft.known("q", edge * k * draft.between(2, 20))
    draft.known("L", side)
    near = dict.fromkeys("xy", (-side / 20, side / 20))
    probes = [_scattered(draft, own, 2, holds) for own in (near, box)]
    return draft.problem(
        domain=box,
        fields=["u"],
        shapes={"cut": "rectangle([-L, -L], [0, 0])"},
        holes=["cut"],
        definitions={"r": "sqrt(x^2 + y^2)", "angle": "2*atan((y - x)/(sqrt(2)*r + x + y))"},
        equations=["-k*laplacian(u) = 6*q*x*y*(2*L^2 - r^2)/L^6"],
        conditions={"cut": "u = 0", "elsewhere": "u = edge*(r/L)^(2/3)*cos(2*angle/3)"},
        solve=solve,
        points=_scattered(draft, box, draft.rows(12, 600), holds),
        probes={x: np.append(probes[0][x], probes[1][x]) for x in box},
        measured=[Gaussian("u")],
    )


def cooling_plate(draft: Draft) -> Problem:
    """A hot plate whose edges are quenched: the product of two bars' solutions."""
    width = draft.length()
    height, last = rounded(width * draft.between(0.5, 1), 2), draft.duration()

    def solve(p: Values, t: Array, x: Array, y: Array) -> Fields:
        left = [
            1 - heated_share(p["D"] * t / (side / 2) ** 2, 1 - np.abs(2 * place / side - 1))
            for place, side in ((x, width), (y, height))
        ]
        return {"T": p["bath"] + (p["start"] - p["bath"]) * left[0] * left[1]}

    draft.unknown("D", height**2 / last * draft.between(0.03, 0.2))
    bath, rise = draft.known("bath", float(draft.rng.choice([0, 20, 293]))), draft.between(20, 500)
    if draft.chance():
        draft.signed("start", bath + rise, rise / 3)
    else:
        draft.known("start", bath + rise)
    sensors = int(draft.rng.integers(2, 6))
    times = draft.spread(0, last, draft.rows(20, 400) // sensors)
    middle = {"x": (0.1 * width, 0.9 * width), "y": (0.1 * height, 0.9 * height)}
    places = _scattered(draft, middle, sensors, _anywhere)
    return draft.problem(
        domain={"t": (0, draft.horizon(last)), "x": (0, width), "y": (0, height)},
        fields=["T"],
        equations=["T_t = D*laplacian(T)"],
        conditions={"t = 0": "T = start", "boundary": "T = bath"},
        solve=solve,
        points={
            "t": np.tile(times, sensors),
            **{x: v.repeat(len(times)) for x, v in places.items()},
        },
        measured=[Gaussian("T")],
    )
