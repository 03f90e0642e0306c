"""Driven problems with closed forms, as a user's files, for any length of record."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from numpy import ndarray
from numpy.random import Generator
from scipy.signal import lfilter

from benchmarks.problems import Sections, saved

type Record = tuple[Sections, dict[str, ndarray]]
"""The sections that differ between problems, and the columns without noise."""

K = 0.4
NOISE = 0.02
OMEGA = 2 * np.pi
DEPTHS = (0.1, 0.25, 0.5)
SERIES = 40
"""Terms in the heat problem's transient. They fall as n^-3, so the rest is far below the noise."""


def _times(length: int, rows: int) -> ndarray:
    return np.linspace(0, length, rows + 1)[1:]


def forced(length: int, rows: int, folder: Path, generator: Generator) -> Record:
    t = _times(length, rows)
    u = K * np.sin(OMEGA * t) - OMEGA * np.cos(OMEGA * t) + OMEGA * np.exp(-K * t)
    sections = {"equations": ["u_t = -k*u + 5*sin(2*pi*t)"]}
    return sections, {"t": t, "u": 5 * u / (K**2 + OMEGA**2)}


def reservoir(length: int, rows: int, folder: Path, generator: Generator) -> Record:
    """Fed by rain that is constant through each day."""
    rain = generator.exponential(1, length) * (generator.random(length) < 0.4)
    pd.DataFrame({"t": range(length), "rain": rain}).to_csv(folder / "rain.csv", index=False)
    mornings = lfilter([0, 1 - np.exp(-K)], [1, -np.exp(-K)], rain)
    t = _times(length, rows)
    day = np.minimum(t.astype(int), length - 1)
    sections = {
        "inputs": {"rain": {"file": "rain.csv", "between": "hold"}},
        "equations": ["u_t = k*(rain - u)"],
    }
    return sections, {"t": t, "u": rain[day] + (mornings - rain)[day] * np.exp(-K * (t - day))}


def heat(length: int, rows: int, folder: Path, generator: Generator) -> Record:
    """A slab whose face is warmed and cooled, with sensors at three depths."""
    t, x = (grid.ravel() for grid in np.meshgrid(_times(length, rows // len(DEPTHS) + 1), DEPTHS))
    return _slab(t[-rows:], x[-rows:])


def scattered_heat(length: int, rows: int, folder: Path, generator: Generator) -> Record:
    return _slab(generator.uniform(0, length, rows), generator.random(rows))


def _slab(t: ndarray, x: ndarray) -> Record:
    q = np.sqrt(1j * OMEGA / K)
    u = (np.exp(1j * OMEGA * t) * np.sinh(q * (1 - x)) / np.sinh(q)).imag
    for wave in np.pi * np.arange(1, SERIES + 1):
        rate = K * wave**2
        u += 2 * K * wave * OMEGA / (rate**2 + OMEGA**2) * np.sin(wave * x) * np.exp(-rate * t)
    sections = {
        "domain": {"x": [0, 1]},
        "equations": ["u_t = k*u_xx"],
        "conditions": [
            {"at": "x = 0", "holds": "u = sin(2*pi*t)"},
            {"at": "x = 1", "holds": "u = 0"},
        ],
    }
    return sections, {"t": t, "x": x, "u": u}


RECORDS: dict[str, Callable[[int, int, Path, Generator], Record]] = {
    record.__name__: record for record in (forced, reservoir, heat, scattered_heat)
}


def written(name: str, length: int, rows: int, folder: Path) -> Path:
    """The problem file. Each problem starts at rest, and has one parameter whose truth is `K`."""
    generator = np.random.default_rng([length, rows])
    own, columns = RECORDS[name](length, rows, folder, generator)
    table = pd.DataFrame(columns)
    table["u"] += generator.normal(0, NOISE, rows)
    table.to_csv(folder / "data.csv", index=False, float_format="%.9g")
    domain = {"t": [0, length]} | own.get("domain", {})
    shared = {
        "domain": domain,
        "fields": {"u": list(domain)},
        "parameters": {"k": "lognormal(0, 1)"},
        "conditions": [{"at": "t = 0", "holds": "u = 0"}, *own.get("conditions", [])],
        "observations": [{"file": "data.csv", "column": "u"}],
    }
    return saved(own | shared, folder / "problem.yaml")
