"""Paper 2's losses, for a problem that has observations and nothing else.

    population (2):  sum over observations of |region| mean((L u - L u*)^2)
    empirical (3):   sum over observations of |region| mean((L u - y)^2) at the measurements

The region is the boundary for an observation that lies on it, and otherwise the domain.
"""

import math

import torch
from torch import Tensor

from bpinn_cli.analysis.prediction import Predictor
from bpinn_cli.problem.geometry.domain import Domain, Region
from bpinn_cli.problem.language.calculus import Jet
from bpinn_cli.problem.schema import Observation, Problem, Truth
from bpinn_cli.problem.simulate import is_known, true_values
from bpinn_cli.settings import Settings

POINTS = 4096
NETWORKS, DRAWS = 64, 256
DRAWS_AT_MEASUREMENTS = 400_000


def pinn_metrics(
    problem: Problem, truth: Truth, settings: Settings, predictor: Predictor
) -> dict[str, float]:
    """Losses are averaged over draws, with lambda = 1. All but the empirical one need the truth."""
    some = predictor.thinned(DRAWS, min(NETWORKS, max(4, DRAWS_AT_MEASUREMENTS // problem.size)))
    metrics = {"empirical_pinn_loss": sum(_empirical(some, o) for o in problem.observations)}
    predictor = predictor.thinned(DRAWS, NETWORKS)
    if all(is_known(o.of, problem, truth) for o in problem.observations):
        parts = {"interior": 0.0, "boundary": 0.0}
        of_mean = 0.0
        for observation in problem.observations:
            regions = _regions(problem.domain, observation)
            bias, variance = _population(predictor, truth, observation, regions)
            place = "interior" if regions == (problem.domain.interior,) else "boundary"
            parts[place] += bias + variance
            of_mean += bias
        metrics |= {"pinn_loss": sum(parts.values()), "pinn_loss_of_mean": of_mean}
        metrics |= {f"pinn_loss_{place}": loss for place, loss in parts.items()}
    if truth.fields:
        squares = (half_norm_squared(predictor, truth, field) for field in truth.fields)
        metrics["h_half_error"] = math.sqrt(sum(squares))
    return metrics


def _regions(domain: Domain, observation: Observation) -> tuple[Region, ...]:
    on_boundary = domain.normals(observation.data.points).isfinite().all()
    return domain.boundary if on_boundary else (domain.interior,)


def _moments(values: Tensor) -> Tensor:
    return torch.stack([values.mean(0), values.var(0, correction=0)])


def _empirical(predictor: Predictor, observation: Observation) -> float:
    mean, variance = predictor.reduce(observation.of, observation.data.points, _moments)
    measure = sum(region.measure for region in _regions(predictor.problem.domain, observation))
    return measure * float(((mean - observation.data.values).square() + variance).mean())


def _population(
    predictor: Predictor, truth: Truth, observation: Observation, regions: tuple[Region, ...]
) -> tuple[float, float]:
    """The integrals of the mean's squared error and of the variance.

    Sobol points, since a Gauss rule gains nothing on a rough truth and can alias its waves.
    """
    totals = torch.zeros(2, dtype=torch.float64)
    for region in regions:
        count = max(256, POINTS // len(regions)) if region.dimension else 1
        points = region.sobol(count, seed=2)
        mean, variance = predictor.reduce(observation.of, points, _moments)
        error = mean - true_values(observation.of, points, predictor.problem, truth)
        totals += region.measure * torch.stack([error.square().mean(), variance.mean()])
    bias, variance = totals.tolist()
    return bias, variance


def half_norm_squared(predictor: Predictor, truth: Truth, field: str) -> float:
    """Of the mean's error e: int e^2 + int int (e(x) - e(y))^2 / |x - y|^(d + 1).

    With y = x + r w for a unit vector w, the singular kernel becomes ((e(x) - e(y)) / r)^2, which
    is bounded, so plain Monte Carlo in (x, r, w) has a finite variance.
    """
    problem, symbol = predictor.problem, Jet(field).symbol
    domain, generator = problem.domain, torch.Generator().manual_seed(0)
    here, d = domain.interior.sobol(2 * POINTS, seed=3), len(domain.coordinates)
    straight = [axis for axis in range(d) if axis not in domain.ball[1:]]
    diameter = 2 * float(domain.half_width[straight].norm())
    ways = torch.randn(here.shape, generator=generator, dtype=here.dtype)
    lengths = diameter * (1 - torch.rand(len(here), generator=generator, dtype=here.dtype))
    there = here + lengths[:, None] * ways / ways.norm(dim=1, keepdim=True)
    inside = (domain.clamp(there) == there).all(1)
    points = torch.cat([here, there[inside]])
    errors = predictor.mean(symbol, points) - true_values(symbol, points, problem, truth)
    near, far = errors[: len(here)], errors[len(here) :]
    slopes = ((near[inside] - far) / lengths[inside]).square().sum() / len(here)
    sphere = 2 * math.pi ** (d / 2) / math.gamma(d / 2)
    return domain.interior.measure * float(near.square().mean() + sphere * diameter * slopes)
