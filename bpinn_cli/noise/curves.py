"""A signal between the rows of each sensor's series."""

import numpy as np
from numpy import ndarray
from scipy.interpolate import CubicSpline

from bpinn_cli.noise.rows import Rows


class Curves:
    """Beyond its record, a curve goes straight on. `lags` have one entry a row."""

    def __init__(self, rows: Rows, signal: ndarray) -> None:
        self.times, self.signal = rows.unit[:, rows.time], signal
        self.splines = [
            (own, CubicSpline(times, signal[own][first]))
            for own, times, first in rows.in_series
            if len(times) > 1
        ]

    def slopes(self, lags: ndarray | float = 0.0) -> ndarray:
        times, slopes = self.times + lags, np.zeros(len(self.signal))
        for own, spline in self.splines:
            slopes[own] = spline(times[own].clip(spline.x[0], spline.x[-1]), 1)
        return slopes

    def shifted(self, lags: ndarray) -> ndarray:
        times, shifted = self.times + lags, self.signal.copy()
        for own, spline in self.splines:
            inside = times[own].clip(spline.x[0], spline.x[-1])
            shifted[own] = spline(inside) + (times[own] - inside) * spline(inside, 1)
        return shifted


def root_mean_square(values: ndarray) -> float:
    return float(np.sqrt(np.square(values).mean())) or 1.0
