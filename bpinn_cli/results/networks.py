"""networks.npz: the draws of the fields that `predict` needs. Part of the run folder's format.

It has either the weights of networks, or the unknowns from which the exact solver solves again.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from bpinn_cli.analysis.prediction import Predictor
from bpinn_cli.noise.covariances import ErrorForm
from bpinn_cli.noise.error_draws import ErrorDraws
from bpinn_cli.numerics.network import Network
from bpinn_cli.problem.schema import Problem
from bpinn_cli.solvers.base import FieldDraws
from bpinn_cli.solvers.elements.triangulation import Triangulation
from bpinn_cli.solvers.exact.draws import SolvedDraws
from bpinn_cli.solvers.exact.model import Equations
from bpinn_cli.solvers.exact.solver import Resolution
from bpinn_cli.solvers.exact.tracks import Track
from bpinn_cli.solvers.exact.typical import Typical
from bpinn_cli.solvers.network.fields import Ensemble, Form


def save_networks(path: Path, predictor: Predictor) -> None:
    arrays: dict[str, Any] = {"standard": predictor.standard.numpy()}
    forms = []
    for index, field in enumerate(predictor.fields):
        match field:
            case Ensemble(form, weights, changes):
                forms.append(asdict(form))
                arrays[f"weights{index}"] = weights.numpy()
                arrays |= {} if changes is None else {f"changes{index}": changes.numpy()}
            case SolvedDraws(equations, resolution, values, shape, mixing):
                about: dict[str, Any] = {
                    "resolution": asdict(replace(resolution, track=None)),
                    "scales": equations.typical.scales,
                }
                if resolution.track:
                    about["track"], tracked = resolution.track.record()
                    arrays |= {f"track {name}": values for name, values in tracked.items()}
                about |= {"names": list(values), "shape": shape}
                arrays["solved"] = json.dumps(about, default=np.ndarray.tolist)
                arrays |= {f"values{i}": own for i, own in enumerate(values.values())}
                arrays |= {} if mixing is None else {"mixing": mixing}
    for index, own in enumerate(predictor.errors.values()):
        arrays |= {f"signal{index}": own.signal, f"chosen{index}": own.chosen}
    if errors := {name: [*map(asdict, own.forms)] for name, own in predictor.errors.items()}:
        arrays["errors"] = json.dumps(errors)
    with path.open("wb") as file:
        np.savez(file, forms=json.dumps(forms), **arrays)


def load_networks(path: Path, problem: Problem) -> Predictor:
    with np.load(path) as file:
        arrays = dict(file)
    fields = _solved(arrays, problem) if "solved" in arrays else _networks(arrays)
    stored = json.loads(str(arrays.get("errors", "{}")), object_hook=_with_tuples)
    errors = {
        name: ErrorDraws(
            [ErrorForm(**form) for form in forms],
            arrays[f"signal{index}"],
            arrays[f"chosen{index}"],
        )
        for index, (name, forms) in enumerate(stored.items())
    }
    return Predictor(problem, fields, torch.from_numpy(arrays["standard"]), errors=errors)


def _with_tuples(values: dict[str, Any]) -> dict[str, Any]:
    return {key: tuple(v) if isinstance(v, list) else v for key, v in values.items()}


def _networks(arrays: Mapping[str, np.ndarray]) -> Sequence[FieldDraws]:
    tensors = {key: torch.from_numpy(value) for key, value in arrays.items() if value.ndim}
    return [
        Ensemble(
            Form(**form | {"network": Network(**form["network"])}),
            tensors[f"weights{index}"],
            tensors.get(f"changes{index}"),
        )
        for index, form in enumerate(json.loads(str(arrays["forms"]), object_hook=_with_tuples))
    ]


def _solved(arrays: Mapping[str, np.ndarray], problem: Problem) -> Sequence[FieldDraws]:
    about = json.loads(str(arrays["solved"]))
    edges = tuple(
        Triangulation.from_record(own) if isinstance(own, dict) else tuple(own)
        for own in about["resolution"]["edges"]
    )
    track = None
    if record := about.get("track"):
        own = {
            key.removeprefix("track "): v for key, v in arrays.items() if key.startswith("track ")
        }
        track = Track(**record | own | {"edges": tuple(record["edges"])})
    resolution = Resolution(**about["resolution"] | {"edges": edges, "track": track})
    values = {name: arrays[f"values{index}"] for index, name in enumerate(about["names"])}
    equations = Equations(problem, Typical(problem, about["scales"]))
    return [SolvedDraws(equations, resolution, values, tuple(about["shape"]), arrays.get("mixing"))]
