"""bpinn beside the method of lines under NUTS, on three PDEs: python -m benchmarks.lines"""

import json
import shutil
import tempfile
import time
from collections.abc import Iterator
from operator import itemgetter
from pathlib import Path

import numpy as np
from numpy import ndarray, pi

from benchmarks.common import Row, main, peer
from benchmarks.exact.answers import Answer
from benchmarks.exact.commands import fit_alone, whole_command
from benchmarks.textbook import in_space
from benchmarks.textbook.cases import Case, grid, marched

HERE = Path(__file__).parent
SEEDS, LIMIT = (1, 2), 120


def burgers(t: ndarray, x: ndarray, a: float, nu: float) -> list[ndarray]:
    """Cole and Hopf's integral, by Gauss-Hermite quadrature."""
    nodes, weights = np.polynomial.hermite.hermgauss(100)
    places = pi * (x[:, None] - np.sqrt(4 * nu * t)[:, None] * nodes)
    shares = weights * np.exp(-a * np.cos(places) / (2 * pi * nu))
    return [-(np.sin(places) * shares).sum(1) / shares.sum(1)]


def fisher(t: ndarray, x: ndarray, D: float, r: float) -> list[ndarray]:
    """By a series of cosines."""
    nodes, waves = np.linspace(0, 15, 96), np.arange(96) * pi / 15
    series = np.linalg.inv(basis := np.cos(np.outer(nodes, waves)))
    second, (times, moment) = -basis * waves**2 @ series, np.unique(t, return_inverse=True)

    def rates(_: float, *state: float) -> ndarray:
        u = np.array(state)
        return D * second @ u + r * u * (1 - u)

    terms = series @ marched(rates, 0.5 * np.exp(-(nodes**2)), times)
    return [(np.cos(np.outer(waves, x)) * terms[:, moment]).sum(0)]


FISHER = grid(np.linspace(0.5, 8, 16), x=np.linspace(0.5, 14.5, 15))
BURGERS = grid(np.linspace(0.05, 1, 20), x=np.linspace(-0.95, 0.95, 20))
PROBLEMS = {
    "consolidation": (in_space.CASES[0], "textbook/problems"),
    "fisher": (Case(fisher, FISHER, {"D": 0.5, "r": 1}, {"u": 0.03}), "peers"),
    "burgers": (Case(burgers, BURGERS, {"a": 1, "nu": 0.02}, {"u": 0.02}), "peers"),
}
"""What simulates the data, and where the problem file is."""


def written(name: str, folder: Path) -> Path:
    case, place = PROBLEMS[name]
    case.table(np.random.default_rng(1)).to_csv(folder / "data.csv", index=False)
    return shutil.copyfile(HERE / place / f"{name}.yaml", folder / "problem.yaml")


def _peer(task: str, name: str, data: Path, start: dict[str, float], *numbers: int) -> Row:
    started = time.perf_counter()
    found = peer("method_of_lines.py", task, name, data, json.dumps(start), *map(str, numbers))
    return found | {"whole": time.perf_counter() - started}


def beside(name: str) -> Row:
    """Our slowest seed beside one run of the peer, which starts at our answer."""
    with tempfile.TemporaryDirectory() as folder:
        problem, fits, wholes = written(name, Path(folder)), [], []
        for seed in SEEDS:
            keys = {"errors": "independent", "seed": seed}
            fits.append(fit_alone(problem, LIMIT, **keys))
            wholes.append(whole_command(problem, Path(folder) / f"run{seed}", LIMIT, **keys))
        fit, whole = (max(runs, key=itemgetter("seconds")) for runs in (fits, wholes))
        # The peer calls the noise level `sigma`, whatever its column.
        ours = {key.partition("_")[0]: own for key, own in fit["parameters"].items()}
        task = (name, problem.with_name("data.csv"), {key: ours[key]["mean"] for key in ours})
        cells = _peer("grid", *task)["cells"]
        theirs = _peer("sample", *task, cells, SEEDS[0])
    laws = {key: (own["mean"], own["sd"]) for key, own in ours.items()}
    return {
        "problem": f"`{name}`",
        "cells": cells,
        "gradients": theirs["gradients"],
        "R-hat": f"{theirs['rhat']:.3f}",
        **Answer(laws).distances(theirs["parameters"]),
        "NUTS": theirs["seconds"],
        "our fit": fit["seconds"],
        "our ESS": round(min(own["ess"] for own in ours.values())),
        "times sooner": theirs["seconds"] / fit["seconds"],
        "whole script": theirs["whole"],
        "whole command": whole["seconds"],
        "times sooner, whole": theirs["whole"] / whole["seconds"],
    }


def lines() -> Iterator[Row]:
    return map(beside, PROBLEMS)


if __name__ == "__main__":
    main(lines=lines)
