"""posterior.nc: the draws in ArviZ's layout."""

import math
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
import xarray
from torch import Tensor

from bpinn_cli.analysis.predictive import Pointwise
from bpinn_cli.analysis.priors import PRIOR_DRAWS, prior_draws
from bpinn_cli.problem.laws import FAR
from bpinn_cli.problem.priors import DependentPrior, Prior
from bpinn_cli.problem.schema import Problem
from bpinn_cli.results.observed import observed_data, row_dimensions
from bpinn_cli.results.text import variable_name
from bpinn_cli.samplers.base import Draws
from bpinn_cli.solvers.base import probe_points

if TYPE_CHECKING:
    from bpinn_cli.analysis.assessment import Assessment

SAMPLE = ("chain", "draw")
PARENT_DRAWS = 256
COMPACT_FROM = 100_000
APART = -1
"""The chain of draws whose places in the posterior are not known, so that no join pairs them."""


def _prior_attributes(problem: Problem) -> dict[str, dict[str, Any]]:
    """Each prior's text and its density, which a report can then draw without the data files."""
    standard = torch.linspace(-6, 6, 241, dtype=torch.float64)
    draws = {name: own[:, None] for name, own in prior_draws(problem, PARENT_DRAWS).items()}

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
    dimensions = row_dimensions(problem)
    groups = {
        "posterior": posterior,
        "sample_stats": stats,
        "constant_data": places,
        "observed_data": observed_data(problem),
        "residuals": xarray.Dataset(
            {
                variable_name(name): (row, assessment.residuals[name].numpy())
                for name, row in dimensions.items()
            }
        ),
    }
    if prior := prior_draws(problem):
        groups["prior"] = xarray.Dataset(
            {variable_name(name): (SAMPLE, own[None].numpy()) for name, own in prior.items()},
            {"chain": [0], "draw": np.arange(PRIOR_DRAWS)},
        )
    if assessment.pointwise:
        groups |= _pointwise_groups(assessment.pointwise, draws, dimensions)
    return xarray.DataTree.from_dict(groups)


def _pointwise_groups(
    each: Pointwise, draws: Draws, dimensions: dict[str, str]
) -> dict[str, xarray.Dataset]:
    """Draws that have no likelihood, since a solve failed, are left out."""
    count, chains, length = len(each.standard), [APART], len(each.standard)
    if each.standard.numel() and torch.equal(each.standard, draws.standard.flatten(0, 1)[:count]):
        length = min(count, draws.length)
        chains = list(range(count // length))

    def chained(values: np.ndarray) -> np.ndarray:
        return values.T[: len(chains) * length].reshape(len(chains), length, len(values))

    kept = np.all([np.isfinite(chained(v)).all((0, 2)) for v in each.log_likelihood.values()], 0)
    index = {"chain": chains, "draw": np.flatnonzero(kept)}
    index |= {row: each.rows[name] for name, row in dimensions.items()}
    tables = {"log_likelihood": each.log_likelihood, "posterior_predictive": each.replicated}
    return {
        group: xarray.Dataset(
            {
                variable_name(name): ((*SAMPLE, row), _compact(chained(table[name])[:, kept]))
                for name, row in dimensions.items()
            },
            index,
        )
        for group, table in tables.items()
    }


def _compact(values: np.ndarray) -> np.ndarray:
    """Large arrays in single precision, unless that would lose the spread of the draws."""
    with np.errstate(over="ignore"):
        short = values.astype(np.float32)
    if values.size < COMPACT_FROM or not np.isfinite(short).all():
        return values
    return short if np.abs(short - values).mean() < 1e-3 * values.std(1).mean() else values
