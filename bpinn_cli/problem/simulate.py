"""Measurements simulated from a problem's truth."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch
from sympy import Expr
from torch import Tensor

from bpinn_cli.errors import InputError
from bpinn_cli.numerics.seeds import torch_generator
from bpinn_cli.problem.experiments import with_observations
from bpinn_cli.problem.geometry.domain import Region
from bpinn_cli.problem.language.calculus import jets_in
from bpinn_cli.problem.places import evaluate_known
from bpinn_cli.problem.schema import COUNTS, Design, Measurements, Observation, Problem, Truth

DEFAULT_COUNT = 1000
MAX_COUNT = 10_000_000
LARGEST_MEAN = 1e15
"""Above this, a float no longer holds every whole number."""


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
    for symbol in sorted({s for e in observation.expressions for s in e.free_symbols}, key=str):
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
    return evaluate_known(solved, points, problem, values | dict(parameters or {}))


def simulate(problem: Problem, truth: Truth, experiment: Experiment) -> Problem:
    """The problem with data, and a known noise level, in each observation that has a design."""
    designed = [o for o in problem.observations if isinstance(o.source, Design)]
    if not designed:
        for key in ("n", "n_boundary", "noise", "sigma"):
            if getattr(experiment, key) is not None:
                raise InputError(
                    f"'{key}' is for simulated data, and this problem reads all its data from "
                    "files. A known noise level goes in the problem file, as 'sigma'."
                )
        return problem
    if all(o.noise in COUNTS for o in designed) and (experiment.noise or experiment.sigma):
        raise InputError(
            "'noise' and 'sigma' do not apply to counts, whose spread is their mean's."
        )
    generator = torch_generator(experiment.seed)
    if not problem.experiments:
        return _with_data(problem, truth, experiment, generator)
    parts = {
        label: _with_data(part, truth.experiments[label], experiment, generator)
        for label, part in problem.experiments.items()
    }
    return with_observations(problem, parts)


def _with_data(
    problem: Problem, truth: Truth, experiment: Experiment, generator: torch.Generator
) -> Problem:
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

    is_count = observation.noise in COUNTS
    sigma: float | Expr | None = None if is_count else design.sigma or experiment.sigma
    if sigma is None and experiment.noise is not None and not is_count:
        points, weights = quadrature_over(design.regions, 4096)
        values = signal(points)
        spread = float((weights @ (values - weights @ values) ** 2).sqrt())
        if spread <= 1e-12 * float(values.abs().max()) or spread < 1e-14:
            raise InputError(f"the true '{name}' is constant, so give 'sigma' instead of 'noise'.")
        sigma = experiment.noise * spread
    if sigma is None and not is_count:
        if observation.infers_sigma:
            raise InputError(f"simulating '{name}' needs a noise level. Give 'noise' or 'sigma'.")
        sigma = observation.sigma

    inside = design.regions == (problem.domain.interior,)
    count = design.count or (None if inside else experiment.n_boundary) or experiment.n
    if count and count > MAX_COUNT:
        raise InputError(f"simulated data are limited to {MAX_COUNT:,} points.")
    points = _sensors(design, count or DEFAULT_COUNT, generator)
    means = signal(points)
    if is_count:
        if not ((means >= 0) & (means < LARGEST_MEAN)).all():
            raise InputError(f"the truth gives the count '{name}' a mean that is negative or huge.")
        return replace(
            observation, source=Measurements(points, _counts(observation, means, generator))
        )
    assert sigma is not None
    size = true_values(sigma, points, problem, truth) if isinstance(sigma, Expr) else sigma
    if not (torch.as_tensor(size) > 0).all():
        raise InputError(f"the truth gives '{name}' a sigma that is not positive.")
    errors = torch.randn(len(points), generator=generator, dtype=points.dtype)
    if observation.noise == "student_t":
        assert isinstance(observation.shape, float)
        errors /= _unit_gamma(observation.shape / 2, len(points), generator).sqrt()
    values = means + size * errors
    data = Measurements(points, values.exp() if observation.lognormal else values)
    return replace(
        observation, sigma=sigma if isinstance(sigma, Expr) else float(sigma), source=data
    )


def _counts(observation: Observation, means: Tensor, generator: torch.Generator) -> Tensor:
    if isinstance(observation.shape, float):
        means = means * _unit_gamma(observation.shape, len(means), generator)
    return torch.poisson(means, generator)


def _unit_gamma(shape: float, count: int, generator: torch.Generator) -> Tensor:
    """Gamma draws of mean one. torch's own take no generator."""
    seed = int(torch.randint(2**62, (), generator=generator))
    return torch.from_numpy(np.random.default_rng(seed).gamma(shape, 1 / shape, count))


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
