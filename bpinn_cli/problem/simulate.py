"""Measurements simulated from a problem's truth."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import torch
from sympy import Expr
from torch import Tensor

from bpinn_cli.errors import InputError
from bpinn_cli.numerics.seeds import torch_generator
from bpinn_cli.problem.geometry.domain import Region
from bpinn_cli.problem.language.calculus import jets_in
from bpinn_cli.problem.language.formula import evaluate
from bpinn_cli.problem.schema import Design, Measurements, Observation, Problem, Truth, geometry

DEFAULT_COUNT = 1000
MAX_COUNT = 10_000_000


@dataclass(frozen=True)
class Experiment:
    """A run's overrides of the simulated size and noise."""

    n: int | None = None
    n_boundary: int | None = None
    noise: float | None = None
    sigma: float | None = None
    seed: int = 0


def is_known(expression: Expr, problem: Problem, truth: Truth) -> bool:
    names = {symbol.name for symbol in expression.free_symbols}
    unknown = (problem.parameters.keys() - truth.parameters.keys()) & names
    return not unknown and all(jet.field in truth.fields for jet in jets_in(expression))


def require_truth(observation: Observation, problem: Problem, truth: Truth) -> None:
    for symbol in sorted(observation.of.free_symbols, key=str):
        if not is_known(symbol, problem, truth):
            unknown = symbol.name.partition("[")[0]
            raise InputError(f"simulating '{observation.name}' needs a 'truth' for {unknown}.")


def true_values(
    expression: Expr,
    points: Tensor,
    problem: Problem,
    truth: Truth,
    parameters: Mapping[str, Tensor] | None = None,
) -> Tensor:
    """The expression on the true fields, at the true parameters unless others are given."""
    solved = problem.space.substitute(expression, truth.fields)
    values = {name: points.new_tensor(value) for name, value in truth.parameters.items()}
    values |= geometry(problem, points, solved) | dict(parameters or {})
    return evaluate(solved, values, points[:, 0])


def simulate(problem: Problem, truth: Truth, experiment: Experiment) -> Problem:
    """The problem with data, and a known noise level, in each observation that has a design."""
    if not any(isinstance(observation.source, Design) for observation in problem.observations):
        for key in ("n", "n_boundary", "noise", "sigma"):
            if getattr(experiment, key) is not None:
                raise InputError(
                    f"'{key}' is for simulated data, and this problem reads all its data from "
                    "files. A known noise level goes in the problem file, as 'sigma'."
                )
    generator = torch_generator(experiment.seed)
    observations = tuple(
        _simulate(observation, observation.source, problem, truth, experiment, generator)
        if isinstance(observation.source, Design)
        else observation
        for observation in problem.observations
    )
    return replace(problem, observations=observations)


def _simulate(
    observation: Observation,
    design: Design,
    problem: Problem,
    truth: Truth,
    experiment: Experiment,
    generator: torch.Generator,
) -> Observation:
    name = observation.name
    require_truth(observation, problem, truth)

    def signal(points: Tensor) -> Tensor:
        values = true_values(observation.of, points, problem, truth)
        values = values.log() if observation.lognormal else values
        if not values.isfinite().all():
            kind = "positive and finite" if observation.lognormal else "finite"
            raise InputError(f"the truth gives '{name}' a value that is not {kind}.")
        return values

    sigma = design.sigma or experiment.sigma
    if sigma is None and experiment.noise is not None:
        points, weights = quadrature_over(design.regions, 4096)
        values = signal(points)
        spread = float((weights @ (values - weights @ values) ** 2).sqrt())
        if spread <= 1e-12 * float(values.abs().max()) or spread < 1e-14:
            raise InputError(f"the true '{name}' is constant, so give 'sigma' instead of 'noise'.")
        sigma = experiment.noise * spread
    if sigma is None:
        if not isinstance(observation.sigma, float):
            raise InputError(f"simulating '{name}' needs a noise level. Give 'noise' or 'sigma'.")
        sigma = observation.sigma

    inside = design.regions == (problem.domain.interior,)
    count = design.count or (None if inside else experiment.n_boundary) or experiment.n
    if count and count > MAX_COUNT:
        raise InputError(f"simulated data are limited to {MAX_COUNT:,} points.")
    points = _sensors(design, count or DEFAULT_COUNT, generator)
    values = signal(points) + sigma * torch.randn(
        len(points), generator=generator, dtype=points.dtype
    )
    data = Measurements(points, values.exp() if observation.lognormal else values)
    return replace(observation, sigma=float(sigma), source=data)


def _shares(regions: tuple[Region, ...]) -> Tensor:
    measures = torch.tensor([region.measure for region in regions], dtype=torch.float64)
    return measures / measures.sum()


def quadrature_over(regions: tuple[Region, ...], count: int) -> tuple[Tensor, Tensor]:
    """Points and weights for the mean over several regions together."""
    rules = [region.quadrature(count // len(regions)) for region in regions]
    weights = [share * rule[1] for share, rule in zip(_shares(regions), rules, strict=True)]
    return torch.cat([rule[0] for rule in rules]), torch.cat(weights)


def _sensors(design: Design, count: int, generator: torch.Generator) -> Tensor:
    shares = _shares(design.regions)
    if design.layout == "grid":
        counts = (count * shares.cumsum(0)).round().long().diff(prepend=torch.zeros(1).long())
    else:
        chosen = torch.multinomial(shares, count, replacement=True, generator=generator)
        counts = chosen.bincount(minlength=len(shares))
    return torch.cat(
        [
            region.grid(share) if design.layout == "grid" else region.random(share, generator)
            for region, share in zip(design.regions, counts.tolist(), strict=True)
            if share
        ]
    )
