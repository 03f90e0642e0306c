"""Any expression of the fields and parameters, evaluated on the posterior's draws."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import torch
from sympy import Expr
from torch import Tensor

from bpinn_cli.noise.error_draws import ErrorDraws
from bpinn_cli.numerics.memory import BUDGET, batches
from bpinn_cli.numerics.workers import map_in_threads
from bpinn_cli.problem.language.calculus import Jet, jets_in
from bpinn_cli.problem.language.formula import Formula
from bpinn_cli.problem.schema import Problem, geometry
from bpinn_cli.solvers.base import FieldDraws

DRAWS = 400
"""What residuals, pointwise likelihoods and figures ask for, so that they share one solution."""


@dataclass(frozen=True)
class Predictor:
    """Draws of every field, and with each the unknown numbers on their standard scale.

    `part` is the experiment that is predicted.
    """

    problem: Problem
    fields: Sequence[FieldDraws]
    standard: Tensor
    part: int = 0
    errors: Mapping[str, ErrorDraws] = field(default_factory=dict)

    def thinned(self, count: int, networks: int) -> Predictor:
        """At most `count` draws, which vary at most this many networks."""
        fields, kept = zip(*(f.thinned(count, networks) for f in self.fields), strict=True)
        errors = {name: own.take(kept[0].numpy()) for name, own in self.errors.items()}
        return replace(self, fields=fields, standard=self.standard[kept[0]], errors=errors)

    @cached_property
    def unknowns(self) -> dict[str, Tensor]:
        """Each unknown number's draws, those of the noise too if the problem has its data."""
        return self.problem.values(self.standard[:, : len(self.problem.unknowns)])

    def of_part(self, part: int) -> Predictor:
        other = replace(self, part=part)
        # Pooled parameters are many, and every experiment would otherwise transform them all.
        vars(other)["unknowns"] = self.unknowns
        return other

    def reduce(
        self,
        expression: Expr,
        points: Tensor,
        reduction: Callable[[Tensor], Tensor],
        columns: Mapping[str, Tensor] | None = None,
    ) -> Tensor:
        """`reduction` of the (draws, points) values, which are made a few points at a time."""
        jets, suppliers, cost = jets_in(expression), [], len(self.standard)
        for own in self.fields:
            if any(jet.field in own.names for jet in jets) or len(self.fields) == 1:
                expression, supply = own.bind(self.problem, expression, self.part)
                suppliers.append(supply)
                cost += own.cost * len(jets)
        formula = Formula([expression])
        parameters = {name: self.unknowns[name][:, None] for name in self.problem.parameters}

        def evaluate(part: slice) -> Tensor:
            values = geometry(self.problem, points[part], expression) | parameters
            for supply in suppliers:
                values |= supply(points[part], {k: v[part] for k, v in (columns or {}).items()})
            (value,) = formula(values)
            assert isinstance(value, Tensor)
            return reduction(value)

        first, *others = batches(len(points), cost, BUDGET)
        start = evaluate(first)
        # Small results that lay between the large temporaries would stop those being reused.
        result = start.new_empty(*start.shape[:-1], len(points))
        result[..., first] = start
        map_in_threads(lambda part: result[..., part].copy_(evaluate(part)), others)
        return result

    def draws(self, expression: Expr, points: Tensor) -> Tensor:
        return self.reduce(expression, points, lambda values: values)

    def mean(self, expression: Expr, points: Tensor) -> Tensor:
        return self.reduce(expression, points, lambda values: values.mean(0))

    def bands(self, points: Tensor) -> dict[str, Tensor]:
        """`<field>_mean`, `_sd`, `_q025` and `_q975`."""
        return {
            f"{field}_{statistic}": row
            for field in self.problem.fields
            for statistic, row in zip(
                STATISTICS, self.reduce(Jet(field).symbol, points, summarise), strict=True
            )
        }


STATISTICS = ("mean", "sd", "q025", "q975")


def summarise(draws: Tensor) -> Tensor:
    """The `STATISTICS` over the first axis."""
    # numpy sorts several times faster than torch on a CPU.
    ordered = draws.movedim(0, -1).numpy().copy()
    ordered.sort()
    last = len(draws) - 1
    quantiles = []
    for level in (0.025, 0.975):
        # The k-th of n draws has k / (n + 1) of the law below it, on average.
        place = min(max(level * (last + 2) - 1, 0), last)
        low, high = ordered[..., int(place)], ordered[..., min(int(place) + 1, last)]
        quantiles.append(torch.as_tensor(low + (place - int(place)) * (high - low)))
    return torch.stack([draws.mean(0), draws.std(0), *quantiles])
