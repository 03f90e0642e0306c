"""Large studies with closed forms, as a user's files: a logger's year, and many subjects."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.random import Generator

from benchmarks.common import Row
from benchmarks.exact.answers import Answer
from benchmarks.exact.commands import whole_command
from benchmarks.problems import saved

type Study = tuple[Path, dict[str, float]]
"""The problem file, and the truth."""

DEPTHS = (0.0, 0.1, 0.2, 0.35)
FINER = 16
"""Samples an hour, in the Fourier series of a boundary that is linear between readings."""
SAMPLES = np.array([0.5, 1, 2, 4, 8, 13, 26, 40])
DOSES = (0, 12, 24)


def logger(folder: Path, generator: Generator, days: int = 365, ends: bool = True) -> Study:
    """Hourly temperatures at four depths under a stream. With `ends`, the outer two are inputs."""
    truth = {"D": 0.06, "v": 0.21}
    # Over a longer, periodic record, so that the start is in no special state.
    hours = 24 * (days + 10)
    t, cycles = np.arange(hours) / 24, np.fft.rfftfreq(hours, 1 / 24)

    def weather(sd: float, length: float) -> np.ndarray:
        shape = (1 + (2 * np.pi * cycles * length) ** 2 / 5) ** -1.5
        series = np.fft.irfft(shape * np.fft.rfft(generator.standard_normal(hours)))
        return sd * series / series.std()

    season = 12 - 6 * np.cos(2 * np.pi * t / 365)
    top = season + weather(1, 1) + (3 + weather(0.5, 2)) * np.sin(2 * np.pi * t)
    bottom = season + weather(0.5, 2) + 0.4 * np.sin(2 * np.pi * t - 2)
    fine = np.arange(hours * FINER) / (24 * FINER)
    upper, lower = (np.fft.rfft(np.interp(fine, t, y, period=hours / 24)) for y in (top, bottom))
    drift = truth["v"] / (2 * truth["D"])
    q = np.sqrt(drift**2 + 2j * np.pi * np.fft.rfftfreq(len(fine), fine[1]) / truth["D"])
    table = pd.DataFrame({"Time": pd.date_range("2025-01-01", periods=24 * days + 1, freq="h")})
    for index, z in enumerate(DEPTHS):
        left = DEPTHS[-1] - z
        waves = upper * np.exp(drift * z) * np.sinh(q * left)
        waves += lower * np.exp(-drift * left) * np.sinh(q * z)
        series = np.fft.irfft(waves / np.sinh(q * DEPTHS[-1]))[::FINER][-len(table) - 120 : -120]
        table[f"T{index}"] = series + generator.normal(0, 0.03, len(table))
    table.to_csv(folder / "data.csv", index=False, float_format="%.3f")
    columns = [
        {"file": "data.csv", "column": f"T{i}", "of": "T", "coordinates": {"t": "Time", "z": z}}
        for i, z in enumerate(DEPTHS)
    ]
    sections = {
        "domain": {"t": [str(stamp) for stamp in table["Time"].iloc[[0, -1]]], "z": [0, 0.35]},
        "time_unit": "day",
        "fields": {"T": ["t", "z"]},
        "parameters": {"D": "lognormal(log(0.04), 1)", "v": "normal(0, 0.5)"},
        "equations": ["T_t = D*T_zz - v*T_z"],
        "observations": columns[1:-1] if ends else columns,
    }
    if ends:
        sections["inputs"] = {
            name: {"file": "data.csv", "coordinates": {"t": "Time"}} for name in ("T0", "T3")
        }
        sections["conditions"] = [
            {"at": "z = 0", "holds": "T = T0"},
            {"at": "z = 0.35", "holds": "T = T3"},
        ]
    return saved(sections, folder / "problem.yaml"), truth


def subjects(
    folder: Path, generator: Generator, count: int = 100, pooled: tuple[str, ...] = ("CL",)
) -> Study:
    """Three oral doses and eight samples each, at times and in amounts of the subject's own."""
    truth, own, parameters = {"sigma_c": 0.12}, {}, {}
    for name, (value, guess) in {"ka": (1.2, 1), "V": (40.0, 50), "CL": (5.0, 4)}.items():
        own[name], prior = np.full((count, 1), value), f"lognormal(log({guess}), 0.7)"
        if name not in pooled:
            truth[name], parameters[name] = value, prior
            continue
        own[name] *= generator.lognormal(0, 0.25, (count, 1))
        truth |= {f"usual_{name}": value, f"omega_{name}": 0.25}
        parameters |= {
            f"usual_{name}": prior,
            f"omega_{name}": "halfnormal(0.5)",
            name: {"prior": f"lognormal(log(usual_{name}), omega_{name})", "each": True},
        }
    t = (SAMPLES + generator.uniform(-0.2, 0.2, (count, len(SAMPLES)))).round(2)
    given = (DOSES * generator.uniform(0.95, 1.05, (count, len(DOSES)))).round(2)
    amounts = generator.integers(50, 200, given.shape)
    ka, ke, c = own["ka"], own["CL"] / own["V"], np.zeros(t.shape)
    for time, amount in zip(given.T[..., None], amounts.T[..., None], strict=True):
        since = (t - time).clip(0)
        c += amount * ka / own["V"] * (np.exp(-ke * since) - np.exp(-ka * since)) / (ka - ke)
    c *= generator.lognormal(0, truth["sigma_c"], c.shape)
    for file, times, name, values in (("data", t, "c", c), ("doses", given, "amount", amounts)):
        labels = np.arange(1, count + 1).repeat(times.shape[1])
        table = pd.DataFrame({"subject": labels, "t": times.ravel(), name: values.ravel()})
        table.to_csv(folder / f"{file}.csv", index=False, float_format="%.6g")
    sections = {
        "domain": {"t": [0, 48]},
        "experiments": "subject",
        "fields": {"gut": ["t"], "c": ["t"]},
        "parameters": parameters,
        "equations": ["gut_t = -ka*gut", "V*c_t = ka*gut - CL*c"],
        "conditions": [{"at": "t = 0", "holds": ["gut = 0", "c = 0"]}],
        "events": [{"file": "doses.csv", "set": "gut = gut + amount"}],
        "observations": [{"file": "data.csv", "column": "c", "noise": "lognormal"}],
        "derived": {"half_life": "log(2)*V/CL"},
    }
    return saved(sections, folder / "problem.yaml"), truth


STUDIES: dict[str, Callable[[Path, Generator], Study]] = {
    "logger_year": logger,
    "subjects_25": partial(subjects, count=25),
    "subjects_100": subjects,
    "subjects_100_all_pooled": partial(subjects, pooled=("ka", "V", "CL")),
}


def studies(names: Sequence[str], seeds: int, limit: float) -> Iterator[Row]:
    """The whole command with its defaults, on new data for each seed."""
    for name, seed in product(names, range(seeds)):
        with tempfile.TemporaryDirectory() as folder:
            problem, truth = STUDIES[name](Path(folder), np.random.default_rng(seed))
            run = whole_command(problem, Path(folder) / "run", limit, seed=seed)
        row = {"study": name, "seed": seed}
        row |= {key: run.get(key) for key in ("status", "seconds", "peak MB")}
        if "summary" in run:
            row |= Answer(truth=truth).distances(run["summary"]["parameters"])
        yield row
