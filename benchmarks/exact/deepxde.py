"""Our whole command beside DeepXDE's point estimate, whose time leaves out its imports."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.common import Row, peer
from benchmarks.exact.commands import reference_folder, whole_command
from benchmarks.reference import BURGERS, beside_deepxde
from bpinn_cli.api import Result

NAMES = (*(f"burgers_{kind}" for kind in BURGERS), "holes")
SEEDS, LIMIT = 3, 120


def sooner(names: Sequence[str]) -> Iterator[Row]:
    for name in names:
        kind = name.removeprefix("burgers_")
        for ours, theirs in (
            [beside_deepxde(kind)] if kind in BURGERS else map(_holes, range(SEEDS))
        ):
            yield {"data": name} | ours | {"times sooner": theirs["seconds"] / ours["seconds"]}
            yield {"data": name} | theirs


def _holes(seed: int) -> Iterator[Row]:
    yield {"tool": "bpinn"} | on_holes(seed)
    yield {"tool": "DeepXDE"} | peer("deepxde_holes.py", reference_folder("holes"), str(seed))


def on_holes(seed: int) -> Row:
    """`error` is the field's relative L2 error."""
    source = reference_folder("holes")
    reference = pd.read_csv(source / "reference.csv")
    with tempfile.TemporaryDirectory() as folder:
        run = whole_command(source / "problem.yaml", Path(folder), LIMIT, seed=seed)
        errors = Result.load(folder).predict(reference[["x", "y"]])["u_mean"] - reference["u"]
    found = run.pop("summary")["parameters"]
    means = {name: found[name]["mean"] for name in ("k", "A")}
    return run | means | {"error": np.linalg.norm(errors) / np.linalg.norm(reference["u"])}
