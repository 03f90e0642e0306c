"""Other people's data: python -m benchmarks.reference [measured | shock | deepxde_shock | ...]

BPINN_REFERENCE_DATA names a folder that holds rod, lynx_hare, sand_column, burgers_smooth and
burgers_shock, each with problem.yaml and data.csv. docs/benchmarks.md gives their sources.
"""

import os
import shutil
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.common import Row, main, peer, summary, timed_run
from bpinn_cli.problem.reader import read_problem

REFERENCES = {
    "rod": {"flux": (-18.417, 0.159), "h": (0.0019145, 0.0000159), "sigma_u": (0.266, 0.059)},
    "lynx_hare": {
        "alpha": (0.547, 0.063),
        "beta": (0.0277, 0.0042),
        "gamma": (0.800, 0.089),
        "delta": (0.0241, 0.0035),
        "hare0": (34.0, 2.9),
        "lynx0": (5.94, 0.53),
        "sigma_hare": (0.25, 0.04),
        "sigma_lynx": (0.25, 0.04),
    },
    "sand_column": {"v": (2.4996, 0.0025), "D": (0.130, 0.005)},
}
BURGERS = {
    # The true viscosity, its prior's median, and the noise as a share of the field's sd.
    "smooth": (0.1, 0.05, 0.05),
    "shock": (0.01 / np.pi, 0.01, 0.01),
}


def _folder(name: str) -> Path:
    return Path(os.environ["BPINN_REFERENCE_DATA"]) / name


def measured() -> Iterator[Row]:
    for name, reference in REFERENCES.items():
        cost, result = timed_run(f"problem={_folder(name) / 'problem.yaml'}")
        pairs = [(result["parameters"][key], *law) for key, law in reference.items()]
        yield {
            "data": name,
            "status": result["status"],
            "shift in sd": max(abs(own["mean"] - mean) / sd for own, mean, sd in pairs),
            "sd error": max(abs(own["sd"] / sd - 1) for own, _, sd in pairs),
        } | cost


def fresh_noise(kind: str) -> Iterator[Row]:
    """2,000 random points of the source's grid, with new noise."""
    (nu, _, noise), source = BURGERS[kind], _folder(f"burgers_{kind}")
    clean = pd.read_csv(source / "clean.csv")
    for seed in range(201, 206):
        generator = np.random.default_rng(seed)
        data = clean.sample(2000, random_state=generator)
        data["u"] += generator.normal(0, noise * clean["u"].std(), len(data))
        with tempfile.TemporaryDirectory() as folder:
            data.to_csv(Path(folder) / "data.csv", index=False)
            result = summary(
                read_problem(Path(shutil.copy(source / "problem.yaml", folder))), seed=seed
            )
        a, viscosity = result["parameters"]["a"], result["parameters"]["nu"]
        yield {
            "seed": seed,
            "status": result["status"],
            "a off in sd": (a["mean"] - 1) / a["sd"],
            "nu off in sd": (viscosity["mean"] - nu) / viscosity["sd"],
            "nu sd": viscosity["sd"] / nu,
        }


def beside_deepxde(kind: str) -> Iterator[Row]:
    (nu, median, _), source = BURGERS[kind], _folder(f"burgers_{kind}")
    cost, result = timed_run(f"problem={source / 'problem.yaml'}")
    ours = {name: own["mean"] for name, own in result["parameters"].items()} | cost
    theirs = peer("deepxde_burgers.py", source / "data.csv", str(median))
    for tool, found in (("bpinn", ours), ("DeepXDE", theirs)):
        errors = {"a error": abs(found["a"] - 1), "nu error": abs(found["nu"] / nu - 1)}
        yield {"tool": tool, "seconds": found["seconds"], "peak MB": found.get("peak MB")} | errors


if __name__ == "__main__":
    if "BPINN_REFERENCE_DATA" in os.environ:
        main(
            measured=measured,
            **{kind: partial(fresh_noise, kind) for kind in BURGERS},
            **{f"deepxde_{kind}": partial(beside_deepxde, kind) for kind in BURGERS},
        )
    else:
        print("Skipped: BPINN_REFERENCE_DATA is not set.")
