"""posterior.nc: the draws in ArviZ's layout."""

import re

import numpy as np
import xarray

from bpinn_cli.analysis.assessment import Assessment
from bpinn_cli.model.fields import probe_points
from bpinn_cli.samplers.base import Draws

SAMPLE = ("chain", "draw")


def variable_name(observation: str) -> str:
    """An observation's name in posterior.nc, where a slash would start a group."""
    return re.sub(r"[/\0]", "_", observation)


def inference_data(assessment: Assessment, draws: Draws) -> xarray.DataTree:
    """`residuals` has the measurements' standardised residuals, laid out like `observed_data`."""
    problem = assessment.predictor.problem
    coordinates, (chains, length) = problem.domain.coordinates, draws.standard.shape[:2]
    index = {"chain": np.arange(chains), "draw": np.arange(length)}
    probes = probe_points(problem.domain).T.numpy()
    posterior = xarray.Dataset(
        {name: (SAMPLE, values.numpy()) for name, values in assessment.values.items()}
        | {
            f"{f}_probe": ((*SAMPLE, "probe"), values.numpy()) for f, values in draws.probes.items()
        },
        index
        | {f"probe_{name}": ("probe", x) for name, x in zip(coordinates, probes, strict=True)},
    )
    stats = xarray.Dataset(
        {name: (SAMPLE, values.numpy()) for name, values in (draws.watched | draws.stats).items()},
        index,
    )
    observed, residuals = xarray.Dataset(), xarray.Dataset()
    for observation in problem.observations:
        name = variable_name(observation.name)
        row = f"{name}_row"
        observed[name] = (row, observation.data.values.numpy())
        residuals[name] = (row, assessment.residuals[observation.name].numpy())
        for coordinate, values in zip(coordinates, observation.data.points.T.numpy(), strict=True):
            observed.coords[f"{row}_{coordinate}"] = (row, values)
    groups = {"posterior": posterior, "sample_stats": stats}
    return xarray.DataTree.from_dict(groups | {"observed_data": observed, "residuals": residuals})
