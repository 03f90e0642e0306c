"""What a case is, and the SciPy solvers that make its data. They share no code with bpinn."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy import ndarray
from scipy.integrate import solve_ivp


@dataclass(frozen=True)
class Case:
    """`solve` takes the coordinates and the parameters by name, and gives each column's signal.

    `noise` is each column's sd, which is that of the logarithm if `is_relative`.
    """

    solve: Callable[..., Sequence[ndarray]]
    points: Mapping[str, ndarray]
    truth: Mapping[str, float]
    noise: Mapping[str, float]
    is_relative: bool = False

    def _standardised(self, values: Mapping[str, float]) -> ndarray:
        signals = np.array(self.solve(**self.points, **values))
        return (np.log(signals) if self.is_relative else signals) / self._sds

    @property
    def _sds(self) -> ndarray:
        return np.array(list(self.noise.values()))[:, None]

    def table(self, generator: np.random.Generator) -> pd.DataFrame:
        signals = self._standardised(self.truth)
        values = self._sds * generator.normal(signals)
        columns = zip(self.noise, np.exp(values) if self.is_relative else values, strict=True)
        return pd.DataFrame({**self.points, **dict(columns)})

    def relative_sds(self) -> dict[str, float]:
        """Of the parameters' logarithms, by Fisher's information at the truth."""
        step = 1e-4
        slopes = np.array([
            (self._standardised({**self.truth, name: value * (1 + step)})
             - self._standardised({**self.truth, name: value * (1 - step)})).ravel() / (2 * step)
            for name, value in self.truth.items()
        ])  # fmt: skip
        sds = np.linalg.inv(slopes @ slopes.T).diagonal() ** 0.5
        return dict(zip(self.truth, sds.tolist(), strict=True))


def marched(rates: Callable[..., Sequence[float]], start: Sequence[float], t: ndarray) -> ndarray:
    """The (states, times) solution of y' = rates(t, *y) from time 0."""
    solution = solve_ivp(
        lambda time, y: rates(time, *y), (0, t[-1]), start, "LSODA", t, rtol=1e-10, atol=1e-14
    )
    return np.asarray(solution.y)


def grid(t: ndarray, **places: ndarray) -> dict[str, ndarray]:
    axes = np.meshgrid(t, *places.values())
    return {name: axis.ravel() for name, axis in zip(["t", *places], axes, strict=True)}
