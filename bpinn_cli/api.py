"""What the command does, for notebooks and scripts.

>>> result = fit("rod.yaml", seed=1)
>>> result.status, result.table, result.draws, result.inference_data
"""

import warnings
from collections.abc import Mapping
from datetime import datetime
from importlib.resources import files
from pathlib import Path
from typing import Any, Literal, TypedDict, Unpack

import pandas as pd

from bpinn_cli.errors import InputError, suggest
from bpinn_cli.numerics.workers import cores
from bpinn_cli.problem.objects import problem_from
from bpinn_cli.problem.reader import read_problem
from bpinn_cli.results.result import Result
from bpinn_cli.run import Job, run
from bpinn_cli.settings import parse_settings

__all__ = ["InputError", "Keys", "Result", "built_in", "compare", "fit"]


class Keys(TypedDict, total=False):
    """The command's keys. A group is its name, or a dict such as `{"width": 96}`."""

    model: Literal["paper", "calibrated"]
    solver: Literal["auto", "exact", "network"]
    errors: Literal["auto", "independent"]
    network: str | Mapping[str, object]
    prior: str | Mapping[str, object]
    sampler: str | Mapping[str, object]
    physics: Mapping[str, object]
    n: int
    n_boundary: int
    noise: float
    sigma: float
    seed: int
    data_seed: int
    chains: int
    draws: int
    device: str


def built_in(name: str) -> Path:
    """The file of the problem that the command calls `pde=name`."""
    known = {path.stem: path for path in Path(str(files("bpinn_cli.conf") / "pde")).glob("*.yaml")}
    if name not in known:
        raise InputError(f"unknown pde '{name}'.{suggest(name, known)}")
    return known[name]


def compare(*runs: Result | str | Path) -> pd.DataFrame:
    """The table of `bpinn compare`, for results or their folders. Its cautions are warnings."""
    from bpinn_cli.results.comparison import comparison  # Its libraries are slow to load.

    results = [one if isinstance(one, Result) else Result.load(one) for one in runs]
    cautions: list[str] = []
    table = comparison(results, cautions.append)
    for caution in cautions:
        warnings.warn(caution, stacklevel=2)
    return table


@cores()
def fit(
    problem: str | Path | Mapping[str, Any], out: str | Path | None = None, **keys: Unpack[Keys]
) -> Result:
    """Sample a problem's posterior into the run folder `out`, or go on with the run there.

    `problem` is a problem file, or a dict of its sections in which a `file` may be a DataFrame.
    """
    folder = Path(out or f"outputs/{datetime.now():%Y-%m-%d_%H-%M-%S_%f}")
    if isinstance(problem, Mapping):
        return run(Job("problem", problem_from(problem), parse_settings(keys), folder))
    return run(Job(str(problem), read_problem(Path(problem)), parse_settings(keys), folder))
