"""A validated problem."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from sympy import Expr, log
from torch import Tensor

from bpinn_cli.problem.geometry.domain import Domain, Region
from bpinn_cli.problem.language.calculus import Space, normal_symbol
from bpinn_cli.problem.priors import Prior, uniform

NOISE_FLOOR = 1e-4


@dataclass(frozen=True)
class Relation:
    """An equation or a condition: `residual` is zero on `region`.

    With a `twin`, the residual instead takes the same value there as on the region.
    """

    residual: Expr
    region: Region
    twin: Region | None = None

    @property
    def is_condition(self) -> bool:
        return self.region != self.region.domain.interior


@dataclass(frozen=True)
class Design:
    """How to simulate an observation. A `count` or `sigma` here is not changed by a run's keys."""

    regions: tuple[Region, ...]
    layout: Literal["random", "grid"]
    count: int | None
    sigma: float | None


@dataclass(frozen=True)
class Measurements:
    points: Tensor
    values: Tensor
    file: str | None = None
    missing: int = 0

    @property
    def simulated(self) -> bool:
        return self.file is None


@dataclass(frozen=True)
class Observation:
    """Noisy values of an expression. `name` is the column's, numbered if it is used twice."""

    name: str
    column: str
    of: Expr
    sigma: float | Prior | None
    lognormal: bool
    source: Measurements | Design

    @property
    def data(self) -> Measurements:
        assert isinstance(self.source, Measurements), "simulate the problem first"
        return self.source

    @property
    def sigma_name(self) -> str:
        return f"sigma_{self.name}"

    @property
    def stated_sigma(self) -> float | None:
        """None where the noise level is inferred."""
        return self.sigma if isinstance(self.sigma, float) else None

    def link(self, expression: Expr) -> Expr:
        """The expression, on the scale where the noise is added."""
        return log(expression) if self.lognormal else expression

    @cached_property
    def additive(self) -> Tensor:
        """The measurements, on the scale where the noise is added."""
        return self.data.values.log() if self.lognormal else self.data.values

    @cached_property
    def spread(self) -> float:
        """The size of their variation."""
        values = self.additive
        return float(values.std(correction=0)) or float(values.abs().max()) or 1.0

    @property
    def sigma_prior(self) -> Prior:
        """Without a stated one, any noise level from far below the data's spread to far above."""
        if isinstance(self.sigma, Prior):
            return self.sigma
        low, high = NOISE_FLOOR * self.spread, 10 * self.spread
        return uniform(f"loguniform({low:.3g}, {high:.3g})", low, high, logarithmic=True)

    def errors(self, fitted: Tensor) -> Tensor:
        return (self.data.values / fitted).log() if self.lognormal else self.data.values - fitted


@dataclass(frozen=True)
class Truth:
    """Known answers, for simulation and error metrics. Fields may depend on parameters."""

    parameters: Mapping[str, float]
    fields: Mapping[str, Expr]


@dataclass(frozen=True)
class Problem:
    """All that inference may see. The truth travels apart from it."""

    domain: Domain
    space: Space
    positive: frozenset[str]
    parameters: Mapping[str, Prior]
    relations: tuple[Relation, ...]
    observations: tuple[Observation, ...]

    @property
    def fields(self) -> tuple[str, ...]:
        return tuple(self.space.arguments)

    @property
    def unknowns(self) -> dict[str, Prior]:
        """The parameters, and then each noise level that is inferred."""
        inferred = (o for o in self.observations if o.stated_sigma is None)
        return {**self.parameters, **{o.sigma_name: o.sigma_prior for o in inferred}}

    @property
    def expressions(self) -> list[Expr]:
        return [r.residual for r in self.relations] + [o.of for o in self.observations]

    @property
    def size(self) -> int:
        return sum(len(observation.data.values) for observation in self.observations)


def geometry(
    domain: Domain, points: Tensor, expression: Expr, region: Region | None = None
) -> dict[str, Tensor]:
    """The values at the points of the coordinates, and of the normal if the expression uses it."""
    values = dict(zip(domain.coordinates, points.T.contiguous(), strict=True))
    symbols = [normal_symbol(name) for name in domain.coordinates]
    if expression.has(*symbols):
        normals = (region or domain).normals(points)
        values |= {symbol.name: normal for symbol, normal in zip(symbols, normals.T, strict=True)}
    return values
