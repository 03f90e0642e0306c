"""Other people's data, in the folder that BPINN_REFERENCE_DATA names."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.common import Row, peer, timed_run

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


def beside_deepxde(kind: str) -> Iterator[Row]:
    (nu, median, _), source = BURGERS[kind], _folder(f"burgers_{kind}")
    cost, result = timed_run(f"problem={source / 'problem.yaml'}")
    ours = {name: own["mean"] for name, own in result["parameters"].items()} | cost
    theirs = peer("deepxde_burgers.py", source / "data.csv", str(median))
    for tool, found in (("bpinn", ours), ("DeepXDE", theirs)):
        errors = {"a error": abs(found["a"] - 1), "nu error": abs(found["nu"] / nu - 1)}
        yield {"tool": tool, "seconds": found["seconds"], "peak MB": found.get("peak MB")} | errors
