"""The exact posterior, where the truth gives a closed form, to measure a run's against."""

import math

import torch
from scipy.optimize import least_squares
from sympy import Symbol
from torch import Tensor

from bpinn_cli.analysis.distances import Law, normal_nodes
from bpinn_cli.numerics.workers import map_in_threads, pieces
from bpinn_cli.problem.priors import independent
from bpinn_cli.problem.schema import Problem, Truth
from bpinn_cli.problem.simulate import is_known, true_values

INFLATION = 1.6


def exact_posterior(problem: Problem, truth: Truth, start: Tensor) -> Law | None:
    """The posterior when the fields are the truth's closed form in the parameters.

    This is the Bayesian analogue of estimator (2.14). It is integrated by importance sampling
    around the mode nearest `start`, which is on the priors' standard scale.
    """
    if problem.features:
        return None
    priors, observations = independent(problem.parameters), problem.observations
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
