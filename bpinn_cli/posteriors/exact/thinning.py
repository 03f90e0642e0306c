"""A few thousand of the measurements, which are enough to find the modes."""

from dataclasses import replace

import numpy as np
import torch

from bpinn_cli.problem.schema import Observation
from bpinn_cli.solvers.exact.model import Equations

ROWS = 5000
FEWEST = 3


def _some(observation: Observation) -> Observation:
    if (count := len(observation.data.values)) <= ROWS:
        return observation
    # At random, since every k-th row could alias a cycle, or keep one sensor alone.
    rows = np.sort(np.random.default_rng(0).choice(count, ROWS, replace=False))
    return _with_rows(observation, torch.from_numpy(rows))


def _with_rows(observation: Observation, rows: torch.Tensor) -> Observation:
    data = observation.data
    kept = replace(
        data,
        points=data.points[rows],
        values=data.values[rows],
        columns={name: values[rows] for name, values in data.columns.items()},
        censored=None if data.censored is None else data.censored[rows],
        lines=None,
    )
    return replace(
        observation,
        source=kept,
        sigma=observation.sigma_prior if observation.infers_sigma else observation.sigma,
    )


def thinned(equations: Equations) -> Equations:
    problem = equations.problem
    if problem.experiments or all(len(o.data.values) <= 2 * ROWS for o in problem.observations):
        return equations
    return Equations(
        replace(problem, observations=tuple(map(_some, problem.observations))), equations.typical
    )


def shortened(equations: Equations, end: float) -> Equations:
    """With the measurements up to this time, and at least the first few of each column."""
    problem, kept = equations.problem, []
    axis = problem.domain.coordinates.index(equations.structures[0].time or "")
    for observation in problem.observations:
        times = observation.data.points[:, axis]
        kept.append(
            _with_rows(observation, times <= max(end, float(times.sort().values[:FEWEST].max())))
        )
    return Equations(replace(problem, observations=tuple(kept)), equations.typical)
