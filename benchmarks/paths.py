"""The other paths through the command, on small and large inputs: python -m benchmarks.paths"""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import problems
from benchmarks.common import Row, main, timed, timed_run

SEED = 41
"""Nothing was tuned on this seed's data."""
SIZES = (5000, 50_000)
DIMENSIONS = (2, 5)
MODERATE = 2000
POINTS = 100_000
WORK = tempfile.TemporaryDirectory()
FOLDER = Path(WORK.name)


def run(*keys: str) -> Row:
    cost, summary = timed_run(*keys, f"seed={SEED}")
    return cost | {"status": summary["status"]}


def problem(sections: problems.Sections) -> str:
    return f"problem={problems.saved(sections, FOLDER / 'problem.yaml')}"


def _across(path: str, runs: dict[str, Row]) -> Row:
    """Each run's seconds, and its status unless that is `ok`."""
    cells = {
        label: f"{own['seconds']:.1f}" + f", `{own['status']}`" * (own["status"] != "ok")
        for label, own in runs.items()
    }
    return {"path": path} | cells | {"peak MB": max(own["peak MB"] for own in runs.values())}


def sizes() -> Iterator[Row]:
    paths = {
        "Paper 1 on heat, `sparse`": ("pde=heat",),
        "Paper 1 on heat, `prior=gaussian`": ("pde=heat", "prior=gaussian"),
        "Paper 2 on `elliptic`": ("pde=elliptic",),
        "The network on heat": ("pde=heat", "model=calibrated", "solver=network"),
        "The network on a thin front": (problem(problems.front()), "solver=network"),
    }
    for name, keys in paths.items():
        few, many = (runs := {f"n = {n:,}": run(*keys, f"n={n}") for n in SIZES}).values()
        yield _across(name, runs) | {"growth": many["seconds"] / few["seconds"]}


def coordinates() -> Iterator[Row]:
    for name, sections, model in (
        ("Calibrated, a cooling cube", problems.cooling, "calibrated"),
        ("Paper 1, the same", problems.cooling, "paper"),
        ("Paper 2, an elliptic equation in a cube", problems.screened, "paper"),
    ):
        keys = (f"model={model}", f"n={MODERATE}")
        yield _across(name, {f"d = {d}": run(problem(sections(d)), *keys) for d in DIMENSIONS})


def results() -> Iterator[Row]:
    """The commands that open a finished run. The points lie in all of the domains."""
    inside = np.random.default_rng(SEED).uniform(0, 0.7, (POINTS, 3))
    pd.DataFrame(inside, columns=["t", "x", "y"]).to_csv(FOLDER / "points.csv", index=False)
    runs = {
        "The exact solver": ("pde=heat", "model=calibrated"),
        "The network": ("pde=heat", "model=calibrated", "solver=network"),
        "Paper 1": ("pde=heat",),
    }
    for name, keys in runs.items():
        out = FOLDER / name.replace(" ", "_")
        timed(*(again := ("run", *keys, f"seed={SEED}", f"out={out}")))
        commands = {
            "`predict`": ("predict", out, FOLDER / "points.csv"),
            "`report`": ("report", out),
            "`compare`": ("compare", out, out),
            "`run` again": again,
        }
        yield {"run": name} | {key: timed(*words)["seconds"] for key, words in commands.items()}


if __name__ == "__main__":
    main(sizes=sizes, coordinates=coordinates, results=results)
