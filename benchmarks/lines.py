"""bpinn beside the method of lines under NUTS, on three PDEs: python -m benchmarks.lines"""

import json
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from numpy import ndarray, pi

from benchmarks.common import Row, main, peer
from benchmarks.exact.answers import Answer
from benchmarks.exact.commands import DATA, fit_alone, reference_folder, whole_command
from benchmarks.textbook import in_space
from benchmarks.textbook.cases import Case, grid

HERE = Path(__file__).parent
SEEDS, LIMIT = (1, 2), 120


def burgers(t: ndarray, x: ndarray, a: float, nu: float) -> list[ndarray]:
    """Cole and Hopf's integral, by Gauss-Hermite quadrature."""
    nodes, weights = np.polynomial.hermite.hermgauss(100)
    places = pi * (x[:, None] - np.sqrt(4 * nu * t)[:, None] * nodes)
    shares = weights * np.exp(-a * np.cos(places) / (2 * pi * nu))
    return [-(np.sin(places) * shares).sum(1) / shares.sum(1)]


BURGERS = Case(
    burgers,
    grid(np.linspace(0.05, 1, 20), x=np.linspace(-0.95, 0.95, 20)),
    {"a": 1, "nu": 0.02},
    {"u": 0.02},
)


def _simulated(case: Case, source: Path, folder: Path) -> Path:
    case.table(np.random.default_rng(1)).to_csv(folder / "data.csv", index=False)
    return shutil.copyfile(source, folder / "problem.yaml")


PROBLEMS: dict[str, Callable[[Path], Path]] = {
    "consolidation": partial(
        _simulated, in_space.CASES[0], HERE / "textbook/problems/consolidation.yaml"
    ),
    "burgers": partial(_simulated, BURGERS, HERE / "peers/burgers.yaml"),
    "sand_column": lambda folder: reference_folder("sand_column") / "problem.yaml",
}


def _short_names(estimates: dict[str, Row]) -> dict[str, Row]:
    return {name.partition("_")[0]: own for name, own in estimates.items()}


def beside(name: str) -> Iterator[Row]:
    """The peer starts at our answer, and the search for its grid is not timed."""
    with tempfile.TemporaryDirectory() as folder:
        problem, cells = PROBLEMS[name](Path(folder)), None
        for seed in SEEDS:
            keys = {"errors": "independent", "seed": seed}
            fit = fit_alone(problem, LIMIT, **keys)
            whole = whole_command(problem, Path(folder) / f"run{seed}", LIMIT, **keys)
            ours = _short_names(fit["parameters"])
            start = json.dumps({key: own["mean"] for key, own in ours.items()})
            task = (name, problem.with_name("data.csv"), start)
            cells = cells or peer("method_of_lines.py", "grid", *task)["cells"]
            started = time.perf_counter()
            theirs = peer("method_of_lines.py", "sample", *task, str(cells), str(seed))
            their_whole = time.perf_counter() - started
            laws = {key: (own["mean"], own["sd"]) for key, own in ours.items()}
            yield {
                "problem": f"`{name}`",
                "cells": cells,
                "gradients": theirs["gradients"],
                "R-hat": f"{theirs['rhat']:.3f}",
                **Answer(laws).distances(theirs["parameters"]),
                "NUTS": theirs["seconds"],
                "our fit": fit["seconds"],
                "our ESS": round(min(own["ess"] for own in ours.values())),
                "times sooner": theirs["seconds"] / fit["seconds"],
                "whole script": their_whole,
                "whole command": whole["seconds"],
                "times sooner, whole": their_whole / whole["seconds"],
            }


def lines() -> Iterator[Row]:
    for name in PROBLEMS:
        if name != "sand_column" or DATA in os.environ:
            yield from beside(name)


if __name__ == "__main__":
    main(lines=lines)
