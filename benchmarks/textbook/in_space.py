"""The cases in time and one space dimension."""

import numpy as np
from numpy import exp, linspace, ndarray, pi
from scipy.integrate import solve_ivp
from scipy.optimize import brentq
from scipy.special import erfc

from benchmarks.textbook.cases import Case, grid

MODES = np.arange(200)[:, None]


def consolidation(t: ndarray, z: ndarray, cv: float, load: float) -> list[ndarray]:
    k = pi * (MODES + 0.5) / 6
    return [load * (np.sin(k * z) * exp(-cv * k**2 * t) / (3 * k)).sum(0)]


def drying(t: ndarray, **p: float) -> list[ndarray]:
    """Crank's series for a sheet with evaporation at its surface."""
    biot = 2e-6 * 0.003 / p["D"]
    roots = np.array([
        [brentq(lambda b: b * np.sin(b) - biot * np.cos(b), n * pi, (n + 0.5) * pi)]
        for n in range(30)
    ])  # fmt: skip
    shares = 2 * biot**2 / (roots**2 * (roots**2 + biot**2 + biot))
    return [p["Me"] + (5.5 - p["Me"]) * (shares * exp(-(roots**2) * p["D"] * t / 0.003**2)).sum(0)]


def bleaching(t: ndarray, x: ndarray, depth: float, **p: float) -> list[ndarray]:
    k = pi * (MODES + 1) / 15
    waves = 2 * np.sin(2 * k) / (15 * k) * np.cos(k * x) * exp(-p["D"] * k**2 * t)
    return [1 - depth * (2 / 15 + waves.sum(0))]


def doping(t: ndarray, x: ndarray, surface: float, **p: float) -> list[ndarray]:
    return [1e15 + (surface - 1e15) * erfc(x / np.sqrt(4 * p["D"] * t))]


def infiltration(t: ndarray, x: ndarray, n: float, **p: float) -> list[ndarray]:
    """By shooting in Boltzmann's variable, which holds until the front reaches the far end."""

    def shot(flux: float) -> ndarray:
        def rates(s: float, y: ndarray) -> list[float]:
            slope = y[1] / (p["D0"] * exp(n * max(y[0], 0)))
            return [slope, -s * slope / 2]

        path = solve_ivp(
            rates, (0, 100), [1, -flux], "LSODA", dense_output=True, rtol=1e-11, atol=1e-13
        )
        return np.asarray(path.sol(np.append(x / np.sqrt(t), 100))[0])

    return [shot(brentq(lambda flux: shot(flux)[-1], 0.1, 10, xtol=1e-13))[:-1]]


CASES = [
    Case(
        consolidation,
        grid(linspace(0.1, 5, 25), z=np.array([1.5, 3, 5])),
        {"cv": 3.2, "load": 120},
        {"p": 2},
    ),
    Case(drying, {"t": linspace(600, 28800, 48)}, {"D": 6e-10, "Me": 0.15}, {"moisture": 0.04}),
    Case(
        bleaching,
        grid(linspace(0.5, 40, 40), x=linspace(0.25, 10, 40)),
        {"D": 0.45, "depth": 0.7},
        {"f": 0.03},
    ),
    Case(
        doping,
        grid(np.array([3600.0]), x=linspace(2e-6, 1.3e-4, 60)),
        {"D": 1e-13, "surface": 2e20},
        {"C": 0.05},
        True,
    ),
    Case(
        infiltration,
        grid(np.array([10.0, 30, 60, 120]), x=linspace(2, 80, 40)),
        {"D0": 0.1, "n": 6},
        {"w": 0.02},
    ),
]
