"""The masses of separate modes, by quadrature of closed forms that share nothing with bpinn.

Both problems leave the noise level out. Its loguniform prior integrates to a likelihood of
(sum of squares)^(-n/2). The grids are even in the parameters' logarithms.
"""

from collections.abc import Callable, Mapping
from functools import cache

import numpy as np
import pandas as pd
from numpy import ndarray

from benchmarks.exact.commands import reference_folder

type Points = Mapping[str, ndarray]


def _prior(value: ndarray, median: float, sd: float) -> ndarray:
    return np.exp(-((np.log(value / median) / sd) ** 2) / 2)


def _oral_dose(data: pd.DataFrame) -> tuple[Points, ndarray]:
    t, c = data["t"].to_numpy(), data["c"].to_numpy()
    # The two grids interleave, since the closed form is 0/0 where the rates are equal.
    rates = np.geomspace(0.05, 3, 600)
    ka, ke = (grid.reshape(-1, 1) for grid in np.meshgrid(rates[::2], rates[1::2]))
    amount = 100 * ka / (ka - ke) * (np.exp(-ke * t) - np.exp(-ka * t))
    own, shared = np.square(amount).sum(1), amount @ c
    weights = sum(
        _prior(volume, 10, 1) * (own / volume**2 - 2 * shared / volume + c @ c) ** (-len(c) / 2)
        for volume in np.geomspace(1, 50, 400)
    )
    points = {"ka": ka.ravel(), "ke": ke.ravel()}
    return points, weights * _prior(points["ka"], 0.5, 1) * _prior(points["ke"], 0.3, 1)


def _oscillator(data: pd.DataFrame) -> tuple[Points, ndarray]:
    w = np.geomspace(0.1, 120, 400_000)
    squares = sum((np.cos(w * t) - u) ** 2 for t, u in zip(data["t"], data["u"], strict=True))
    return {"w": w}, _prior(w, 4, 0.7) * squares ** (-len(data) / 2)


QUADRATURES = {"small/two_modes": _oral_dose, "small/aliases": _oscillator}
LABELS: dict[str, Callable[[Points], ndarray]] = {
    "small/two_modes": lambda points: points["ka"] > points["ke"],
    # With two samples a second, each multiple of 2π mirrors the frequencies.
    "small/aliases": lambda points: points["w"] // (2 * np.pi),
}


def _masses(name: str, points: Points, weights: ndarray | None = None) -> pd.Series:
    totals = np.bincount(LABELS[name](points).astype(int).ravel(), weights)
    return pd.Series(totals / totals.sum())


@cache
def exact_masses(name: str) -> pd.Series:
    return _masses(name, *QUADRATURES[name](pd.read_csv(reference_folder(name) / "data.csv")))


def mass_error(name: str, draws: Points) -> float:
    return float(_masses(name, draws).sub(exact_masses(name), fill_value=0).abs().max())
