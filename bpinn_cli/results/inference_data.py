"""posterior.nc: the draws in ArviZ's layout."""

import json
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
import xarray
from torch import Tensor

from bpinn_cli.problem.language.calculus import show
from bpinn_cli.problem.laws import FAR
from bpinn_cli.problem.priors import DependentPrior, Prior
from bpinn_cli.problem.schema import Problem
from bpinn_cli.results.text import printable
from bpinn_cli.samplers.base import Draws
from bpinn_cli.solvers.base import probe_points

if TYPE_CHECKING:
    from bpinn_cli.analysis.assessment import Assessment

SAMPLE = ("chain", "draw")
PRIOR_DRAWS = 256


@dataclass(frozen=True)
class Observed:
    """An observation as it was stored. `of` is the expression that it measures."""

    name: str
    of: str
    points: np.ndarray
    values: np.ndarray
    residuals: np.ndarray


def variable_name(name: str) -> str:
    """A name as posterior.nc can hold it: there a slash would start a group."""
    return re.sub(r"/|^\.$", "_", printable(name))


def _row_dimension(variable: str, variables: Sequence[str]) -> str:
    """It begins the names of the points' coordinates, which netCDF lists between spaces."""
    name = f"{variable.replace(' ', '%20')}_row"
    while any(other.startswith(name) for other in variables):
        name += "_"
    return name


def _prior_attributes(problem: Problem) -> dict[str, dict[str, Any]]:
    """Each prior's text and its density, which a report can then draw without the data files."""
    standard = torch.linspace(-6, 6, 241, dtype=torch.float64)
    shape = (PRIOR_DRAWS, 1, len(problem.parameters))
    generator = torch.Generator().manual_seed(0)
    draws = problem.values(torch.randn(shape, generator=generator, dtype=torch.float64))

    @cache
    def curve(prior: Prior | DependentPrior) -> dict[str, Any]:
        if isinstance(prior, Prior):
            at, slope = prior.value_and_slope(standard)
            density = _normal_density(standard) / slope
        else:
            # Its marginal density is the mean of those given the other parameters' draws.
            given = prior.given(draws)
            at = given.value(standard).flatten().nanquantile(torch.special.ndtr(standard))
            each = given.standard(at)
            density = (_normal_density(each) / given.value_and_slope(each)[1]).where(
                each.abs() < FAR, 0
            )
            density = density.nanmean(0)
        return {"prior": prior.text, "prior_at": at.numpy(), "prior_density": density.numpy()}

    return {name: curve(prior) for name, prior in problem.unknowns.items()}


def _normal_density(standard: Tensor) -> Tensor:
    return (-standard.square() / 2).exp() / math.sqrt(2 * math.pi)


def inference_data(assessment: Assessment, draws: Draws) -> xarray.DataTree:
    """`residuals` has the measurements' standardised residuals, laid out like `observed_data`."""
    problem = assessment.predictor.problem
    coordinates, (chains, length) = problem.domain.coordinates, draws.standard.shape[:2]
    index = {"chain": np.arange(chains), "draw": np.arange(length)}
    probes = probe_points(problem.parts[0].domain).numpy()
    posterior = xarray.Dataset(
        {
            variable_name(name): (SAMPLE, assessment.values[name].numpy(), attributes)
            for name, attributes in _prior_attributes(problem).items()
        }
        | {
            variable_name(name): (SAMPLE, assessment.values[name].numpy())
            for name in assessment.summary["derived"]
        }
        | {
            f"{f}_probe": ((*SAMPLE, "probe"), values.numpy()) for f, values in draws.probes.items()
        },
        index | {"probe": np.arange(len(probes))},
    )
    # As coordinates of the posterior, these would stop ArviZ from summarising it.
    places = xarray.Dataset(
        {"probe_points": (("probe", "coordinate"), probes)},
        {"probe": posterior["probe"], "coordinate": list(coordinates)},
    )
    stats = xarray.Dataset(
        {
            variable_name(name): (SAMPLE, values.numpy())
            for name, values in (draws.watched | draws.stats).items()
        },
        index,
    )
    observed, residuals = xarray.Dataset(), xarray.Dataset()
    names = [variable_name(observation.name) for observation in problem.observations]
    for name, observation in zip(names, problem.observations, strict=True):
        row = _row_dimension(name, names)
        about = {"column": json.dumps(observation.name), "of": show(observation.of)}
        observed[name] = (row, observation.data.values.numpy(), about)
        residuals[name] = (row, assessment.residuals[observation.name].numpy())
        for coordinate, values in zip(coordinates, observation.data.points.T.numpy(), strict=True):
            observed.coords[f"{row}_{coordinate}"] = (row, values)
    groups = {"posterior": posterior, "sample_stats": stats, "constant_data": places}
    return xarray.DataTree.from_dict(groups | {"observed_data": observed, "residuals": residuals})


def observations(tree: xarray.DataTree, coordinates: Sequence[str]) -> list[Observed]:
    return [
        Observed(
            json.loads(values.attrs["column"]),
            values.attrs["of"],
            np.stack([values[f"{values.dims[0]}_{x}"].values for x in coordinates], 1),
            values.values,
            tree["residuals"].data_vars[name].values,
        )
        for name, values in tree["observed_data"].data_vars.items()
    ]
