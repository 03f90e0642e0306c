"""The laws that a posterior of the parameters is measured against. Both need the truth."""

import math

import torch
from scipy.optimize import least_squares
from sympy import Symbol
from torch import Tensor

from bpinn_cli.analysis.distances import Law, normal_nodes
from bpinn_cli.problem.schema import Problem, Truth
from bpinn_cli.problem.simulate import is_known, true_values
from bpinn_cli.workers import map_in_threads, pieces

INFLATION = 1.6


def limit_law(problem: Problem, truth: Truth, strengths: list[float]) -> Law | None:
    """Theorem 3.1's N(theta*, (lambda Sigma*)^-1), for relations of these weights.

    Sigma* is a mean over the domain, as the loss is.
    """
    relations = [relation.residual for relation in problem.relations]
    if len(truth.parameters) < len(problem.parameters) or not all(
        is_known(residual, problem, truth) for residual in relations
    ):
        return None
    scales = [prior.scale for prior in problem.parameters.values()]
    precision = torch.tensor(scales, dtype=torch.float64).pow(-2).diag()
    for relation, strength in zip(problem.relations, strengths, strict=True):
        points, weights = relation.region.quadrature(min(64**relation.region.dimension, 4096))
        partials = [relation.residual.diff(Symbol(name)) for name in problem.parameters]
        slopes = torch.stack([true_values(part, points, problem, truth) for part in partials])
        precision += strength * (slopes * weights) @ slopes.T
    mean = precision.new_tensor([truth.parameters[name] for name in problem.parameters])
    return Law.normal("limit", mean, torch.linalg.inv(precision))


def exact_posterior(problem: Problem, truth: Truth, start: Tensor) -> Law | None:
    """The posterior when the fields are the truth's closed form in the parameters.

    This is the Bayesian analogue of estimator (2.14). It is integrated by importance sampling
    around the mode nearest `start`, which is on the priors' standard scale.
    """
    priors, observations = problem.parameters, problem.observations
    if not (
        all(any(u.has(Symbol(name)) for u in truth.fields.values()) for name in priors)
        and all(is_known(o.of, problem, truth) and isinstance(o.sigma, float) for o in observations)
    ):
        return None

    def residuals(standard: Tensor) -> Tensor:
        parameters = {
            name: p.value(standard[:, i, None]) for i, (name, p) in enumerate(priors.items())
        }
        rows = [standard]
        for observation in observations:
            assert isinstance(observation.sigma, float)
            fitted = true_values(
                observation.of, observation.data.points, problem, truth, parameters
            )
            rows.append(observation.errors(fitted.expand(len(standard), -1)) / observation.sigma)
        return torch.cat(rows, 1).nan_to_num(1e100, 1e100, -1e100)

    fit = least_squares(lambda z: residuals(torch.from_numpy(z)[None])[0].numpy(), start.numpy())
    spread = INFLATION * torch.linalg.cholesky(
        torch.linalg.inv(torch.from_numpy(fit.jac.T @ fit.jac))
    )
    affordable = 2 ** max(6, int(math.log2(1e8 / problem.size)))
    noise = normal_nodes(min(affordable, 1024 if len(priors) == 1 else 8192), len(priors))
    standard = torch.from_numpy(fit.x) + noise @ spread.T
    parts = pieces(len(standard), 500_000 // problem.size)
    log_density = torch.cat(
        map_in_threads(lambda part: -residuals(standard[part]).square().sum(1) / 2, parts)
    )

    log_proposal = -(noise.square() + math.log(2 * math.pi)).sum(1) / 2 - spread.logdet()
    log_weights = log_density - log_proposal
    log_density = log_density - log_weights.logsumexp(0) + math.log(len(noise))
    mapped = [prior.value_and_slope(standard[:, i]) for i, prior in enumerate(priors.values())]
    values, slopes = (torch.stack(part, 1) for part in zip(*mapped, strict=True))
    weights = log_weights.softmax(0)
    kept = weights > 1e-14
    log_density = log_density - slopes.log().sum(1)
    return Law("exact", values[kept], weights[kept] / weights[kept].sum(), log_density[kept])
