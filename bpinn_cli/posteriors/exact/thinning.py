"""A few thousand of the measurements, which are enough to find the modes."""

from dataclasses import replace

import numpy as np
import torch

from bpinn_cli.problem.schema import Observation
from bpinn_cli.solvers.exact.model import Equations

ROWS = 5000


def _some(observation: Observation) -> Observation:
    data = observation.data
    if len(data.values) <= ROWS:
        return observation
    # At random, since every k-th row could alias a cycle, or keep one sensor alone.
    rows = torch.from_numpy(
        np.sort(np.random.default_rng(0).choice(len(data.values), ROWS, replace=False))
    )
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
