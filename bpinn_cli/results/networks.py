"""networks.npz: the draws of the fields that `predict` needs. Part of the run folder's format."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch

from bpinn_cli.analysis.prediction import Predictor
from bpinn_cli.numerics.network import Network
from bpinn_cli.problem.schema import Problem
from bpinn_cli.solvers.network.fields import Ensemble, Form


def save_networks(path: Path, predictor: Predictor) -> None:
    fields = cast(list[Ensemble], predictor.fields)
    arrays: dict[str, Any] = {
        "forms": json.dumps([asdict(field.form) for field in fields]),
        "standard": predictor.standard.numpy(),
    }
    for index, field in enumerate(fields):
        arrays[f"weights{index}"] = field.weights.numpy()
        if field.changes is not None:
            arrays[f"changes{index}"] = field.changes.numpy()
    with path.open("wb") as file:
        np.savez(file, **arrays)


def load_networks(path: Path, problem: Problem) -> Predictor:
    def with_tuples(values: dict[str, Any]) -> dict[str, Any]:
        return {key: tuple(v) if isinstance(v, list) else v for key, v in values.items()}

    with np.load(path) as file:
        forms = json.loads(str(file["forms"]), object_hook=with_tuples)
        arrays = {key: torch.from_numpy(file[key]) for key in file if key != "forms"}
    fields = [
        Ensemble(
            Form(**form | {"network": Network(**form["network"])}),
            arrays[f"weights{index}"],
            arrays.get(f"changes{index}"),
        )
        for index, form in enumerate(forms)
    ]
    return Predictor(problem, fields, arrays["standard"])
