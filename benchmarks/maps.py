"""Does the band of a conductivity map hold the truth?

Each data set has its own map, and 400 noisy heads from finite volumes on a fine grid.
"""

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.interpolate import RegularGridInterpolator
from scipy.sparse.linalg import spsolve

from benchmarks.common import Row, main
from benchmarks.exact.commands import whole_command
from bpinn_cli.api import Result

PROBLEM = """\
domain: {x: [0, 1], y: [0, 1]}
fields:
  u: [x, y]
  k: {of: [x, y], positive: true}
equations:
  - -div(k*grad(u)) = 10
conditions:
  - {at: boundary, holds: u = 0}
observations:
  - {file: data.csv, column: u}
"""
POINTS, CELLS, NOISE = 400, 200, 0.02
"""The noise is a share of the heads' root mean square."""
SEEDS, LIMIT = range(310, 330), 120

type Map = Callable[[np.ndarray, np.ndarray], np.ndarray]


def conductivity(random: np.random.Generator) -> Map:
    """Five round patches, each up to e times above or below the rest. Not from the prior."""
    centres, widths = random.uniform(0.1, 0.9, (2, 5)), random.uniform(0.1, 0.25, 5)
    heights = random.uniform(0.4, 1, 5) * random.choice([-1, 1], 5)

    def at(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        squares = (x[..., None] - centres[0]) ** 2 + (y[..., None] - centres[1]) ** 2
        return np.exp(np.exp(-squares / (2 * widths**2)) @ heights)

    return at


def heads(k: Map, points: np.ndarray) -> np.ndarray:
    nodes = np.linspace(0, 1, CELLS + 1)
    inner, middles = nodes[1:-1], (nodes[1:] + nodes[:-1]) / 2
    slope = CELLS * sparse.diags_array([1.0, -1.0], offsets=[0, -1], shape=(CELLS, CELLS - 1))
    same = sparse.eye_array(CELLS - 1)
    matrix = sum(
        gradient.T @ sparse.diags_array(k(*np.meshgrid(*at, indexing="ij")).ravel()) @ gradient
        for gradient, at in (
            (sparse.kron(slope, same), (middles, inner)),
            (sparse.kron(same, slope), (inner, middles)),
        )
    )
    u = spsolve(sparse.csc_array(matrix), np.full(len(inner) ** 2, 10.0))
    return RegularGridInterpolator((nodes, nodes), np.pad(u.reshape(len(inner), -1), 1))(points)


def write(folder: Path, seed: int) -> Map:
    random = np.random.default_rng(seed)
    k, points = conductivity(random), random.random((POINTS, 2))
    u = heads(k, points)
    u += NOISE * np.sqrt(np.mean(u**2)) * random.standard_normal(POINTS)
    table = pd.DataFrame({"x": points[:, 0], "y": points[:, 1], "u": u})
    table.to_csv(folder / "data.csv", index=False)
    (folder / "problem.yaml").write_text(PROBLEM, "utf-8")
    return k


def one_map(seed: int) -> Row:
    x, y = (np.indices((30, 30)).reshape(2, -1) + 0.5) / 30
    with tempfile.TemporaryDirectory() as name:
        truth = write(folder := Path(name), seed)(x, y)
        run = whole_command(folder / "problem.yaml", folder / "run", LIMIT, seed=seed)
        if not run.pop("summary", None):
            return {"seed": seed} | run
        band = Result.load(folder / "run").predict(pd.DataFrame({"x": x, "y": y}))
    covered = np.mean((band["k_q025"] <= truth) & (truth <= band["k_q975"]))
    error = np.sqrt(np.mean(np.log(band["k_mean"] / truth) ** 2))
    return {"seed": seed} | run | {"in band": covered, "error of log k": error}


def maps() -> Iterator[Row]:
    return map(one_map, SEEDS)


if __name__ == "__main__":
    main(maps=maps)
