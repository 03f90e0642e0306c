"""The cells of the study, and the simulated data sets in each."""

import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy import ndarray
from scipy.optimize import least_squares

from trials.coverage.equations import DECAY, EQUATIONS, MEDIANS, MISSING_TERMS, Equation
from trials.coverage.errors import KINDS, plain, wild_values

SIZES = (15, 50, 500)
NOISE = 0.03
"""As a share of the signal's largest value."""
TRUTH_SD = 0.25
"""Of the true parameters' logarithms: small enough that the record always shows both."""
COLUMN_KINDS = {"columns": (0.0, 0.0), "column_offsets": (2.0, 0.0), "column_lags": (0.0, 2.5)}
"""Three columns of one field, with the root mean square effect of an offset and of a lag in each,
over the noise."""
UNEVEN = 0.4
"""The sd of the logarithm of such a column's own noise."""
MISFIT = 2.0
"""The root mean square that a missing term leaves after the best fit, over the noise."""


@dataclass(frozen=True)
class Cell:
    kind: str
    rows: int


CELLS = (
    *(Cell(kind, rows) for kind in KINDS for rows in SIZES),
    *(Cell(kind, rows) for kind in COLUMN_KINDS for rows in SIZES[:2]),
    *(Cell(term, 50) for term in MISSING_TERMS),
)


@dataclass(frozen=True)
class DataSet:
    """The arrays have the shape (sensors, times). `clean` is `values` without the wild ones."""

    equation: Equation
    truth: dict[str, float]
    t: ndarray
    x: ndarray
    values: ndarray
    clean: ndarray
    is_wide: bool = False

    def sections(self) -> dict[str, Any]:
        """The problem file. Without space, each sensor follows its own run of the experiment."""
        sections = self.equation.sections()
        if self.is_wide:
            return sections | {"observations": self._columns()}
        table = pd.DataFrame({"t": self.t.ravel(), "u": self.values.ravel()})
        if self.equation.space:
            table["x"] = self.x.ravel()
        elif len(self.t) > 1:
            table["sensor"] = [f"s{row}" for row, _ in np.ndindex(self.t.shape)]
            sections["experiments"] = "sensor"
        return sections | {"observations": [{"file": table, "column": "u"}]}

    def _columns(self) -> list[dict[str, Any]]:
        """One for each sensor, as a logger exports them."""
        columns = {f"u{sensor}": own for sensor, own in enumerate(self.values)}
        table = pd.DataFrame({"t": self.t[0]} | columns)
        return [
            {"file": table, "column": name, "of": "u"}
            | ({"coordinates": {"x": float(x)}} if self.equation.space else {})
            for name, x in zip(columns, self.x[:, 0], strict=True)
        ]


def simulate(cell: Cell, seed: int, number: int) -> DataSet:
    """These three alone decide the data. The equations are taken in turn."""
    generator = np.random.default_rng([seed, zlib.crc32(cell.kind.encode()), cell.rows, number])
    equation = DECAY if cell.kind in MISSING_TERMS else EQUATIONS[number % len(EQUATIONS)]
    is_wide = cell.kind in COLUMN_KINDS
    sensors = 5 if cell.kind == "offsets" else 3 if equation.space or is_wide else 1
    count = cell.rows if is_wide else round(cell.rows / sensors)
    times = np.linspace(0, equation.duration, count + 1)[1:]
    low, high = equation.space or (0.0, 0.0)
    t, x = np.meshgrid(times, np.linspace(low, high, sensors + 2)[1:-1])
    truth = np.array(list(MEDIANS.values())) * generator.lognormal(0, TRUTH_SD, len(MEDIANS))
    signal = MISSING_TERMS.get(cell.kind, equation.solution)(t, x, *truth)
    named, noise = dict(zip(MEDIANS, truth.tolist(), strict=True)), NOISE * signal.max()
    if is_wide:
        slopes = (equation.solution(t + 1e-6, x, *truth) - signal) / 1e-6
        offsets, lags = (
            noise * size * generator.normal(size=(sensors, 1)) for size in COLUMN_KINDS[cell.kind]
        )
        values = offsets + equation.solution(t + lags / np.sqrt(np.mean(slopes**2)), x, *truth)
        values += noise * generator.lognormal(0, UNEVEN, (sensors, 1)) * plain(signal, generator)
        return DataSet(equation, named, t, x, values, values, is_wide)
    if cell.kind in MISSING_TERMS:
        best = least_squares(lambda p: (equation.solution(t, x, *p) - signal).ravel(), truth)
        noise = np.sqrt(np.mean(best.fun**2)) / MISFIT
    clean = signal + noise * KINDS.get(cell.kind, plain)(signal, generator)
    values = clean + noise * wild_values(signal, generator) if cell.kind == "wild" else clean
    return DataSet(equation, named, t, x, values, clean)
