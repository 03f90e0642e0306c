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
MISFIT = 2.0
"""The root mean square that a missing term leaves after the best fit, over the noise."""


@dataclass(frozen=True)
class Cell:
    kind: str
    rows: int


CELLS = (
    *(Cell(kind, rows) for kind in KINDS for rows in SIZES),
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

    def sections(self) -> dict[str, Any]:
        """The problem file. Without space, each sensor follows its own run of the experiment."""
        table = pd.DataFrame({"t": self.t.ravel(), "u": self.values.ravel()})
        sections = self.equation.sections()
        if self.equation.space:
            table["x"] = self.x.ravel()
        elif len(self.t) > 1:
            table["sensor"] = [f"s{row}" for row, _ in np.ndindex(self.t.shape)]
            sections["experiments"] = "sensor"
        return sections | {"observations": [{"file": table, "column": "u"}]}


def simulate(cell: Cell, seed: int, number: int) -> DataSet:
    """These three alone decide the data. The equations are taken in turn."""
    generator = np.random.default_rng([seed, zlib.crc32(cell.kind.encode()), cell.rows, number])
    equation = EQUATIONS[number % len(EQUATIONS)] if cell.kind in KINDS else DECAY
    sensors = 5 if cell.kind == "offsets" else 3 if equation.space else 1
    times = np.linspace(0, equation.duration, round(cell.rows / sensors) + 1)[1:]
    low, high = equation.space or (0.0, 0.0)
    t, x = np.meshgrid(times, np.linspace(low, high, sensors + 2)[1:-1])
    truth = np.array(list(MEDIANS.values())) * generator.lognormal(0, TRUTH_SD, len(MEDIANS))
    signal = MISSING_TERMS.get(cell.kind, equation.solution)(t, x, *truth)
    if cell.kind in KINDS:
        noise = NOISE * signal.max()
    else:
        best = least_squares(lambda p: (equation.solution(t, x, *p) - signal).ravel(), truth)
        noise = np.sqrt(np.mean(best.fun**2)) / MISFIT
    clean = signal + noise * KINDS.get(cell.kind, plain)(signal, generator)
    values = clean + noise * wild_values(signal, generator) if cell.kind == "wild" else clean
    return DataSet(equation, dict(zip(MEDIANS, truth.tolist(), strict=True)), t, x, values, clean)
