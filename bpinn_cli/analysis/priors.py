"""The unknowns under their priors alone, and how much of that spread the data leave."""

import torch
from torch import Tensor

from bpinn_cli.problem.laws import FAR
from bpinn_cli.problem.priors import DependentPrior
from bpinn_cli.problem.schema import Problem

PRIOR_DRAWS = 1000
LEVELS = (0.025, 0.975)


def prior_draws(problem: Problem, count: int = PRIOR_DRAWS) -> dict[str, Tensor]:
    generator, shape = torch.Generator().manual_seed(0), (count, len(problem.unknowns))
    return problem.values(torch.randn(shape, generator=generator, dtype=torch.float64))


def marginal_widths(problem: Problem, values: dict[str, Tensor]) -> dict[str, float]:
    """The sd of each parameter whose prior uses others, where its marginal prior is N(0, 1).

    Its own standard variable will not do: that stays wide when only its parents are in doubt.
    """
    priors = {n: p for n, p in problem.parameters.items() if isinstance(p, DependentPrior)}
    parents = prior_draws(problem) if priors else {}
    given = {prior: prior.given(parents) for prior in set(priors.values())}
    levels, widths = torch.tensor(LEVELS, dtype=torch.float64), {}
    for name, prior in priors.items():
        ends = values[name].flatten().nanquantile(levels)
        shares = torch.special.ndtr(given[prior].standard(ends[:, None])).nanmean(1)
        standard = torch.special.ndtri(shares).clamp(-FAR, FAR)
        widths[name] = float(standard.diff() / torch.special.ndtri(levels).diff())
    return widths
