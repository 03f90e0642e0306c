"""The files of a finished run."""

import json
import math
import platform
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
import yaml

from bpinn_cli.analysis.prediction import Predictor
from bpinn_cli.problem.data.files import STORED
from bpinn_cli.problem.data.points import EXPERIMENT
from bpinn_cli.problem.reader import ProblemFile
from bpinn_cli.problem.schema import Problem
from bpinn_cli.results.folder import (
    CHECKPOINT,
    ERROR,
    FORMAT,
    METRICS,
    PROBLEM,
    SUMMARY,
    RunFolder,
    atomic,
    write_bytes,
    write_text,
)
from bpinn_cli.results.identity import flat_settings
from bpinn_cli.results.networks import save_networks
from bpinn_cli.results.tables import as_csv, estimates, frame_as_csv
from bpinn_cli.settings import Settings

if TYPE_CHECKING:
    from xarray import DataTree

PACKAGES = (
    "bpinn",
    "torch",
    "numpy",
    "scipy",
    "sympy",
    "pandas",
    "pot",
    "arviz-stats",
    "hydra-core",
)


def write_inputs(
    folder: RunFolder, source: ProblemFile, problem: Problem, settings: Settings
) -> None:
    write_text(folder / PROBLEM, source.text)
    if source.tables:
        write_text(folder / STORED, json.dumps(source.tables))
    write_text(folder / "config.yaml", yaml.safe_dump(settings.model_dump(), sort_keys=False))
    versions = {"python": platform.python_version()} | {name: version(name) for name in PACKAGES}
    write_text(folder / "versions.json", json.dumps(versions, indent=2))
    if simulated := [o for o in problem.observations if o.data.simulated]:
        import pandas as pd

        blocks = []
        for index, observation in enumerate(simulated):
            values = np.full((len(observation.data.values), len(simulated)), np.nan)
            values[:, index] = observation.data.values.numpy()
            blocks.append(np.hstack([observation.data.points.numpy(), values]))
        columns = [*problem.domain.coordinates, *(o.name for o in simulated)]
        table = pd.DataFrame(np.vstack(blocks), columns=columns)
        if parts := [o.data.experiment for o in simulated if o.data.experiment is not None]:
            labels = np.array([*problem.experiments], object)[torch.cat(parts).numpy()]
            table.insert(0, EXPERIMENT + "_" * (EXPERIMENT in columns), labels)
        with atomic(folder / "data.csv") as partial, partial.open("w", encoding="utf-8") as file:
            file.writelines(frame_as_csv(table))


def write_draws(folder: RunFolder, tree: DataTree, predictor: Predictor) -> None:
    # Built in memory, because HDF5 does not survive a full disk cleanly.
    write_bytes(folder / "posterior.nc", tree.to_netcdf(engine="h5netcdf"))
    with atomic(folder / "networks.npz") as partial:
        save_networks(partial, predictor)


def write_summary(folder: RunFolder, summary: dict[str, Any], settings: Settings) -> None:
    """metrics.csv and then, to mark the run as finished, summary.json."""
    row = {"problem": summary["problem"]} | flat_settings(settings)
    row |= {key: summary[key] for key in ("solver", "sampler", "status", "reference", "seconds")}
    row |= summary["metrics"]
    for name, statistics in estimates(summary).items():
        row |= {f"{name}_{key}": statistics[key] for key in ("mean", "sd", "ess", "rhat")}
    write_text(folder / METRICS, as_csv([row]))
    write_text(folder / SUMMARY, json.dumps({"format": FORMAT} | summary, indent=2))
    for name in (CHECKPOINT, ERROR):
        (folder / name).unlink(missing_ok=True)


def without_nan(node: Any) -> Any:
    """JSON has no NaN, so it becomes null."""
    if isinstance(node, dict):
        return {key: without_nan(value) for key, value in node.items()}
    if isinstance(node, list):
        return [without_nan(item) for item in node]
    return None if isinstance(node, float) and not math.isfinite(node) else node
