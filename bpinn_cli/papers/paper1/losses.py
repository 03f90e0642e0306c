"""The law that paper 1 measures its posterior against."""

import torch
from sympy import Symbol

from bpinn_cli.analysis.distances import Law
from bpinn_cli.problem.priors import independent
from bpinn_cli.problem.schema import Problem, Truth
from bpinn_cli.problem.simulate import is_known, true_values


def limit_law(problem: Problem, truth: Truth, strengths: list[float]) -> Law | None:
    """Theorem 3.1's N(theta*, (lambda Sigma*)^-1), for relations of these weights.

    Sigma* is a mean over the domain, as the loss is.
    """
    relations = [relation.residual for relation in problem.relations]
    if len(truth.parameters) < len(problem.parameters) or not all(
        is_known(residual, problem, truth) for residual in relations
    ):
        return None
    scales = [prior.scale for prior in independent(problem.parameters).values()]
    precision = torch.tensor(scales, dtype=torch.float64).pow(-2).diag()
    for relation, strength in zip(problem.relations, strengths, strict=True):
        points, weights = relation.region.quadrature(min(64**relation.region.dimension, 4096))
        partials = [relation.residual.diff(Symbol(name)) for name in problem.parameters]
        slopes = torch.stack([true_values(part, points, problem, truth) for part in partials])
        precision += strength * (slopes * weights) @ slopes.T
    mean = precision.new_tensor([truth.parameters[name] for name in problem.parameters])
    return Law.normal("limit", mean, torch.linalg.inv(precision))
