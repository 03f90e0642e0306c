"""The worked examples of `bpinn init`, whose data are simulated without the package's solvers."""

from collections.abc import Callable, Iterable, Mapping
from datetime import datetime, timedelta
from importlib.resources import files
from typing import Any

import numpy as np
import yaml
from numpy.random import Generator
from scipy import integrate, special

from bpinn_cli.errors import InputError, suggest

type Truth = Mapping[str, float]
type Tables = dict[str, dict[str, Iterable[Any]]]


def _heat(truth: Truth, random: Generator) -> Tables:
    """A sine series, with Duhamel's integral for the end that warms up."""
    t, x = (grid.ravel() for grid in np.meshgrid(np.arange(40.0, 1201, 40), [0.05, 0.15, 0.3]))
    waves = (np.arange(400)[:, None] + 0.5) * np.pi / 0.3
    rates = truth["diffusivity"] * waves**2
    lags = (np.exp(-t / 30) - np.exp(-rates * t)) / (30 * rates - 1)
    share = 1 - np.exp(-t / 30) - (2 / (0.3 * waves) * lags * np.sin(waves * x)).sum(0)
    temp = 20 + (truth["bath"] - 20) * share + random.normal(0, 0.4, len(t))
    return {"data.csv": {"t": t, "x": x, "temp": temp}}


def _doses(truth: Truth, random: Generator) -> Tables:
    """Bateman's function, once for each dose."""
    names = np.array(["Ada", "Ben", "Cho", "Dev", "Eva", "Femi"])
    t, given = np.array([0.5, 1, 2, 4, 8, 12, 14, 24, 36]), np.array([0.0, 12.0])
    clearance = truth["typical"] * np.exp(random.normal(0, truth["omega"], (len(names), 1, 1)))
    ka, k, since = truth["ka"], clearance / truth["volume"], np.maximum(t - given[:, None], 0)
    c = 200 / truth["volume"] * ka / (ka - k) * (np.exp(-k * since) - np.exp(-ka * since))
    measured = c.sum(1).ravel() * np.exp(random.normal(0, 0.1, len(names) * len(t)))
    return {
        "data.csv": {"subject": names.repeat(len(t)), "t": np.tile(t, len(names)), "c": measured},
        "doses.csv": {
            "subject": names.repeat(len(given)),
            "t": np.tile(given, len(names)),
            "amount": np.full(len(names) * len(given), 200.0),
        },
    }


def _logger(truth: Truth, random: Generator) -> Tables:
    """The exact step over each hour, in which the air's temperature is linear."""
    t, lag = np.arange(7 * 24 + 1), truth["lag"]
    weather = random.normal(0, 0.3, len(t)).cumsum()
    air = np.round(16 + 6 * np.sin(2 * np.pi * (t - 9) / 24) + weather, 1)
    water = [truth["start"]]
    for level, slope in zip(air[:-1], np.diff(air), strict=True):
        steady = level + (truth["heating"] - slope) * lag
        water.append(steady + slope + (water[-1] - steady) * np.exp(-1 / lag))
    measured = np.round(random.normal(water, 0.15), 2)
    measured[80:98] = np.nan
    stamps = [f"{datetime(2026, 6, 1) + timedelta(hours=int(hour)):%Y-%m-%d %H:%M}" for hour in t]
    return {"data.csv": {"Date Time": stamps, "air (°C)": air, "water (°C)": measured}}


def _epidemic(truth: Truth, random: Generator) -> Tables:
    def slopes(_: float, state: np.ndarray) -> list[float]:
        infections = truth["R0"] * state[0] * state[1] / 20_000
        return [rate / truth["infectious_days"] for rate in (-infections, infections - state[1])]

    t, first = np.arange(0.0, 113, 7), truth["first_cases"]
    solved = integrate.solve_ivp(slopes, (0, 112), [20_000 - first, first], t_eval=t, rtol=1e-9)
    cases = random.poisson(-np.diff(solved.y[0]))
    return {"data.csv": {"since": t[:-1], "t": t[1:], "cases": cases}}


def _pumping(truth: Truth, random: Generator) -> Tables:
    """Theis's solution."""
    t, transmissivity = np.round(np.geomspace(2, 600, 24), 1), truth["transmissivity"]

    def drawdown(r: float) -> np.ndarray:
        well = special.exp1(r**2 * truth["storativity"] / (4 * transmissivity * t))
        return np.round(random.normal(0.6 / (4 * np.pi * transmissivity) * well, 0.01), 3)

    return {"data.csv": {"t": t, "near": drawdown(30), "far": drawdown(90)}}


def _plate(truth: Truth, random: Generator) -> Tables:
    """Harmonic functions that vanish on the pipe, fitted to the condition along the edges."""
    centre, radius, orders = 0.12 + 0.1j, 0.03, np.arange(1, 25)

    def harmonics(places: np.ndarray) -> np.ndarray:
        z = (places[:, None] - centre) / radius
        waves = (z**orders - z.conj() ** -orders) / 6.0**orders
        return np.hstack([np.log(abs(z)), waves.real, waves.imag])

    corners, shares = np.array([0, 0.3, 0.3 + 0.2j, 0.2j, 0]), np.linspace(0, 1, 100)[:, None]
    edge = (corners[:-1] + shares * np.diff(corners)).ravel()
    outward = np.tile([-1j, 1, 1j, -1], len(shares))
    slopes = (harmonics(edge + 1e-7 * outward) - harmonics(edge)) / 1e-7
    losses = harmonics(edge) + 1.4 / truth["film"] * slopes
    weights = np.linalg.lstsq(losses, np.full(len(edge), 20 - truth["water"]))[0]
    places = (np.arange(0.015, 0.3, 0.03) + 1j * np.arange(0.02, 0.2, 0.04)[:, None]).ravel()
    places = places[abs(places - centre) > 1.1 * radius]
    temp = random.normal(truth["water"] + harmonics(places) @ weights, 0.3)
    return {"data.csv": {"x": places.real, "y": places.imag, "temp": temp}}


EXAMPLES: dict[str, Callable[[Truth, Generator], Tables]] = {
    "heat": _heat,
    "doses": _doses,
    "logger": _logger,
    "epidemic": _epidemic,
    "pumping": _pumping,
    "plate": _plate,
}


def _problem(name: str) -> str:
    return (files("bpinn_cli.cli") / "example_problems" / f"{name}.yaml").read_text("utf-8")


def listing() -> str:
    """Each name, with the comment that begins its problem file."""
    lines = [f"{name:10}{_problem(name).splitlines()[0].removeprefix('# ')}" for name in EXAMPLES]
    return "\n".join([*lines, "", "Write one with: bpinn init --example NAME [DIR]"])


def example_files(name: str) -> dict[str, str]:
    """The text of each file."""
    if name not in EXAMPLES:
        hint = suggest(name, EXAMPLES) or f" There are {', '.join(EXAMPLES)}."
        raise InputError(f"there is no example '{name}'.{hint}")
    text = _problem(name)
    tables = EXAMPLES[name](yaml.safe_load(text)["truth"], np.random.default_rng(1))
    return {"problem.yaml": text} | {file: _as_csv(table) for file, table in tables.items()}


def _as_csv(table: Mapping[str, Iterable[Any]]) -> str:
    def cell(value: Any) -> str:
        return value if isinstance(value, str) else "" if np.isnan(value) else f"{value:.5g}"

    rows = [table, *zip(*table.values(), strict=True)]
    return "".join(",".join(map(cell, row)) + "\n" for row in rows)
