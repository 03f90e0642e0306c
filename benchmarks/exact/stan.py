"""Effective draws a second beside Stan, on the same posterior and the same cores."""

import os
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats

from benchmarks.common import Row
from benchmarks.exact import cmdstan
from benchmarks.exact.answers import answer
from benchmarks.exact.commands import fit_alone, reference_folder, whole_command
from bpinn_cli.numerics.workers import available_cores

CHAINS = 4
CORES = 2
STARTS = {
    "lynx_hare": {"alpha": 0.55, "beta": 0.028, "gamma": 0.8, "delta": 0.024}
    | {"hare0": 34, "lynx0": 5.9, "sigma_hare": 0.3, "sigma_lynx": 0.3},
    "fitzhugh_nagumo": {"a": 0.2, "b": 0.2, "c": 3}
    | {"V0": -1, "R0": 1, "sigma_V": 0.25, "sigma_R": 0.25},
}
"""Near the answer, since from Stan's default starts chains stick in false modes. bpinn has none."""
JITTER = 0.005
MOST_RHAT = 1.05
"""A Stan run above this has a stuck chain, and gives no speed to compare with."""
FIGURES = ("seconds", "ESS", "ESS a second", "times Stan's", "whole command")


def beside_stan(names: Sequence[str], seeds: int, limit: float) -> Iterator[Row]:
    allowed, cores = os.sched_getaffinity(0), min(CORES, available_cores())
    os.sched_setaffinity(0, sorted(allowed)[:CORES])
    try:
        for name in names:
            rows = []
            for seed in range(1, seeds + 1):
                theirs, ours = _stan(name, seed, cores, limit), _bpinn(name, seed, limit)
                if "ESS a second" in ours and "ESS a second" in theirs:
                    ours["times Stan's"] = ours["ESS a second"] / theirs["ESS a second"]
                for tool, row in (("Stan", theirs), ("bpinn", ours)):
                    rows.append({"data": name, "tool": tool, "cores": cores, "seed": seed} | row)
                    yield rows[-1]
            for tool in ("Stan", "bpinn"):
                own = [row for row in rows if row["tool"] == tool]
                yield {"data": name, "tool": tool, "cores": cores, "seed": "median"} | {
                    figure: median(values)
                    for figure in FIGURES
                    if (values := [row[figure] for row in own if figure in row])
                }
    finally:
        os.sched_setaffinity(0, allowed)


def _efficiency(name: str, seconds: float, estimates: dict[str, Row]) -> Row:
    ess = min(estimate["ess"] for estimate in estimates.values())
    speed = {"seconds": seconds, "ESS": ess, "ESS a second": ess / seconds}
    return speed | answer(name).distances(estimates)


def _stan(name: str, seed: int, cores: int, limit: float) -> Row:
    """Its whole command is sampling and `stansummary`. Compiling counts in neither time."""
    binary, generator = cmdstan.compiled(name), np.random.default_rng(seed)
    data = pd.read_csv(reference_folder(name) / "data.csv")
    starts = [
        {key: value * generator.lognormal(0, JITTER) for key, value in STARTS[name].items()}
        for _ in range(CHAINS)
    ]
    with tempfile.TemporaryDirectory() as folder:
        try:
            seconds = cmdstan.sample(binary, data, starts, seed, cores, limit, Path(folder))
        except subprocess.TimeoutExpired:
            return {"status": "timeout"}
        whole, draws = seconds + cmdstan.summarise(Path(folder)), cmdstan.draws(Path(folder))
    axes = {"chain_axis": 0, "draw_axis": 1}
    # bpinn's summary has no initial state that the problem leaves out, so neither ESS counts it.
    estimates = {
        key: {"mean": x.mean(), "sd": x.std(), "ess": float(array_stats.ess(x, **axes))}
        for key, x in draws.items()
        if key in STARTS[name].keys() - {"V0", "R0"}
    }
    rhat = max(float(array_stats.rhat(draws[key], **axes)) for key in STARTS[name])
    status = f"R-hat {rhat:.3f}, {draws['divergent__'].sum():.0f} divergent"
    if not rhat <= MOST_RHAT:
        return {"status": status}
    return {"status": status} | _efficiency(name, seconds, estimates) | {"whole command": whole}


def _bpinn(name: str, seed: int, limit: float) -> Row:
    problem = reference_folder(name) / "problem.yaml"
    fit = fit_alone(problem, limit, errors="independent", seed=seed)
    if "parameters" not in fit:
        return fit
    row = {"status": fit["status"]} | _efficiency(name, fit["seconds"], fit["parameters"])
    with tempfile.TemporaryDirectory() as folder:
        run = whole_command(problem, Path(folder), limit, errors="independent", seed=seed)
    return row | ({"whole command": run["seconds"]} if "summary" in run else {})
