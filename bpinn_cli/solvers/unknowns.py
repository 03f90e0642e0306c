"""The unknown numbers in the user's units, from z, whose prior is standard normal."""

from dataclasses import dataclass

from torch import Tensor

from bpinn_cli.problem.priors import independent
from bpinn_cli.problem.schema import Problem


@dataclass(frozen=True)
class Numbers:
    """The parameters, their slopes in z, and each observation's sigma, as (B, 1) or (1, 1)."""

    values: dict[str, Tensor]
    slopes: dict[str, Tensor]
    sigmas: list[Tensor]

    @classmethod
    def of(cls, problem: Problem, standard: Tensor) -> Numbers:
        """At (B, unknowns) z, each mapped to the value with the same quantile of its prior."""
        mapped = {
            name: prior.value_and_slope(standard[:, index, None])
            for index, (name, prior) in enumerate(independent(problem.unknowns).items())
        }
        sigmas = [
            mapped[o.sigma_name][0]
            if o.stated_sigma is None
            else standard.new_full((1, 1), o.stated_sigma)
            for o in problem.observations
        ]
        names = problem.parameters
        return cls({n: mapped[n][0] for n in names}, {n: mapped[n][1] for n in names}, sigmas)

    def __getitem__(self, rows: Tensor) -> Numbers:
        return Numbers(
            {name: value[rows] for name, value in self.values.items()},
            {name: slope[rows] for name, slope in self.slopes.items()},
            [sigma[rows] if len(sigma) > 1 else sigma for sigma in self.sigmas],
        )
